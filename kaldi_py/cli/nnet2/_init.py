"""The body of nnet-init, which nnet-initialize shares."""

import logging

from kaldi_py.io.streams import read_lines
from kaldi_py.nnet.document import Document
from kaldi_py.nnet.model import Model

log = logging.getLogger(__name__)


def initialise(config_in: str, nnet_out: str, binary: bool, seed: int) -> None:
    """Make a network from an nnet1 proto, whose lines open with <, or from an nnet2 config."""
    lines = list(read_lines(config_in))
    seed %= 2**64
    network: Document
    if next((line for _, line in lines if line[0] != "#"), "").startswith("<"):
        from kaldi_py.nnet.nnet1.proto import init_from_proto

        network = init_from_proto(lines, config_in, seed)
    else:
        from kaldi_py.nnet.nnet2.config import init_from_config

        network = init_from_config(lines, config_in, seed)
    Model(network).write(nnet_out, binary)
    log.info("Initialized raw neural net and wrote it to %s", nnet_out)
