"""The body of nnet-init, which nnet-initialize shares."""

import logging

import numpy as np

from kaldi_py.io.streams import read_lines
from kaldi_py.nnet.document import Document
from kaldi_py.nnet.model import Model

log = logging.getLogger(__name__)


def initialise(config_in: str, nnet_out: str, binary: bool, seed: int) -> None:
    """Make a network from an nnet1 proto, whose lines open with <, or from an nnet2 config."""
    lines = list(read_lines(config_in))
    random = np.random.default_rng(seed % 2**64)
    network: Document
    if next((line for _, line in lines if line[0] != "#"), "").startswith("<"):
        from kaldi_py.nnet.nnet1.proto import init_proto

        network = init_proto(config_in, lines, random)
    else:
        from kaldi_py.nnet.nnet2.config import init_config

        network = init_config(config_in, lines, random)
    Model(network).write(nnet_out, binary)
    log.info("Initialized raw neural net and wrote it to %s", nnet_out)
