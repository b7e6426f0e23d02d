"""Nodes, and the expressions that say which rows of other nodes make up a node's input.

Expressions nest freely. Each is described by what it gives for the row at (n, t, x).
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from kaldi_py.nnet.components.base import Component


class Edge(enum.Enum):
    """What an offset gives when it points outside the sequence."""

    REQUIRE = enum.auto()
    """Nothing: the caller must supply that frame."""
    CLAMP = enum.auto()
    """The nearest frame of the sequence. No derivative flows back from such a copy."""


@dataclass(frozen=True)
class Source:
    """`dim` columns of a node from `start`, at each time offset in turn, side by side."""

    node: str
    start: int
    dim: int
    offsets: tuple[int, ...] = (0,)
    edge: Edge = Edge.REQUIRE

    @property
    def width(self) -> int:
        return self.dim * len(self.offsets)


@dataclass(frozen=True)
class Constant:
    value: float
    width: int


@dataclass(frozen=True)
class Unary:
    part: "Descriptor"

    @property
    def width(self) -> int:
        return self.part.width


@dataclass(frozen=True)
class Offset(Unary):
    """The part at (n, t + self.t, x + self.x)."""

    t: int
    x: int = 0


@dataclass(frozen=True)
class Round(Unary):
    """The part at t rounded down to a multiple of the modulus."""

    modulus: int


@dataclass(frozen=True)
class ReplaceIndex(Unary):
    """The part with "t" or "x" set to the value."""

    variable: str
    value: int


@dataclass(frozen=True)
class Scaled(Unary):
    scale: float


@dataclass(frozen=True)
class IfDefined(Unary):
    """The part where it can be computed, and zero elsewhere."""


@dataclass(frozen=True)
class WindowSum(Unary):
    """The sum of the part over those of t + first, t + first + step ... t + last that exist.

    It can be computed if one of them can. It must be the whole input of a node that is on no
    cycle, and its part must be a Source with no offsets.
    """

    first: int
    last: int
    step: int = 1


@dataclass(frozen=True)
class Several:
    parts: tuple["Descriptor", ...]

    @property
    def width(self) -> int:
        return self.parts[0].width


class Append(Several):
    """The parts side by side."""

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)


class Sum(Several):
    """The sum of parts of equal width."""


class Switch(Several):
    """Part number t modulo the number of parts."""


class Failover(Several):
    """The first part that can be computed."""


Descriptor = Source | Constant | Unary | Several


@dataclass(frozen=True)
class Node:
    """The sources side by side, then the component if there is one. An input has no sources."""

    name: str
    dim: int
    sources: tuple[Descriptor, ...] = ()
    component: Component | None = None


def walk(*descriptors: Descriptor) -> Iterator[Descriptor]:
    """Yield the descriptors and all that are inside them."""
    for descriptor in descriptors:
        yield descriptor
        if isinstance(descriptor, Unary):
            yield from walk(descriptor.part)
        elif isinstance(descriptor, Several):
            yield from walk(*descriptor.parts)
