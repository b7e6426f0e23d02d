"""The best path through the states of each phone, between its fixed boundaries.

Phones with the same HMM and first frame share a trellis. Those that also have the same length are
one unit, whose path is traced once and copied to all the arcs that use it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8, array_module, group_by, ranges, starts_of
from kaldi_py.backend.kernel import barrier, kernel, lane, lanes
from kaldi_py.errors import BadItem
from kaldi_py.hmm.phone_graphs import NodeGraphs, PhoneGraphs
from kaldi_py.lattice.packing import Packer
from kaldi_py.lattice.phones import FRAME, LENGTH, PHONE, REORDERED, TUPLES
from kaldi_py.lattice.schedule import Strings

MAX_ENTRIES = 1 << 28
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Trellises:
    first_node: I32
    """Where each trellis's graph starts among the nodes of the NodeGraphs."""
    node_start: I32
    entry_start: I32
    """Where each trellis starts in the table of best scores, which is frames by nodes."""
    tid: I32
    """Per node of each trellis, as are the next two."""
    log_weight: F64
    cell_start: I32
    """The node's cell in frame k of the trellis is cell[cell_start + k]."""
    cell: I32
    unit_trellis: I32
    unit_frame: I32
    path_start: I32
    num_entries: int
    num_path_frames: int

    @staticmethod
    def pack(parts: Sequence["Trellises"], frames: list[int], cells: list[int]) -> "Trellises":
        join = Packer(parts)
        return Trellises(
            join.values("first_node"), join.starts("node_start"), join.starts("entry_start"),
            join.values("tid"), join.values("log_weight"),
            join.indexes("cell_start", [len(part.cell) for part in parts]),
            join.indexes("cell", cells),
            join.indexes("unit_trellis", [len(part.first_node) for part in parts]),
            join.indexes("unit_frame", frames), join.starts("path_start"),
            sum(part.num_entries for part in parts), sum(part.num_path_frames for part in parts),
        )  # fmt: skip


@dataclass(frozen=True)
class Uses:
    """String s is made of the units unit[start[s] : start[s + 1]], or is fixed if it has none."""

    start: I32
    unit: I32

    @staticmethod
    def of(string: I32, unit: I32, num_strings: int) -> "Uses":
        start, order = group_by(string, num_strings)
        return Uses(start, unit[order])

    @staticmethod
    def pack(parts: Sequence["Uses"], units: list[int]) -> "Uses":
        return Uses(Packer(parts).starts("start"), Packer(parts).indexes("unit", units))


def plan_trellises(
    phones: I32, graphs: PhoneGraphs, label_of_tid: I32, lm_scale: float, num_frames: int
) -> tuple[Trellises, I32, Strings]:
    """Return the trellises, the unit of each phone, and the strings that `cell` must label."""
    columns = [FRAME, PHONE, REORDERED, *range(TUPLES, phones.shape[1])]
    digests = phones[:, columns].astype(np.uint64) @ np.full(len(columns), _MIX).cumprod()
    _, examples, trellis = np.unique(digests, return_index=True, return_inverse=True)
    units, unit = np.unique(trellis * (num_frames + 1) + phones[:, LENGTH], return_inverse=True)
    unit_trellis, unit_length = np.divmod(units, num_frames + 1)
    length = np.zeros(len(examples), np.int64)
    np.maximum.at(length, unit_trellis, unit_length)

    rows, nodes = phones[examples], graphs.nodes
    graph = 2 * graphs.hmm_of_phone[rows[:, PHONE]] + rows[:, REORDERED]
    first_node, size = nodes.node_start[graph], np.diff(nodes.node_start)[graph]
    if length @ size > MAX_ENTRIES:
        raise BadItem("the lattice has too many distinct phones to align; prune it")
    owner, node = np.repeat(np.arange(len(rows)), size), ranges(first_node, size)
    first_id = rows[owner, TUPLES + nodes.state[node]]
    # A node whose tuple is unknown can never be taken; it borrows an id so as to have a cell.
    borrowed = rows[:, TUPLES:].max(axis=1)[owner]
    tid = np.where(first_id, first_id + nodes.transition[node], borrowed)
    log_weight = np.where(first_id, lm_scale * graphs.log_weight[tid], -inf)

    labelled = owner << 32 | label_of_tid[tid]
    _, firsts, string = np.unique(labelled, return_index=True, return_inverse=True)
    lengths = length[owner[firsts]].astype(np.int32)
    starts = starts_of(lengths)[:-1]
    tids = np.repeat(tid[firsts], lengths)
    trellises = Trellises(
        first_node, starts_of(size), starts_of(length * size), tid, log_weight, starts[string],
        tids[:0], unit_trellis.astype(np.int32), rows[unit_trellis, FRAME], starts_of(unit_length),
        int(length @ size), int(unit_length.sum()),
    )  # fmt: skip
    strings = Strings(rows[owner[firsts], FRAME], lengths, starts, tids, num_frames)
    return trellises, unit.astype(np.int32), strings


