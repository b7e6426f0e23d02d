"""Checks a lattice and orders it into levels, whose states do not depend on each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from kaldi_py.backend.arrays import F32, F64, I32
from kaldi_py.backend.kernel import compiled
from kaldi_py.errors import BadItem
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.packing import Packer

_CYCLE, _NO_PATH, _UNEQUAL, _BAD_COST = -1, -2, -3, -4
_FAULTS = {
    _CYCLE: "the lattice has a cycle",
    _NO_PATH: "the lattice has no path to a final state",
    _UNEQUAL: "the lattice's paths have unequal lengths",
    _BAD_COST: "the lattice has a cost that is NaN or minus infinity",
}
_LEFT_OUT = -1


@dataclass(frozen=True)
class Strings:
    """Strings of transition-ids, each in its place in time."""

    frame: I32
    """The first frame of each."""
    length: I32
    string_start: I32
    tids: I32
    num_frames: int

    @property
    def num_arcs(self) -> int:
        return len(self.frame)


@dataclass(frozen=True)
class Schedule(Strings):
    """The arcs on complete paths of one or more lattices.

    States are sorted by level and arcs by target. Lattice b has the levels from first_level[b]
    up to first_level[b + 1]; the first holds only its start state and the last only its end.
    """

    first_level: I32
    first_frame: I32
    """Where each lattice starts among the frames of the batch, then the number of frames."""
    level_start: I32
    in_start: I32
    """The arcs into state s are in_start[s] up to in_start[s + 1]."""
    out_start: I32
    out_arcs: I32
    """The arcs out of state s are out_arcs[out_start[s] : out_start[s + 1]]."""
    source: I32
    target: I32
    graph_cost: F64
    acoustic_cost: F64
    arc_map: I32
    """Each arc's number in its own lattice."""

    @property
    def num_lattices(self) -> int:
        return len(self.first_level) - 1

    @staticmethod
    def pack(parts: Sequence["Schedule"]) -> "Schedule":
        join = Packer(parts)
        frames, states = [p.num_frames for p in parts], [len(p.in_start) - 1 for p in parts]
        starts = "first_level", "first_frame", "level_start", "in_start", "out_start"
        values = "length", "tids", "graph_cost", "acoustic_cost", "arc_map"
        return Schedule(
            frame=join.indexes("frame", frames),
            string_start=join.indexes("string_start", [len(p.tids) for p in parts]),
            out_arcs=join.indexes("out_arcs", [p.num_arcs for p in parts]),
            source=join.indexes("source", states),
            target=join.indexes("target", states),
            num_frames=sum(frames),
            **{name: join.starts(name) for name in starts},
            **{name: join.values(name) for name in values},
        )


def schedule(lattice: Lattice) -> Schedule:
    """Raise BadItem if the lattice is unusable. Arcs on no complete path are left out."""
    if lattice.start < 0:
        raise BadItem("the lattice is empty")
    end, count = lattice.num_states, lattice.num_arcs
    level, time, order, waiting, level_start, in_start, out_start = np.zeros((7, end + 3), np.int32)
    source, target, length, key, arc_map, out_arcs = np.empty((6, count), np.int32)
    source[:], target[:], length[:] = lattice.source, lattice.target, lattice.lengths
    num_levels = _order(
        lattice.start, end, count, np.ascontiguousarray(lattice.graph_cost, np.float32),
        np.ascontiguousarray(lattice.acoustic_cost, np.float32), source, target, length, key,
        level, time, order, waiting, level_start, in_start, arc_map, out_start, out_arcs,
    )  # fmt: skip
    if num_levels < 0:
        raise BadItem(_FAULTS[num_levels])
    num_states, num_frames = level_start[num_levels], int(time[end])
    kept = arc_map[: in_start[num_states]].astype(np.intp)
    return Schedule(
        first_level=np.array([0, num_levels], np.int32),
        first_frame=np.array([0, num_frames], np.int32),
        level_start=level_start[: num_levels + 1],
        in_start=in_start[: num_states + 1],
        out_start=out_start[: num_states + 1],
        out_arcs=out_arcs[: len(kept)],
        source=key[: len(kept)],
        target=target[kept],
        frame=time.take(source[kept]),
        length=length[kept],
        string_start=lattice.string_start[kept],
        tids=lattice.tids,
        graph_cost=lattice.graph_cost[kept].astype(float),
        acoustic_cost=lattice.acoustic_cost[kept].astype(float),
        arc_map=arc_map[: len(kept)],
        num_frames=num_frames,
    )


