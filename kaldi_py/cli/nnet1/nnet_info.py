import click

from kaldi_py.cli.command import kaldi_command
from kaldi_py.nnet.nnet1.info import describe
from kaldi_py.nnet.nnet1.network import read_nnet1


@kaldi_command("nnet-info")
@click.argument("nnet_in")
def main(nnet_in: str) -> None:
    """Print an nnet1 network's components, with statistics of their weights.

    e.g.: nnet-info final.nnet
    """
    print(describe(read_nnet1(nnet_in)), end="")
