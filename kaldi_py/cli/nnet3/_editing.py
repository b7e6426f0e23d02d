"""What the commands that make and edit nnet3 models have in common."""

import logging

import click

from kaldi_py.cli import options
from kaldi_py.cli.options import LARGEST
from kaldi_py.errors import KaldiError
from kaldi_py.nnet import editing
from kaldi_py.nnet.model import Model, read_model_of
from kaldi_py.nnet.nnet3 import edits as directives
from kaldi_py.nnet.nnet3.config import parse_config, read_config
from kaldi_py.nnet.nnet3.network import Nnet3, seeded

log = logging.getLogger(__name__)

_NUMBER = click.FloatRange(-LARGEST, LARGEST)

edit_options = options.together(
    options.binary,
    click.option("--nnet-config", default="", help="Config that adds or replaces layers."),
    click.option(
        "--learning-rate",
        default=-1.0,
        type=_NUMBER,
        help="Unless negative, the rate of every component, before its own factor.",
    ),
    click.option("--scale", default=1.0, type=_NUMBER, help="Factor on parameters and statistics."),
    click.option("--edits-config", default="", help="File of edit directives, one a line."),
    click.option("--edits", default="", help="Edit directives, separated by semicolons."),
    options.flag("--prepare-for-test", False, "Put batch norm and dropout in test mode."),
)


def read_acoustic(rxfilename: str) -> tuple[Model, Nnet3]:
    model, network = read_model_of(Nnet3, rxfilename)
    if not model.transitions:
        raise KaldiError(f"{rxfilename} is a raw network; nnet3-am-init makes an acoustic model.")
    return model, network


def configure(network: Nnet3, config_in: str, seed: int) -> None:
    network.configure(read_config(config_in), seeded(seed))
    for name in directives.unused_components(network):
        log.warning("Component %s is never used by any node.", name)
    for name in directives.unused_nodes(network):
        log.warning("Node %s is never used to compute any output.", name)


def edit(
    network: Nnet3,
    nnet_config: str,
    learning_rate: float,
    scale: float,
    edits_config: str,
    edits: str,
    prepare_for_test: bool,
) -> None:
    network.lower()
    if nnet_config:
        configure(network, nnet_config, seed=0)
    if learning_rate >= 0:
        network.set_learning_rate(learning_rate)
    lines = read_config(edits_config) if edits_config else []
    lines += parse_config(enumerate(edits.split(";"), 1), "--edits")
    directives.apply_edits(network, lines)
    if scale != 1:
        for _, record in network.records():
            editing.scale(network, record, scale, statistics=True)
    if prepare_for_test:
        directives.prepare_for_test(network)
