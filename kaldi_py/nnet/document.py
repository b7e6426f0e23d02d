"""A network as its file has it. Reading, writing and editing work on this, not on the graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaldi_py.io.matrices import read_matrix, read_vector, write_array
from kaldi_py.io.tokens import Reader, Writer
from kaldi_py.nnet.components.base import Activations
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.parameters import Learning, Parameter

MAX_DIM = 10_000_000
MAX_CONTEXT = 100_000


@dataclass(frozen=True)
class Kind:
    """How the value of a field is stored."""

    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], None]


INT = Kind(Reader.integer, Writer.integer)
FLOAT = Kind(Reader.real, Writer.real)
DOUBLE = Kind(Reader.real, Writer.double)
BOOL = Kind(Reader.boolean, Writer.boolean)
INTS = Kind(Reader.int_vector, Writer.int_vector)
MATRIX = Kind(read_matrix, write_array)
VECTOR = Kind(read_vector, write_array)
DOUBLES = Kind(lambda reader: read_vector(reader, np.float64), write_array)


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


class Document(ABC):
    @abstractmethod
    def records(self) -> Iterator[tuple[str, Record]]:
        """Yield every component, with the name that messages and the graph know it by."""

    @abstractmethod
    def write(self, writer: Writer) -> None: ...

    @abstractmethod
    def lower(self) -> Graph:
        """Return a graph whose parameters are this document's arrays, until it is lowered again."""

    @abstractmethod
    def set_learning_rate(self, rate: float) -> None: ...

    @abstractmethod
    def add_activations(self, node: str, activations: Activations) -> None:
        """Add to the statistics that the file keeps for a nonlinearity."""

    @abstractmethod
    def mark_as_gradient(self) -> None:
        """Clear the statistics, and set what the dialect sets in a model that holds a gradient."""

    def find_non_finite(self) -> str | None:
        """Name the first field that holds a NaN or an infinity."""
        for name, record in self.records():
            for tag, value in record.fields.items():
                if isinstance(value, np.ndarray) and not np.isfinite(value).all():
                    return f"<{tag}> of {name} ({record.type})"
        return None
