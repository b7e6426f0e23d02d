import click

from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet3._editing import read_acoustic
from kaldi_py.nnet.nnet3.info import describe


@kaldi_command("nnet3-am-info")
@click.argument("nnet")
def main(nnet: str) -> None:
    """Describe an nnet3 acoustic model: its dimensions, priors and network.

    e.g.: nnet3-am-info final.mdl
    """
    model, network = read_acoustic(nnet)
    print(describe(network, model.priors), end="")
