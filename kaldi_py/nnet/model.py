"""Model files: a network alone, or between a transition model and the pdfs' priors."""

from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.io.matrices import read_vector, write_array
from kaldi_py.io.streams import create_object, open_object
from kaldi_py.io.tokens import Reader, quote
from kaldi_py.nnet.document import Document
from kaldi_py.nnet.nnet2.network import Nnet2


@dataclass
class Model:
    network: Document
    transitions: TransitionModel | None = None
    priors: F32 = field(default_factory=lambda: np.zeros(0, np.float32))

    def write(self, wxfilename: str, binary: bool) -> None:
        with create_object(wxfilename, binary) as writer:
            if self.transitions:
                self.transitions.write(writer)
            self.network.write(writer)
            if self.transitions:
                write_array(writer, self.priors)


def read_model(rxfilename: str) -> Model:
    with open_object(rxfilename) as reader:
        if reader.peek_token() != "<TransitionModel>":
            return Model(_read_network(reader))
        transitions = TransitionModel.read(reader)
        return Model(_read_network(reader), transitions, read_vector(reader))


def read_acoustic_model(rxfilename: str) -> tuple[Model, TransitionModel]:
    """Read a model that must have a transition model."""
    model = read_model(rxfilename)
    if not model.transitions:
        raise KaldiError(
            f"{rxfilename} is a raw network. An acoustic model, with a transition model and "
            "priors, is needed; nnet-am-init makes one."
        )
    return model, model.transitions


def _read_network(reader: Reader) -> Document:
    """Tell the dialects apart by their first tokens."""
    opening = reader.token()
    if opening == "<Nnet>" and reader.peek_token() == "<NumComponents>":
        return Nnet2.read(reader)
    if opening.startswith("<") and len(reader.peek(16)) < 16:
        raise reader.cut_short()
    known = {"<DIMENSION>": "a GMM", "<Nnet>": "an nnet1 network", "<Nnet3>": "an nnet3 network"}
    raise reader.error(f"expected an nnet2 network, but found {known.get(opening, quote(opening))}")
