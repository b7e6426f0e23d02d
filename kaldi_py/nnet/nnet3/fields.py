"""What the component types share: kinds of field, and the settings of training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaldi_py.io.matrices import read_matrix, read_vector
from kaldi_py.io.streams import open_object
from kaldi_py.io.tokens import Reader, Writer
from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.document import BOOL, FLOAT, INT, MAX_CONTEXT, BadRecord, Kind, Record
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.layers import Layer
from kaldi_py.nnet.parameters import Learning, OnlineFisher

MAX_VALUES = 1_000_000_000
Fields = dict[str, Any]
Random = Callable[[tuple[int, ...]], np.ndarray]
"""Draws standard normal float32 values of a shape."""


@dataclass(frozen=True)
class ComponentType:
    fields: dict[str, Kind]
    """In the order in which they are written."""
    create: Callable[[Line, Random], Fields]
    lower: Callable[[Record, str], Component | Layer]
    """Takes the record and the component's name, and checks the fields."""
    describe: Callable[[Record, Layer], str]
    """What nnet3-info prints after the type."""


def _two(kind: Kind) -> Kind:
    def write(writer: Writer, values: tuple[Any, Any]) -> None:
        for value in values:
            kind.write(writer, value)

    return Kind(lambda reader: (kind.read(reader), kind.read(reader)), write)


def _read_pairs(reader: Reader) -> np.ndarray:
    if reader.binary:
        return np.frombuffer(reader.take(8 * reader.integer()), np.int32).reshape(-1, 2)
    numbers = reader.parse(reader.bracketed().replace(b",", b" ").split(), np.int32)
    if len(numbers) % 2:
        raise reader.error("expected pairs of integers")
    return numbers.reshape(-1, 2)


def _write_pairs(writer: Writer, pairs: np.ndarray) -> None:
    if writer.binary:
        writer.integer(len(pairs))
        writer.write(pairs.astype(np.int32).tobytes())
    else:
        writer.token("[", *(f"{a},{b}" for a, b in pairs), "]")


TWO_INTS, TWO_FLOATS = _two(INT), _two(FLOAT)
PAIRS = Kind(_read_pairs, _write_pairs)
MARK = Kind(lambda reader: True, lambda writer, value: None)
"""A tag with no value: true by being there."""
TRAINED = {
    "LearningRateFactor": FLOAT,
    "IsGradient": BOOL,
    "MaxChange": FLOAT,
    "L2Regularize": FLOAT,
    "LearningRate": FLOAT,
}


def unless(default: Any, **fields: Any) -> Fields:
    """Return the fields that differ from the default, for Kaldi writes only those."""
    return {name: value for name, value in fields.items() if value != default}


def trained(line: Line) -> Fields:
    return {
        **unless(1, LearningRateFactor=line.real("learning-rate-factor", 1.0)),
        **unless(0, MaxChange=line.real("max-change", 0.0)),
        **unless(0, L2Regularize=line.real("l2-regularize", 0.0)),
        "LearningRate": line.real("learning-rate", 0.001),
    }


def optional(record: Record, name: str, default: float, least: float, most: float = 1e30) -> Any:
    return record.number(name, least, most) if name in record.fields else default


def learning(
    record: Record, name: str, fisher: OnlineFisher | None, bias: bool = False
) -> Learning:
    if record.fields.get("IsGradient") or not record.fields.get("UseNaturalGradient", True):
        fisher = None
    if fisher and not (
        min(fisher.rank_in, fisher.rank_out, fisher.update_period - 1) >= 0
        and 0 < fisher.num_samples_history < 1e10
        and (fisher.num_minibatches_history == 0 or 1 < fisher.num_minibatches_history < 1e10)
        and all(0 <= alpha < 1e10 for alpha in (fisher.alpha, fisher.alpha_out or 0))
    ):
        raise BadRecord("a rank, period, history or alpha of the natural gradient is out of range")
    optional(record, "LearningRateFactor", 1.0, 0)
    return Learning(
        record.number("LearningRate", 0, 1e30),
        fisher,
        optional(record, "MaxChange", 0.0, 0),
        component=name,
        l2=optional(record, "L2Regularize", 0.0, 0),
        orthonormal=optional(record, "OrthonormalConstraint", 0.0, -1e30),
        has_bias=bias,
    )


def divisor(part: int, whole: int) -> int:
    if part < 1 or whole % part:
        raise BadRecord(f"{whole} columns do not divide into blocks of {part}")
    return part


def block_dim(record: Record, dim: int) -> int:
    return divisor(record.fields.get("BlockDim", dim), dim)


def shaped(record: Record, name: str, *shape: int) -> np.ndarray:
    if record[name].shape != shape:
        found, wanted = (" x ".join(map(str, s)) for s in (record[name].shape, shape))
        raise BadRecord(f"<{name}> has {found} values, but should have {wanted}")
    return record[name]


def filled(record: Record, name: str) -> np.ndarray:
    if not record[name].size:
        raise BadRecord(f"<{name}> is empty")
    return record[name]


def time_offsets(offsets: np.ndarray) -> tuple[int, ...]:
    values = tuple(offsets.tolist())
    if not values or len(set(values)) < len(values) or max(map(abs, values)) > MAX_CONTEXT:
        raise BadRecord(f"the time offsets must differ, and be within {MAX_CONTEXT} frames")
    return values


def normal(random: Random, shape: tuple[int, ...], stddev: float, mean: float = 0.0) -> np.ndarray:
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise BadRecord(f"it would have more than {MAX_VALUES} parameters")
    if not (0 <= stddev < 1e30):
        raise BadRecord(f"a standard deviation of {stddev:g} is out of range")
    return random(shape) * np.float32(stddev) + np.float32(mean)


def load_matrix(rxfilename: str) -> np.ndarray:
    with open_object(rxfilename) as reader:
        return read_matrix(reader).astype(np.float32)


def load_vector(rxfilename: str) -> np.ndarray:
    with open_object(rxfilename) as reader:
        return read_vector(reader).astype(np.float32)
