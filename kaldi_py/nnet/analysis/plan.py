"""Decides which rows of each node a request needs.

One sweep from the outputs does it for most graphs. Where the rows that are read depend on what can
be computed, two sweeps come first: back to collect all that might be read, then forward to find
which of those can be computed.
"""

import numpy as np

from kaldi_py.backend.arrays import I32, I64
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.analysis.reads import Evaluator, Read
from kaldi_py.nnet.analysis.recurrence import schedule
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.analysis.rows import NO_ROWS, Memo, Rows, windows
from kaldi_py.nnet.analysis.structure import Group, Structure
from kaldi_py.nnet.descriptors import Append, Node, Source, WindowSum
from kaldi_py.nnet.indexes import describe, index, lane_of, time_of, union

Wanted = dict[str, list[Read]]


class Plan:
    def __init__(self, structure: Structure, request: Request) -> None:
        self._structure, self._request = structure, request
        self.reader = Evaluator(request.lengths)
        self.carried = {name: Rows(indexes) for name, indexes in request.carried.items()}
        self.rows = {name: Rows(indexes) for name, indexes in request.inputs.items()}
        """The rows to compute, or for an input those supplied."""
        self.reads: dict[str, list[Read]] = {}
        """What those rows read. A node that is not here has a sole source or a window."""
        self.windows: dict[str, tuple[I64, I64, I64]] = {}
        self.steps: dict[str, I32] = {}
        """For a node on a cycle, the row at which each step starts."""
        self._grids: dict[str, Rows] = {}
        self._distinct: Memo[Rows] = Memo()

    def find_computable(self) -> None:
        wanted, candidates = self._wanted_by_outputs(), {}
        for group in reversed(self._structure.groups):
            if not group.nodes[0].sources or not (asked := self._asked(group, wanted)):
                continue
            at = self._grid(group, asked) if group.delays else asked[group.nodes[0].name]
            for node in group.nodes:
                candidates[node.name] = at
                _note(wanted, self._possible_reads(node, at))
        computable = self.reader.computable
        for group in self._structure.groups:
            # On a cycle, start from nothing and repeat until no more can be computed.
            before, total = -1, 0
            self.reader.guessed = False
            while before < 0 or (self.reader.guessed and total > before):
                for node in group.nodes:
                    computable[node.name] = self._computable(node, candidates.get(node.name))
                before, total = total, sum(len(computable[node.name]) for node in group.nodes)

    def find_needed(self) -> None:
        if self._structure.has_choices:
            self.require_computable()
        wanted = self._wanted_by_outputs()
        for group in reversed(self._structure.groups):
            if not group.nodes[0].sources or not (asked := self._asked(group, wanted)):
                continue
            if group.delays:
                asked = self._schedule(group, asked)
            for name, at in asked.items():
                self.rows[name] = rows = self._rows(at)
                _note(wanted, self._actual_reads(self._structure.nodes[name], rows.indexes))

    def require_computable(self) -> None:
        """Raise an error that names the first output that cannot be computed, and the reason."""
        self.find_computable()
        for name, at in self._request.outputs.items():
            columns = self._structure.columns[name]
            if not (can := self.reader.can(columns, at)).all():
                first = at[~can][:1]
                reason = self._why_not(columns.node, first)
                raise KaldiError(f"Cannot compute {name} at {describe(first[0])}: {reason}.")

    def _rows(self, at: I64) -> Rows:
        return self._distinct.get(at, Rows)

    def _wanted_by_outputs(self) -> Wanted:
        wanted: Wanted = {}
        for name, at in self._request.outputs.items():
            _note(wanted, [Read(at, node=self._structure.columns[name].node)])
        return wanted

    def _asked(self, group: Group, wanted: Wanted) -> dict[str, I64]:
        """Return the distinct indexes that others read from the group, and that are not carried."""
        asked = {}
        for node in group.nodes:
            if not (reads := wanted.get(node.name)):
                continue
            at = reads[0].wanted
            if node.component and node.component.sees_sequences:
                lengths = self.reader.lengths
                at = index(np.arange(lengths.max())[:, None], np.arange(len(lengths))).ravel()
            elif any(read.repeats or read.wanted is not at for read in reads):
                at = union([read.wanted for read in reads])
            if node.name in self.carried and (old := self.carried[node.name].has(at)).any():
                at = at[~old]
            if len(at):
                asked[node.name] = at
        return asked

    def _time_bounds(self, node: str) -> tuple[int, int]:
        """Return times outside which the node cannot be computed, unless it needs no input."""
        request, structure = self._request, self._structure
        given = [
            at
            for name, at in (*request.inputs.items(), *request.carried.items())
            if not structure.nodes[name].sources and name not in structure.timeless and len(at)
        ]
        given += [at for at in request.outputs.values() if len(at)]
        ends = [time_of(end) for at in given for end in (at.min(), at.max())]
        return min(ends) - structure.margin[node], max(ends) + structure.margin[node]

    def _grid(self, group: Group, asked: dict[str, I64]) -> I64:
        """Return all indexes that a recurrence might need."""
        at = np.concatenate(list(asked.values()))
        first, last = time_of(at.min()), time_of(at.max())
        low, high = self._time_bounds(group.nodes[0].name)
        if any(link.first < 0 for link in group.delays):
            first = min(first, low) - group.round_trip
        if any(link.last > 0 for link in group.delays):
            last = max(last, high) + group.round_trip
        self._grids[group.nodes[0].name] = grid = self._rows(_every(first, last, at))
        return grid.indexes

    def _possible_reads(self, node: Node, at: I64) -> list[Read]:
        if isinstance(window := node.sources[0], WindowSum):
            name = _pooled(window).node
            low, high = self._time_bounds(name)
            first, last = time_of(at.min()) + window.first, time_of(at.max()) + window.last
            return [Read(_every(max(first, low), min(last, high), at), node=name)]
        if source := self._structure.sole_source.get(node.name):
            return [Read(at, node=source)]
        return self.reader.reads(node.sources, at, choose=False)

    def _computable(self, node: Node, at: I64 | None) -> Rows:
        rows = self.rows.get(node.name, NO_ROWS)
        if at is not None:
            can = self.reader.can(Append(node.sources), at)
            rows = self._rows(at if can.all() else at[can])
        carried = self.carried.get(node.name)
        return self._rows(union([carried.indexes, rows.indexes])) if carried else rows

    def _schedule(self, group: Group, asked: dict[str, I64]) -> dict[str, I64]:
        grid = self._grids[group.nodes[0].name]
        first = grid.indexes[0] - index(min(link.first for link in group.delays))
        last = grid.indexes[-1] - index(max(link.last for link in group.delays))
        needed = {}
        for name, (at, starts) in schedule(group, grid, asked, self.carried, self.reader).items():
            needed[name], self.steps[name] = at, starts
            if at.min() < first or at.max() > last:
                raise KaldiError(f"The recurrence through {name} never ends: it needs no input.")
        return needed

    def _actual_reads(self, node: Node, at: I64) -> list[Read]:
        if source := self._structure.sole_source.get(node.name):
            return [Read(at, node=source)]
        if isinstance(window := node.sources[0], WindowSum):
            name = _pooled(window).node
            held, begin, end = windows(window, self.reader.computable[name].indexes, at)
            changes = [np.bincount(edge, minlength=len(held) + 1) for edge in (begin, end)]
            used = held[np.cumsum(changes[0] - changes[1])[:-1] > 0]
            self.windows[node.name] = windows(window, used, at)
            return [Read(self.windows[node.name][0], node=name)]
        self.reads[node.name] = self.reader.reads(node.sources, at)
        return self.reads[node.name]

    def _why_not(self, name: str, at: I64) -> str:
        """Follow one index that cannot be computed back to its cause."""
        seen = set()
        while (node := self._structure.nodes[name]).sources:
            if isinstance(window := node.sources[0], WindowSum):
                name, at = _pooled(window).node, at + index(max(window.first, min(0, window.last)))
                continue
            failing = [part for part in node.sources if not self.reader.can(part, at).all()]
            if name in seen or not failing:
                return f"the recurrence through {name} has no start; its delay needs IfDefined"
            seen.add(name)
            name, at = self.reader.first_missing(failing[0], at)
        return f"it needs {name} at {describe(at[0])}, which is not supplied"


def _note(wanted: Wanted, reads: list[Read]) -> None:
    for read in reads:
        if read.node is not None and len(read.wanted):
            wanted.setdefault(read.node, []).append(read)


def _pooled(window: WindowSum) -> Source:
    assert isinstance(window.part, Source)
    return window.part


def _every(first: int, last: int, like: I64) -> I64:
    """Return the indexes from one time to another, for each n and x that occurs in `like`."""
    return (index(np.arange(first, last + 1))[:, None] + union([lane_of(like)])).ravel()
