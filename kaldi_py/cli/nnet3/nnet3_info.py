import click

from kaldi_py.cli.command import kaldi_command
from kaldi_py.nnet.model import read_model_of
from kaldi_py.nnet.nnet3.info import describe
from kaldi_py.nnet.nnet3.network import Nnet3


@kaldi_command("nnet3-info")
@click.argument("raw_nnet")
def main(raw_nnet: str) -> None:
    """Describe an nnet3 network, raw or in a model: its context, nodes and components.

    e.g.: nnet3-info 0.raw
    """
    print(describe(read_model_of(Nnet3, raw_nnet)[1]), end="")
