import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet2._init import initialise


@kaldi_command("nnet-init")
@options.binary
@click.option("--srand", "--seed", "seed", default=0, help="Seed of the random weights.")
@click.argument("config_in")
@click.argument("raw_nnet_out")
def main(config_in: str, raw_nnet_out: str, binary: bool, seed: int) -> None:
    """Make a network with random weights from an nnet2 config or an nnet1 proto.

    The content tells which it is. nnet-am-init adds a transition model to an nnet2 network.

    e.g.: nnet-init nnet.config 0.raw
    """
    initialise(config_in, raw_nnet_out, binary, seed)
