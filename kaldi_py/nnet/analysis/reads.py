"""Evaluates descriptors on arrays of indexes: which rows can be had, and which are then read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kaldi_py.backend.arrays import I64, Array
from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.analysis.rows import NO_ROWS, Rows, windows
from kaldi_py.nnet.descriptors import Descriptor, Source
from kaldi_py.nnet.indexes import extra_of, index, lane_of, sequence_of, time_of


class Read(NamedTuple):
    """Row users[i] gets `scale` times some columns of the node at wanted[i], from `column` on."""

    wanted: I64
    users: I64 | None = None
    """None for all rows."""
    column: int = 0
    scale: float = 1.0
    add: bool = False
    """Whether an earlier read has set these columns. If not, the other rows get zeros."""
    repeats: bool = False
    """Whether an index may be wanted twice."""
    node: str | None = None
    """None stands for ones."""
    start: int = 0
    dim: int = 0
    has_deriv: bool = True

    def only(self, mask: Array) -> "Read":
        if mask.all():
            return self
        users = np.flatnonzero(mask) if self.users is None else self.users[mask]
        return self._replace(wanted=self.wanted[mask], users=users)


class Evaluator:
    def __init__(self, lengths: I64) -> None:
        self.lengths = lengths
        self.computable: dict[str, Rows] = {}
        self.guessed = False
        """Set when a node that is not in `computable` was taken to have no rows."""

    def can(self, part: Descriptor, at: I64) -> Array:
        """Return a mask of the indexes at which the part can be computed."""
        match part:
            case Source(node):
                self.guessed |= node not in self.computable
                rows = self.computable.get(node, NO_ROWS)
                masks = [rows.has(self._shifted(part, at, t)) for t in part.offsets]
            case d.Constant() | d.IfDefined():
                return np.ones(len(at), bool)
            case d.WindowSum(Source(node)):
                _, begin, end = windows(part, self.computable[node].indexes, at)
                return begin < end
            case d.Unary(inner):
                return self.can(inner, _moved(part, at))
            case d.Several(parts):
                masks = [self.can(inner, at) for inner in parts]
                if isinstance(part, d.Switch):
                    return np.array(masks)[time_of(at) % len(parts), np.arange(len(at))]
                if isinstance(part, d.Failover):
                    return np.logical_or.reduce(masks)
        return masks[0] if len(masks) == 1 else np.logical_and.reduce(masks)

    def reads(self, sources: tuple[Descriptor, ...], at: I64, choose: bool = True) -> list[Read]:
        """Return what the sources read side by side; unless told to choose, all that they might."""
        return list(self._reads(d.Append(sources), Read(at), choose))

    def first_missing(self, part: Descriptor, at: I64) -> tuple[str, I64]:
        """Return a node and an index whose absence keeps the part from being computed at one."""
        if isinstance(part, Source):
            tried = (self._shifted(part, at, offset) for offset in part.offsets)
            return part.node, next(i for i in tried if not self.computable[part.node].has(i)[0])
        if isinstance(part, d.Unary):
            return self.first_missing(part.part, _moved(part, at))
        assert isinstance(part, d.Several)
        if isinstance(part, d.Switch):
            return self.first_missing(part.parts[time_of(at[0]) % len(part.parts)], at)
        return self.first_missing([p for p in part.parts if not self.can(p, at)[0]][-1], at)

    def _reads(self, part: Descriptor, way: Read, choose: bool) -> Iterator[Read]:
        match part:
            case Source():
                yield from self._source_reads(part, way)
            case d.Append(parts):
                column = way.column
                for inner in parts:
                    yield from self._reads(inner, way._replace(column=column), choose)
                    column += inner.width
            case d.Constant(value, width):
                yield way._replace(scale=way.scale * value, dim=width, has_deriv=False)
            case d.Scaled(inner, scale):
                yield from self._reads(inner, way._replace(scale=way.scale * scale), choose)
            case d.IfDefined(inner):
                way = way.only(self.can(inner, way.wanted)) if choose else way
                yield from self._reads(inner, way, choose)
            case d.Unary(inner):
                repeats = way.repeats or not isinstance(part, d.Offset)
                way = way._replace(wanted=_moved(part, way.wanted), repeats=repeats)
                yield from self._reads(inner, way, choose)
            case d.Several(parts):
                for number, inner in enumerate(parts):
                    mine = way
                    if isinstance(part, d.Switch):
                        mine = way.only(time_of(way.wanted) % len(parts) == number)
                    elif isinstance(part, d.Failover) and choose:
                        mask = self.can(inner, way.wanted)
                        mine, way = way.only(mask), way.only(~mask)
                    yield from self._reads(inner, mine, choose)
                    way = way._replace(add=True)

    def _source_reads(self, source: Source, way: Read) -> Iterator[Read]:
        for number, offset in enumerate(source.offsets):
            wanted = self._shifted(source, way.wanted, offset)
            column = way.column + number * source.dim
            read = Read(wanted, way.users, column, *way[3:6], source.node, source.start, source.dim)
            if source.edge is d.Edge.CLAMP and offset:
                exact = wanted == way.wanted + index(offset)
                yield read.only(exact)
                yield read.only(~exact)._replace(add=True, repeats=True, has_deriv=False)
            else:
                yield read

    def _shifted(self, source: Source, at: I64, offset: int) -> I64:
        if offset and source.edge is d.Edge.CLAMP:
            last = self.lengths[sequence_of(at)] - 1
            return index(np.maximum(np.minimum(time_of(at) + offset, last), 0)) + lane_of(at)
        return at + index(offset) if offset else at


def _moved(part: d.Unary, at: I64) -> I64:
    match part:
        case d.Offset(_, t, x) if t or x:
            return at + index(t, 0, x)
        case d.Round(_, modulus):
            return at - index(time_of(at) % modulus)
        case d.ReplaceIndex(_, "t", t):
            return lane_of(at) + index(t)
        case d.ReplaceIndex(_, _, x):
            return at + index(0, 0, x - extra_of(at))
    return at
