import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.model_tools import init_acoustic_model


@kaldi_command("nnet-am-init")
@options.binary
@click.argument("transition_model_or_tree_in")
@click.argument("topology_in", required=False)
@click.argument("raw_nnet_in")
@click.argument("model_out")
def main(
    transition_model_or_tree_in: str,
    topology_in: str | None,
    raw_nnet_in: str,
    model_out: str,
    binary: bool,
) -> None:
    """Make an acoustic model from a raw network and a transition model.

    The transition model is taken from another model, or made from a tree and a topology.

    e.g.: nnet-am-init tree topo "nnet-init nnet.config - |" 0.mdl
    """
    topology = [] if topology_in is None else [topology_in]
    init_acoustic_model([transition_model_or_tree_in, *topology, raw_nnet_in, model_out], binary)
