"""Model files: a network alone, or between a transition model and the pdfs' priors."""

from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.io.streams import create_object, open_object
from kaldi_py.io.tokens import Reader, quote
from kaldi_py.nnet.document import Document

D = TypeVar("D", bound=Document)


@dataclass
class Model:
    network: Document
    transitions: TransitionModel | None = None
    priors: F32 = field(default_factory=lambda: np.zeros(0, np.float32))

    def positive_priors(self, name: str, outputs: int, advice: str = "") -> F32:
        """Return the priors, for dividing by. `name` is the model's, for the error."""
        usable = np.count_nonzero(np.isfinite(self.priors) & (self.priors > 0))
        if not usable == len(self.priors) == outputs:
            raise KaldiError(
                f"{name} needs a positive prior for each of its {outputs} outputs, but has "
                f"{len(self.priors)} priors, {usable} of them positive. "
                f"{advice or 'nnet-adjust-priors sets them.'}"
            )
        return self.priors

    def write(self, wxfilename: str, binary: bool) -> None:
        with create_object(wxfilename, binary) as writer:
            if self.transitions:
                self.transitions.write(writer)
            self.network.write(writer)
            if self.transitions:
                self.network.write_priors(writer, self.priors)


def read_model(rxfilename: str) -> Model:
    """Read a raw network or an acoustic model, of any dialect."""
    with open_object(rxfilename) as reader:
        if reader.peek_token() != "<TransitionModel>":
            return Model(read_network(reader))
        transitions = TransitionModel.read(reader)
        network = read_network(reader)
        return Model(network, transitions, network.read_priors(reader))


def read_acoustic_model(rxfilename: str) -> tuple[Model, TransitionModel]:
    """Read a model that must have a transition model."""
    model = read_model(rxfilename)
    if not model.transitions:
        raise KaldiError(
            f"{rxfilename} is a raw network. An acoustic model, with a transition model and "
            "priors, is needed; nnet-am-init makes one."
        )
    return model, model.transitions


def read_model_of(kind: type[D], rxfilename: str) -> tuple[Model, D]:
    """Read a model that must be of one dialect; return it, and its network."""
    model = read_model(rxfilename)
    if not isinstance(model.network, kind):
        raise KaldiError(
            f"{rxfilename} is an {model.network.dialect} network, but this command takes "
            f"{kind.dialect}."
        )
    return model, model.network


def read_network(reader: Reader) -> Document:
    """Tell the dialects apart by their first tokens. Only the one found is imported."""
    opening = reader.token()
    if opening == "<Nnet>" and reader.peek_token() == "<NumComponents>":
        from kaldi_py.nnet.nnet2.network import Nnet2

        return Nnet2.read(reader)
    if opening == "<Nnet3>":
        from kaldi_py.nnet.nnet3.network import Nnet3

        return Nnet3.read(reader)
    if opening == "<Nnet>":
        from kaldi_py.nnet.nnet1.network import Nnet1

        return Nnet1.read(reader)
    if opening.startswith("<") and len(reader.peek(16)) < 16:
        raise reader.cut_short()
    found = "a GMM" if opening == "<DIMENSION>" else quote(opening)
    raise reader.error(f"expected a neural network, but found {found}")
