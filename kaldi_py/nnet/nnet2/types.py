"""Each nnet2 component type: the fields that it stores, and what it is lowered to."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.nnet.components.activations import Relu, Sigmoid, Tanh
from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.components.linear import Affine, Scale, Shift, SumGroup
from kaldi_py.nnet.components.norms import Normalize, Pnorm
from kaldi_py.nnet.components.softmax import Softmax
from kaldi_py.nnet.descriptors import Source
from kaldi_py.nnet.document import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    INTS,
    MATRIX,
    MAX_CONTEXT,
    MAX_DIM,
    VECTOR,
    BadRecord,
    Kind,
    Record,
)
from kaldi_py.nnet.parameters import Learning, MinibatchFisher, OnlineFisher

POSTERIOR_FLOOR = 1e-20
_RANKS = ("RankIn", "RankOut")


@dataclass(frozen=True)
class Splice:
    """Not a component: it becomes offsets on the sources of a node."""

    input_dim: int
    offsets: tuple[int, ...]
    constant_dim: int

    @property
    def output_dim(self) -> int:
        return (self.input_dim - self.constant_dim) * len(self.offsets) + self.constant_dim

    def sources(self, before: Source) -> list[Source]:
        varying = self.input_dim - self.constant_dim
        spliced = replace(before, dim=varying, offsets=self.offsets)
        # The constant columns, a speaker vector for one, come from the window's first frame.
        constant = replace(before, start=varying, dim=self.constant_dim, offsets=self.offsets[:1])
        return [source for source in (spliced, constant) if source.dim]


@dataclass(frozen=True)
class ComponentType:
    fields: dict[str, Kind]
    lower: Callable[[Record], Component | Splice]


def splice_offsets(record: Record) -> tuple[int, ...]:
    if "LeftContext" in record.fields:
        left, right = (
            record.number(f"{side}Context", 0, MAX_CONTEXT) for side in ("Left", "Right")
        )
        offsets = np.arange(-left, right + 1)
    else:
        offsets = record["Context"].astype(np.int64)
    if not len(offsets) or (np.diff(offsets) <= 0).any() or abs(offsets).max() > MAX_CONTEXT:
        raise BadRecord(f"the context must be rising offsets within {MAX_CONTEXT} frames")
    return tuple(offsets.tolist())


def _splice(record: Record) -> Splice:
    dim = record.dim("InputDim")
    return Splice(dim, splice_offsets(record), record.number("ConstComponentDim", 0, dim))


def _affine(record: Record, learning: Learning | None) -> Affine:
    return Affine(record.share_affine("LinearParams", "BiasParams", learning))


def _rate(record: Record) -> float:
    return record.number("LearningRate", 0, 1e30)


def _preconditioned(record: Record) -> Affine:
    fisher = MinibatchFisher(record.number("Alpha", 1e-10, 1e10))
    return _affine(record, Learning(_rate(record), fisher, record.fields.get("MaxChange", 0.0)))


def online_settings(record: Record) -> dict[str, int]:
    """Return the ranks and the update period, which old models store otherwise or not at all."""
    ranks = {tag: record.dim("Rank" if "Rank" in record.fields else tag) for tag in _RANKS}
    period = record.number("UpdatePeriod", 1) if "UpdatePeriod" in record.fields else 1
    return ranks | {"UpdatePeriod": period}


def _preconditioned_online(record: Record) -> Affine:
    rank_in, rank_out, period = online_settings(record).values()
    fisher = OnlineFisher(
        rank_in,
        rank_out,
        period,
        record.number("NumSamplesHistory", 1e-10, 1e10),
        record.number("Alpha", 0, 1e10),
    )
    return _affine(record, Learning(_rate(record), fisher, record["MaxChangePerSample"], True))


def _pnorm(record: Record) -> Pnorm:
    input_dim, output_dim = record.dim("InputDim"), record.dim("OutputDim")
    if input_dim % output_dim:
        raise BadRecord(f"{input_dim} inputs do not divide into {output_dim} groups")
    return Pnorm(input_dim, output_dim, record.number("P", 1e-3))


def _sum_group(record: Record) -> SumGroup:
    sizes = record["Sizes"]
    if not len(sizes) or sizes.min() < 1 or sizes.sum() > MAX_DIM:
        raise BadRecord(f"the group sizes must be positive, and add up to at most {MAX_DIM}")
    return SumGroup(sizes)


def _nonlinear(make: Callable[[int], Component]) -> ComponentType:
    fields = {"Dim": INT, "ValueSum": VECTOR, "DerivSum": VECTOR, "Count": DOUBLE}
    return ComponentType(fields, lambda record: make(record.dim("Dim")))


_WEIGHTS = {"LinearParams": MATRIX, "BiasParams": VECTOR}
_TRAINED = {"LearningRate": FLOAT, **_WEIGHTS}

TYPES = {
    "AffineComponent": ComponentType(
        {**_TRAINED, "AvgInput": VECTOR, "AvgInputCount": FLOAT, "IsGradient": BOOL},
        lambda record: _affine(record, Learning(_rate(record))),
    ),
    "AffineComponentPreconditioned": ComponentType(
        {**_TRAINED, "Alpha": FLOAT, "MaxChange": FLOAT}, _preconditioned
    ),
    "AffineComponentPreconditionedOnline": ComponentType(
        _TRAINED
        | dict.fromkeys(["Rank", "RankIn", "RankOut", "UpdatePeriod"], INT)
        | dict.fromkeys(["NumSamplesHistory", "Alpha", "MaxChangePerSample"], FLOAT),
        _preconditioned_online,
    ),
    "FixedAffineComponent": ComponentType(_WEIGHTS, lambda record: _affine(record, None)),
    "FixedBiasComponent": ComponentType({"Bias": VECTOR}, lambda r: Shift(r.share("Bias"))),
    "FixedScaleComponent": ComponentType({"Scales": VECTOR}, lambda r: Scale(r.share("Scales"))),
    "NormalizeComponent": _nonlinear(Normalize),
    "PnormComponent": ComponentType({"InputDim": INT, "OutputDim": INT, "P": FLOAT}, _pnorm),
    "RectifiedLinearComponent": _nonlinear(Relu),
    "SigmoidComponent": _nonlinear(Sigmoid),
    "SoftmaxComponent": _nonlinear(lambda dim: Softmax(dim, POSTERIOR_FLOOR)),
    "SpliceComponent": ComponentType(
        {"Context": INTS}
        | dict.fromkeys(["InputDim", "LeftContext", "RightContext", "ConstComponentDim"], INT),
        _splice,
    ),
    "SumGroupComponent": ComponentType({"Sizes": INTS}, _sum_group),
    "TanhComponent": _nonlinear(Tanh),
}