class BestPaths:
    """The best path of every unit under some scores, on the device that holds them."""

    def __init__(
        self, plan: Trellises, graphs: NodeGraphs, scores: F64, scale: float, lm_scale: float
    ) -> None:
        xp, self._plan = array_module(scores), plan
        best = xp.empty(plan.num_entries, np.float64)
        _fill(
            len(plan.first_node), plan.first_node, plan.node_start, plan.entry_start,
            plan.log_weight, plan.cell_start, plan.cell, graphs.entry, graphs.edge_start,
            graphs.edge_source, graphs.edge_weight, scores, scale, lm_scale, best,
        )  # fmt: skip
        self._tids, self._cells = xp.empty((2, plan.num_path_frames), np.int32)
        self._log_weight = xp.empty(len(plan.unit_frame), np.float64)
        _trace(
            len(plan.unit_frame), plan.unit_trellis, plan.path_start, plan.first_node,
            plan.node_start, plan.entry_start, plan.tid, plan.log_weight, plan.cell_start,
            plan.cell, graphs.entry, graphs.is_exit, graphs.edge_start, graphs.edge_source,
            graphs.edge_weight, lm_scale, best, self._tids, self._cells, self._log_weight,
        )  # fmt: skip

    def rewrite(self, uses: Uses, frame: I32, string_start: I32, tids: I32, cells: I32) -> F64:
        """Put the paths into `tids` and `cells`; return each string's transition log-weight."""
        log_weight = array_module(tids).empty(len(uses.start) - 1, np.float64)
        _copy(
            len(log_weight), uses.start, uses.unit, frame, string_start, self._plan.unit_frame,
            self._plan.path_start, self._tids, self._cells, self._log_weight, tids, cells,
            log_weight,
        )  # fmt: skip
        return log_weight


@kernel
def _fill(
    r: int,
    first_node: I32,
    node_start: I32,
    entry_start: I32,
    log_weight: F64,
    cell_start: I32,
    cell: I32,
    entry: F64,
    edge_start: I32,
    edge_source: I32,
    edge_weight: F64,
    scores: F64,
    scale: float,
    lm_scale: float,
    best: F64,
) -> None:
    size = node_start[r + 1] - node_start[r]
    for k in range((entry_start[r + 1] - entry_start[r]) // size):
        row = entry_start[r] + k * size
        for n in range(lane(), size, lanes()):
            node = first_node[r] + n
            score = -inf
            if k > 0:
                for e in range(edge_start[node], edge_start[node + 1]):
                    score = max(
                        score, best[row - size + edge_source[e]] + lm_scale * edge_weight[e]
                    )
            elif entry[node] > -inf:
                score = lm_scale * entry[node]
            mine = node_start[r] + n
            best[row + n] = score + log_weight[mine] + scale * scores[cell[cell_start[mine] + k]]
        barrier()


@kernel
def _trace(
    u: int,
    unit_trellis: I32,
    path_start: I32,
    first_node: I32,
    node_start: I32,
    entry_start: I32,
    tid: I32,
    log_weight: F64,
    cell_start: I32,
    cell: I32,
    entry: F64,
    is_exit: U8,
    edge_start: I32,
    edge_source: I32,
    edge_weight: F64,
    lm_scale: float,
    best: F64,
    path_tids: I32,
    path_cells: I32,
    path_weight: F64,
) -> None:
    """A unit without any path, being too short for its HMM, gets the weight minus infinity."""
    if lane() == 0:
        r = unit_trellis[u]
        size = node_start[r + 1] - node_start[r]
        last = np.int64(path_start[u + 1] - path_start[u] - 1)
        n = np.int64(0)
        top = -inf
        for m in range(size):
            if is_exit[first_node[r] + m] > 0 and best[entry_start[r] + last * size + m] > top:
                top = best[entry_start[r] + last * size + m]
                n = np.int64(m)
        total = 0.0 if top > -inf else -inf
        for back in range(last + 1):
            k = last - back
            node = first_node[r] + n
            path_tids[path_start[u] + k] = tid[node_start[r] + n]
            path_cells[path_start[u] + k] = cell[cell_start[node_start[r] + n] + k]
            total += log_weight[node_start[r] + n]
            step = lm_scale * entry[node] if entry[node] > -inf else 0.0
            if k > 0:
                top = -inf
                for e in range(edge_start[node], edge_start[node + 1]):
                    way_in = lm_scale * edge_weight[e]
                    score = best[entry_start[r] + (k - 1) * size + edge_source[e]] + way_in
                    if score > top:
                        top = score
                        step = way_in
                        n = np.int64(edge_source[e])
            total += step
        path_weight[u] = total


@kernel
def _copy(
    s: int,
    use_start: I32,
    use_unit: I32,
    frame: I32,
    string_start: I32,
    unit_frame: I32,
    path_start: I32,
    path_tids: I32,
    path_cells: I32,
    path_weight: F64,
    tids: I32,
    cells: I32,
    log_weight: F64,
) -> None:
    total = 0.0
    for use in range(use_start[s], use_start[s + 1]):
        u = use_unit[use]
        path = path_start[u]
        at = string_start[s] + unit_frame[u] - frame[s]
        for k in range(lane(), path_start[u + 1] - path, lanes()):
            tids[at + k] = path_tids[path + k]
            cells[at + k] = path_cells[path + k]
        total += path_weight[u]
    if lane() == 0:
        log_weight[s] = total
