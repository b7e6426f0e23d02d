import logging

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet3._editing import configure
from kaldi_py.nnet.model import Model, read_model_of
from kaldi_py.nnet.nnet3.network import Nnet3

log = logging.getLogger(__name__)


@kaldi_command("nnet3-init")
@options.binary
@click.option("--srand", default=0, help="Seed for the random parameters.")
@click.argument("existing_model_in", required=False)
@click.argument("config_in")
@click.argument("raw_nnet_out")
def main(
    existing_model_in: str | None, config_in: str, raw_nnet_out: str, binary: bool, srand: int
) -> None:
    """Make a raw nnet3 network from a config, or add a config's layers to an existing network.

    e.g.: nnet3-init nnet.config 0.raw
    """
    network = Nnet3(config_in)
    if existing_model_in:
        _, network = read_model_of(Nnet3, existing_model_in)
        log.info("Read raw neural net from %s", existing_model_in)
    configure(network, config_in, srand)
    Model(network).write(raw_nnet_out, binary)
    log.info("Initialized raw neural net and wrote it to %s", raw_nnet_out)
