"""A network as its file has it. Reading, writing and editing work on this, not on the graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kaldi_py.backend.arrays import F32, I32
from kaldi_py.errors import KaldiError
from kaldi_py.io.matrices import read_matrix, read_vector, write_array
from kaldi_py.io.tokens import Reader, Writer
from kaldi_py.nnet.components.base import Activations
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.parameters import Learning, Parameter

MAX_DIM = 10_000_000
MAX_CONTEXT = 100_000
MAX_FLOAT = float(np.finfo(np.float32).max)
SUMS = ("ValueSum", "DerivSum", "Count")
"""The fields in which a nonlinearity keeps statistics as plain sums."""


@dataclass(frozen=True)
class Kind:
    """How the value of a field is stored."""

    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], None]


def _read_float(reader: Reader) -> float:
    if MAX_FLOAT < abs(value := reader.real()) < np.inf:
        raise reader.error(f"{value:g} is too large for a 32-bit number")
    return value


def _write_ints(writer: Writer, values: I32) -> None:
    if writer.binary:
        writer.int_vector(values)
    else:
        writer.token("[")
        writer.ints(values)
        writer.text("]\n")


INT = Kind(Reader.integer, Writer.integer)
FLOAT = Kind(_read_float, Writer.real)
DOUBLE = Kind(Reader.real, Writer.double)
BOOL = Kind(Reader.boolean, Writer.boolean)
INTS = Kind(Reader.int_vector, _write_ints)
MATRIX = Kind(read_matrix, write_array)
VECTOR = Kind(read_vector, write_array)


class BadRecord(Exception):
    """A component's fields contradict each other. The dialect adds which component, and where."""


@dataclass
class Record:
    """One component: its type, and its fields in file order, named by their tags without <>."""

    type: str
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        if name not in self.fields:
            raise BadRecord(f"<{name}> is missing")
        return self.fields[name]

    def number(self, name: str, least: float, most: float = np.inf) -> Any:
        """Return a field that must lie in a range."""
        if not least <= self[name] <= most:
            raise BadRecord(f"<{name}> is {self[name]}, outside {least:g} to {most:g}")
        return self[name]

    def dim(self, name: str) -> int:
        return self.number(name, 1, MAX_DIM)

    def share(self, name: str, learning: Learning | None = None) -> Parameter:
        """Return a parameter that shares this field's array."""
        self.fields[name] = np.array(self[name], np.float32)
        return Parameter(self[name], learning)

    def share_affine(self, linear: str, bias: str, learning: Learning | None) -> Parameter:
        """Join a matrix and its bias into one parameter; the two fields become views of it."""
        if not 0 < len(self[linear]) == len(self[bias]):
            raise BadRecord(f"{len(self[linear])} rows of weights have {len(self[bias])} biases")
        joined = np.concatenate([self[linear], self[bias][:, None]], axis=1, dtype=np.float32)
        self.fields[linear], self.fields[bias] = joined[:, :-1], joined[:, -1]
        return Parameter(joined, learning)

    def blend(self, names: Iterable[str], own: float, other: "Record", theirs: float) -> None:
        """Set each named field to a weighted sum. An absent or empty field counts as zero."""
        for name in names:
            terms = [
                weight * record[name]
                for weight, record in ((own, self), (theirs, other))
                if np.size(record.fields.get(name, ()))
            ]
            if terms:
                self.fields[name] = sum(terms[1:], terms[0])


class Document(ABC):
    """What a dialect supplies. `editing` builds averaging, scaling and comparing on it."""

    dialect: ClassVar[str]
    """nnet1, nnet2 or nnet3."""

    @abstractmethod
    def records(self) -> Iterator[tuple[str, Record]]:
        """Yield every component, with the name that messages and the graph know it by."""

    @abstractmethod
    def write(self, writer: Writer) -> None: ...

    @abstractmethod
    def lower(self) -> Graph:
        """Return a graph whose parameters are this document's arrays, until it is lowered again."""

    def read_priors(self, reader: Reader) -> F32:
        """Read what follows the network in an acoustic model."""
        return read_vector(reader)

    def write_priors(self, writer: Writer, priors: F32) -> None:
        write_array(writer, priors)

    def weight_fields(self, record: Record) -> list[str]:
        """Name the arrays that training changes; none for a fixed component."""
        arrays = [name for name, value in record.fields.items() if isinstance(value, np.ndarray)]
        floats = [name for name in arrays if record[name].dtype.kind == "f"]
        return floats if "LearningRate" in record.fields else []

    def blend_statistics(self, record: Record, own: float, other: Record, theirs: float) -> None:
        """Make the record's statistics a weighted sum of its own and the other's."""
        record.blend(SUMS, own, other, theirs)

    def updatable(self) -> list[Record]:
        return [record for _, record in self.records() if self.weight_fields(record)]

    def num_parameters(self) -> int:
        return sum(r[name].size for r in self.updatable() for name in self.weight_fields(r))

    def set_learning_rate(self, rate: float) -> None:
        for record in self.updatable():
            record.fields["LearningRate"] = rate

    @abstractmethod
    def add_activations(self, node: str, activations: Activations) -> None:
        """Add to the statistics that the file keeps for a nonlinearity."""

    @abstractmethod
    def mark_as_gradient(self) -> None:
        """Clear the statistics, and set what the dialect sets in a model that holds a gradient."""

    def check_finite(self, name: str) -> None:
        if place := self.find_non_finite():
            raise KaldiError(f"{name} holds a NaN or an infinity in {place}; did training diverge?")

    def find_non_finite(self) -> str | None:
        """Name the first field that holds a NaN or an infinity."""
        for name, record in self.records():
            for tag, value in record.fields.items():
                if isinstance(value, np.ndarray) and not np.isfinite(value).all():
                    return f"<{tag}> of {name} ({record.type})"
        return None
