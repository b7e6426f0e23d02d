import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet2._init import initialise


@kaldi_command("nnet-initialize")
@options.binary
@click.option("--seed", default=777, help="Seed for the random weights.")
@click.argument("nnet_prototype_in")
@click.argument("nnet_out")
def main(binary: bool, seed: int, nnet_prototype_in: str, nnet_out: str) -> None:
    """Make a network with random weights from an nnet1 prototype. This is nnet-init.

    e.g.: nnet-initialize --binary=false nnet.proto nnet.init
    """
    initialise(nnet_prototype_in, nnet_out, binary, seed)
