import logging
from functools import reduce

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.nnet.nnet1.network import Nnet1, read_nnet1

log = logging.getLogger(__name__)


@kaldi_command("nnet-concat")
@options.binary
@click.argument("first_nnet_in")
@click.argument("next_nnet_in", nargs=-1, required=True)
@click.argument("nnet_out")
def main(binary: bool, first_nnet_in: str, next_nnet_in: tuple[str, ...], nnet_out: str) -> None:
    """Join nnet1 networks end to end.

    e.g.: nnet-concat final.feature_transform final.nnet whole.nnet
    """
    reduce(Nnet1.then, map(read_nnet1, (first_nnet_in, *next_nnet_in))).save(nnet_out, binary)
    log.info("Written model to %s", nnet_out)
