import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.model_tools import init_acoustic_model


@kaldi_command("nnet3-am-init")
@options.binary
@click.argument("transitions_in", nargs=-1, required=True)
@click.argument("raw_nnet_in")
@click.argument("model_out")
def main(transitions_in: tuple[str, ...], raw_nnet_in: str, model_out: str, binary: bool) -> None:
    """Join a raw nnet3 network and a transition model into an acoustic model with no priors.

    <transitions-in> is a model that starts with a transition model, or a tree and a topology.

    e.g.: nnet3-am-init tree topo 0.raw 0.mdl
    """
    init_acoustic_model([*transitions_in, raw_nnet_in, model_out], binary)