@compiled
def _order(
    start: int,
    end: int,
    num_arcs: int,
    graph_cost: F32,
    acoustic_cost: F32,
    source: I32,
    target: I32,
    length: I32,
    key: I32,
    level: I32,
    time: I32,
    order: I32,
    waiting: I32,
    level_start: I32,
    in_start: I32,
    arc_map: I32,
    out_start: I32,
    out_arcs: I32,
) -> int:
    """Return the number of levels, or a fault.

    `target` is renumbered in place, and `key` ends up as the new sources in the new order.
    """
    for a in range(num_arcs):
        if not (graph_cost[a] > -inf and acoustic_cost[a] > -inf):
            return _BAD_COST
        key[a] = source[a] if max(graph_cost[a], acoustic_cost[a]) < inf else _LEFT_OUT
        target[a] = end if target[a] == END else target[a]
    _group(key, num_arcs, end + 1, out_start, out_arcs)
    num_levels = _find_levels(
        start, end, out_start, out_arcs, target, length, level, time, order, waiting
    )
    if num_levels < 0:
        return num_levels

    renumbered = waiting
    for state in range(end + 1):
        level[state] -= 1
        renumbered[state] = _LEFT_OUT
    num_states = _group(level, end + 1, num_levels, level_start, order)
    for s in range(num_states):
        renumbered[order[s]] = s
    for a in range(num_arcs):
        target[a] = renumbered[target[a]]
        key[a] = target[a] if key[a] >= 0 and renumbered[source[a]] >= 0 else _LEFT_OUT
    num_kept = _group(key, num_arcs, num_states, in_start, arc_map)
    for a in range(num_kept):
        key[a] = renumbered[source[arc_map[a]]]
    _group(key, num_kept, num_states, out_start, out_arcs)
    return num_levels


def _group(keys: I32, count: int, num_keys: int, starts: I32, order: I32) -> int:
    """`group_by` for compiled code, without the negative keys. Return how many it placed."""
    for k in range(num_keys + 2):
        starts[k] = 0
    for i in range(count):
        starts[keys[i] + 2] += keys[i] >= 0
    for k in range(num_keys):
        starts[k + 2] += starts[k + 1]
    for i in range(count):
        if keys[i] >= 0:
            order[starts[keys[i] + 1]] = i
            starts[keys[i] + 1] += 1
    return starts[num_keys]


def _find_levels(
    start: int,
    end: int,
    out_start: I32,
    out_arcs: I32,
    target: I32,
    length: I32,
    level: I32,
    time: I32,
    order: I32,
    waiting: I32,
) -> int:
    """Give each state on a complete path its time and a level from 1. Return the end's level."""
    order[0] = start
    head, reached = 0, 1
    while head < reached:
        for k in range(out_start[order[head]], out_start[order[head] + 1]):
            state = target[out_arcs[k]]
            if state == start:
                return _CYCLE
            if waiting[state] == 0:
                order[reached] = state
                reached += 1
            waiting[state] += 1
        head += 1
    if waiting[end] == 0:
        return _NO_PATH

    head, ready = 0, 1
    while head < ready:
        for k in range(out_start[order[head]], out_start[order[head] + 1]):
            state = target[out_arcs[k]]
            waiting[state] -= 1
            if waiting[state] == 0:
                order[ready] = state
                ready += 1
        head += 1
    if ready < reached:
        return _CYCLE

    leads_to_end = waiting  # All zero again, and free.
    leads_to_end[end] = 1
    for head in range(reached - 1, -1, -1):
        for k in range(out_start[order[head]], out_start[order[head] + 1]):
            leads_to_end[order[head]] |= leads_to_end[target[out_arcs[k]]]

    level[start] = 1
    for head in range(reached):
        here = order[head]
        for k in range(out_start[here], out_start[here + 1]):
            state = target[out_arcs[k]]
            if leads_to_end[state]:
                arrival = time[here] + length[out_arcs[k]]
                if level[state] and time[state] != arrival:
                    return _UNEQUAL
                time[state] = arrival
                level[state] = max(level[state], level[here] + 1)
    return level[end]
