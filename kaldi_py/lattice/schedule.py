"""Checks a lattice and orders it into levels, whose states do not depend on each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F64, I32, group_by, starts_of
from kaldi_py.backend.kernel import compiled
from kaldi_py.errors import BadItem
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.packing import Packer

_CYCLE, _NO_PATH, _UNEQUAL = -1, -2, -3
_FAULTS = {
    _CYCLE: "the lattice has a cycle",
    _NO_PATH: "the lattice has no path to a final state",
    _UNEQUAL: "the lattice's paths have unequal lengths",
}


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
    graph, acoustic = lattice.graph_cost.astype(float), lattice.acoustic_cost.astype(float)
    if not ((graph > -np.inf) & (acoustic > -np.inf)).all():
        raise BadItem("the lattice has a cost that is NaN or minus infinity")
    end = lattice.num_states
    arcs = np.flatnonzero(graph + acoustic < np.inf)
    source, length = lattice.source[arcs], lattice.lengths[arcs]
    target = np.where(lattice.target == END, np.int32(end), lattice.target)[arcs]

    level, time, order, waiting = np.zeros((4, end + 1), np.int32)
    out_start, out_arcs = group_by(source, end + 1)
    num_levels = _find_levels(
        lattice.start, end, out_start, out_arcs, target, length, level, time, order, waiting
    )
    if num_levels < 0:
        raise BadItem(_FAULTS[num_levels])

    # Level 0 collects the useless states, so that they sort first and are cut off.
    level_start, by_level = group_by(level, num_levels + 1)
    useless = level_start[1]
    num_states = end + 1 - useless
    renumbered = np.empty(end + 1, np.int32)
    renumbered[by_level] = np.arange(-useless, num_states)
    useful = np.flatnonzero((level[source] > 0) & (level[target] > 0))
    in_start, by_target = group_by(renumbered[target[useful]], num_states)
    kept = useful[by_target]
    arc_map = arcs[kept].astype(np.int32)
    new_source = renumbered[source[kept]]
    out_start, out_arcs = group_by(new_source, num_states)
    return Schedule(
        first_level=starts_of(np.array([num_levels])),
        first_frame=starts_of(time[end:]),
        level_start=level_start[1:] - useless,
        in_start=in_start,
        out_start=out_start,
        out_arcs=out_arcs,
        source=new_source,
        target=renumbered[target[kept]],
        frame=time[source[kept]],
        length=length[kept],
        string_start=lattice.string_start[arc_map],
        tids=lattice.tids,
        graph_cost=graph[arc_map],
        acoustic_cost=acoustic[arc_map],
        arc_map=arc_map,
        num_frames=int(time[end]),
    )


@compiled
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
