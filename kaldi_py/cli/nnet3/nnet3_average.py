import logging
from collections.abc import Sequence

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.options import number_list
from kaldi_py.nnet.editing import add_models, average_weights
from kaldi_py.nnet.model import Model, read_model_of
from kaldi_py.nnet.nnet3.network import Nnet3

log = logging.getLogger(__name__)


@kaldi_command("nnet3-average")
@options.binary
@number_list(
    "--weights", "A weight for each network, separated by colons; they are normalised.", gaps=True
)
@click.option("--num-threads", default=-1, help="No effect: the files are read one at a time.")
@click.argument("nnet_in", nargs=-1, required=True)
@click.argument("nnet_out")
def main(
    nnet_in: Sequence[str], nnet_out: str, binary: bool, weights: Sequence[float], num_threads: int
) -> None:
    """Average the parameters and statistics of nnet3 networks of one shape into a raw network.

    e.g.: nnet3-average 1.1.raw 1.2.raw 1.3.raw 2.raw
    """
    weights = average_weights(weights, len(nnet_in))
    model = Model(read_model_of(Nnet3, nnet_in[0])[1])
    model.network.lower()
    add_models(model, nnet_in, weights)
    model.write(nnet_out, binary)
    log.info("Averaged parameters of %d neural nets, and wrote to %s", len(nnet_in), nnet_out)
