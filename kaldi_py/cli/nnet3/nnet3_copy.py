import logging
from typing import Any

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet3._editing import edit, edit_options
from kaldi_py.nnet.model import Model, read_model_of
from kaldi_py.nnet.nnet3.edits import set_batch_norm_test_mode
from kaldi_py.nnet.nnet3.network import Nnet3

log = logging.getLogger(__name__)


@kaldi_command("nnet3-copy")
@edit_options
@options.flag("--batchnorm-test-mode", False, "The test mode of every batch norm.")
@click.argument("nnet_in")
@click.argument("nnet_out")
def main(nnet_in: str, nnet_out: str, binary: bool, batchnorm_test_mode: bool, **how: Any) -> None:
    """Copy an nnet3 network as a raw one, and optionally edit it.

    e.g.: nnet3-copy --binary=false 0.raw text.raw
    """
    _, network = read_model_of(Nnet3, nnet_in)
    edit(network, **how)
    set_batch_norm_test_mode(network, batchnorm_test_mode or how["prepare_for_test"])
    Model(network).write(nnet_out, binary)
    log.info("Copied raw neural net from %s to %s", nnet_in, nnet_out)
