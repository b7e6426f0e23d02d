import logging

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.io.matrices import read_vector
from kaldi_py.io.streams import open_object
from kaldi_py.nnet.editing import set_priors
from kaldi_py.nnet.model import read_acoustic_model

log = logging.getLogger(__name__)


@kaldi_command("nnet-adjust-priors")
@options.binary
@click.option("--prior-floor", default=1e-15, type=click.FloatRange(0, 1), help="The least prior.")
@click.argument("model_in")
@click.argument("counts_in")
@click.argument("model_out")
def main(model_in: str, counts_in: str, model_out: str, binary: bool, prior_floor: float) -> None:
    """Set a model's priors from a vector of counts or of summed posteriors, one for each pdf.

    e.g.: nnet-adjust-priors final.mdl posteriors.vec final.mdl
    """
    model, _ = read_acoustic_model(model_in)
    with open_object(counts_in) as reader:
        counts = read_vector(reader)
    set_priors(model, counts, counts_in, prior_floor)
    model.write(model_out, binary)
    log.info("Modified priors of neural network model and wrote it to %s", model_out)
