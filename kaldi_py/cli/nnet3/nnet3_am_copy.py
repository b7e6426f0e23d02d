import logging
from typing import Any

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet3._editing import edit, edit_options, read_acoustic
from kaldi_py.nnet.editing import output_dim
from kaldi_py.nnet.model import Model, read_model_of
from kaldi_py.nnet.nnet3.network import Nnet3

log = logging.getLogger(__name__)


@kaldi_command("nnet3-am-copy")
@edit_options
@options.flag("--raw", False, "Write only the network, with no transition model or priors.")
@click.option("--set-raw-nnet", default="", help="Network to put in the model before editing.")
@options.flag("--convert-repeated-to-block", False, "No effect: those types are refused.")
@click.argument("nnet_in")
@click.argument("nnet_out")
def main(
    nnet_in: str,
    nnet_out: str,
    binary: bool,
    raw: bool,
    set_raw_nnet: str,
    convert_repeated_to_block: bool,
    **how: Any,
) -> None:
    """Copy an nnet3 acoustic model, and optionally edit or replace its network.

    e.g.: nnet3-am-copy --raw=true 1.mdl 1.raw
    """
    model, network = read_acoustic(nnet_in)
    if set_raw_nnet:
        model.network = network = read_model_of(Nnet3, set_raw_nnet)[1]
    edit(network, **how)
    if raw:
        model = Model(network)
    elif network.is_simple() and 0 < len(model.priors) != (dim := output_dim(network)):
        log.warning("Removing the %d priors: the network has %d outputs.", len(model.priors), dim)
        model.priors = model.priors[:0]
    model.write(nnet_out, binary)
    log.info("Copied neural net from %s to %s%s", nnet_in, "raw format as " * raw, nnet_out)
