"""The body of nnet-am-init and nnet3-am-init."""

import logging
from collections.abc import Sequence

from kaldi_py.cli.command import UsageError
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.transitions import read_transition_model
from kaldi_py.nnet.editing import output_dim
from kaldi_py.nnet.model import Model, read_model

log = logging.getLogger(__name__)


def init_acoustic_model(args: Sequence[str], binary: bool) -> None:
    """Take (tree, topology | transition model), a raw network and the file to write."""
    if len(args) not in (3, 4):
        raise UsageError(f"Wrong number of arguments ({len(args)}); 3 or 4 are needed.")
    *sources, raw_nnet_in, model_out = args
    if len(sources) == 2:
        from kaldi_py.hmm.tree import transitions_from_tree

        transitions = transitions_from_tree(*sources)
    else:
        transitions = read_transition_model(sources[0])
    network = read_model(raw_nnet_in).network
    if (outputs := output_dim(network)) != transitions.num_pdfs:
        raise KaldiError(
            f"{raw_nnet_in} has {outputs} outputs, but {sources[0]} has "
            f"{transitions.num_pdfs} pdfs."
        )
    Model(network, transitions).write(model_out, binary)
    log.info("Initialized neural net and wrote it to %s", model_out)
