import logging

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.nnet.model import read_model_of
from kaldi_py.nnet.nnet2.info import describe
from kaldi_py.nnet.nnet2.network import Nnet2

log = logging.getLogger(__name__)


@kaldi_command("nnet-am-info")
@options.flag("--print-learning-rates", False, "Print only the rates, for --learning-rates.")
@click.argument("model_in")
def main(model_in: str, print_learning_rates: bool) -> None:
    """Describe an nnet2 model: its context, dimensions, components and priors.

    e.g.: nnet-am-info final.mdl
    """
    model, network = read_model_of(Nnet2, model_in)
    if print_learning_rates:
        print(":".join(f"{record['LearningRate']:g}" for record in network.updatable()))
    else:
        print(describe(model))
    log.info("Printed info about %s", model_in)
