"""The list of matrix commands that the compiler makes of a request."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kaldi_py.backend.arrays import I32, I64
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.descriptors import Node


@dataclass(slots=True)
class Matrix:
    name: str
    indexes: np.ndarray
    """What each row stands for."""
    width: int
    has_deriv: bool = False
    in_step: bool = False
    """Whether it is inside a loop, and holds only the rows of the current step."""


class Span(NamedTuple):
    """Target rows from `begin` up to `end` read the source row that is `shift` further on."""

    begin: int
    end: int
    shift: int


@dataclass(slots=True)
class Term:
    """`scale` times `dim` columns of a matrix from `start`, put at `column` of the target."""

    matrix: int | None
    """None stands for ones."""
    start: int
    dim: int
    column: int
    rows: Span | I32
    """A range, or for each target row its source row or -1. The other rows get zeros."""
    scale: float = 1.0
    add: bool = False
    """Whether it adds to what earlier terms wrote."""
    repeats: bool = False
    """Whether a source row may be read twice."""
    has_deriv: bool = False


@dataclass(slots=True)
class Gather:
    """Make a matrix of terms. Backward, it adds its derivative to those of their matrices."""

    target: int
    terms: list[Term]
    shares: bool = False
    """Whether the target is the very memory of the first term, and not a copy."""


@dataclass(slots=True)
class Pool:
    """Target row r is the sum of the source's rows from edges[begin[r]] up to edges[end[r]]."""

    target: int
    source: int
    edges: I64
    """Increasing, from 0 to the number of the source's rows."""
    begin: I64
    end: I64


@dataclass(slots=True)
class Propagate:
    target: int
    source: int
    node: Node
    in_place: bool = False


@dataclass(slots=True)
class Store:
    """Put the rows of a loop's current step in the matrix that holds those of all steps."""

    target: int
    source: int


Operation = Gather | Pool | Propagate | Store


@dataclass(slots=True)
class Stage:
    """One node's part of a loop. Step i works on the rows from starts[i] up to starts[i + 1]."""

    starts: np.ndarray
    operations: list[Operation]


@dataclass(slots=True)
class Loop:
    """A recurrence: each step runs all the stages. Backward, both orders are reversed."""

    stages: list[Stage]

    @property
    def steps(self) -> int:
        return len(self.stages[0].starts) - 1


@dataclass(slots=True)
class Release:
    matrix: int


Command = Operation | Loop | Release


@dataclass
class Computation:
    """Matrices are numbered. A command allocates its target, and a derivative's first use it.

    To run it on a GPU, upload it first.
    """

    request: Request
    matrices: list[Matrix] = field(default_factory=list)
    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    carried: dict[str, int] = field(default_factory=dict)
    kept: dict[str, int] = field(default_factory=dict)
    forward: list[Command] = field(default_factory=list)
    backward: list[Operation | Loop] = field(default_factory=list)
    """The forward commands whose derivatives are needed, last first."""


def operations_of(command: Command) -> Iterator[Operation]:
    if isinstance(command, Loop):
        for stage in command.stages:
            yield from stage.operations
    elif not isinstance(command, Release):
        yield command


def sources_of(operation: Operation) -> list[int]:
    if isinstance(operation, Gather):
        return [term.matrix for term in operation.terms if term.matrix is not None]
    return [operation.source]
