"""What each nnet1 component becomes in the graph."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.nnet.components.activations import ParametricRelu
from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.components.dropout import Dropout
from kaldi_py.nnet.components.linear import Affine, Linear, Permute, Scale, Shift
from kaldi_py.nnet.components.norms import Normalize
from kaldi_py.nnet.components.recurrent import Clipping, ProjectedLstm
from kaldi_py.nnet.components.softmax import BlockSoftmax
from kaldi_py.nnet.descriptors import Edge, Source
from kaldi_py.nnet.document import Record
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.parameters import Learning, Parameter


@dataclass(frozen=True)
class Coefficients(Learning):
    """How the trainer's options apply to one parameter. `rate` multiplies its learning rate."""

    bias_rate: float | None = None
    """The same for the last column, if that is a bias."""
    penalty: float = 0.0
    """Multiplies the L1 and L2 penalties."""
    momentum: bool = True
    max_norm: float = 0.0
    """Cap on the norm of each row of weights; 0 for none."""
    clip: float = 0.0
    """Cap on each element of the gradient, momentum included; 0 for none."""


@dataclass(frozen=True)
class Place:
    """Where a component goes."""

    graph: Graph
    name: str
    source: Source
    learns: bool

    def add(self, component: Component) -> Source:
        return self.graph.add(self.name, component, self.source)

    def learning(self, coefficients: Coefficients) -> Coefficients | None:
        moves = coefficients.rate or coefficients.bias_rate
        return coefficients if self.learns and moves else None


def affine(record: Record, place: Place) -> Source:
    rate = record["LearnRateCoef"]
    learning = Coefficients(
        rate, bias_rate=record["BiasLearnRateCoef"], penalty=rate, max_norm=record["MaxNorm"]
    )
    return place.add(Affine(record.share_affine("linearity", "bias", place.learning(learning))))


def linear(record: Record, place: Place) -> Source:
    learning = place.learning(Coefficients(record["LearnRateCoef"], penalty=1.0))
    return place.add(Linear(record.share("linearity", learning)))


def parametric_relu(record: Record, place: Place) -> Source:
    above, below = (
        record.share(name, place.learning(Coefficients(record[f"{name.title()}LearnRateCoef"])))
        for name in ("alpha", "beta")
    )
    return place.add(ParametricRelu(above, below))


def _vector(record: Record, name: str, place: Place) -> Parameter:
    return record.share(name, place.learning(Coefficients(record["LearnRateCoef"], momentum=False)))


def shift(record: Record, place: Place) -> Source:
    return place.add(Shift(_vector(record, "shift_data", place)))


def rescale(record: Record, place: Place) -> Source:
    return place.add(Scale(_vector(record, "scale_data", place)))


def block_softmax(record: Record, place: Place) -> Source:
    return place.add(BlockSoftmax(record["block_dims"].tolist()))


def dropout(record: Record, place: Place) -> Source:
    if rate := record["DropoutRate"]:
        return place.add(Dropout(place.source.dim, rate, kept_scale=1 / (1 - rate)))
    return place.source


def length_norm(record: Record, place: Place) -> Source:
    return place.add(Normalize(place.source.dim, target_rms=place.source.dim**-0.5))


def splice(record: Record, place: Place) -> Source:
    offsets = tuple(record["frame_offsets"].tolist())
    spliced = replace(place.source, offsets=offsets, edge=Edge.CLAMP)
    return place.graph.add(place.name, None, spliced)


def copy(record: Record, place: Place) -> Source:
    return place.add(Permute((record["columns"] - 1).astype(np.int32), place.source.dim))


def lstm(record: Record, place: Place, prefix: str = "") -> Source:
    """The gates' part that needs no recurrence is an affine layer over all frames at once."""
    weights = Coefficients(record["LearnRateCoef"], clip=record["GradClip"])
    vectors = replace(weights, rate=record["BiasLearnRateCoef"])
    both = place.learning(replace(weights, bias_rate=vectors.rate))
    inputs = Affine(record.share_affine(f"{prefix}w_gifo_x_", f"{prefix}bias_", both))
    cells = ProjectedLstm(
        record.share(f"{prefix}w_gifo_r_", place.learning(weights)),
        [record.share(f"{prefix}peephole_{gate}_c_", place.learning(vectors)) for gate in "ifo"],
        record.share(f"{prefix}w_r_m_", place.learning(weights)),
        Clipping(record["CellClip"], record["DiffClip"], record["CellDiffClip"]),
        backwards=prefix == "b_",
    )
    gates = place.graph.add(f"{place.name} gates", inputs, place.source)
    return place.graph.add(place.name, cells, gates)


def blstm(record: Record, place: Place) -> Source:
    halves = [lstm(record, replace(place, name=f"{place.name}{d}"), f"{d}_") for d in "fb"]
    return place.graph.add(place.name, None, *halves)
