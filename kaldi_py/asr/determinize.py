"""Keeps the best path of each word sequence, within a beam: subset construction, best first.

A state of the result is a subset of the input's states: those that a word can leave, each with
the costs and the transition-ids that have not been put on an arc yet. A subset is one record of
doubles, so that its bytes identify it. Each element of it is

    state, graph cost, acoustic cost, number of ids, the ids...
"""

import heapq
from math import floor, inf

import numpy as np

from kaldi_py.asr.paths import Paths
from kaldi_py.backend.arrays import F64, I32, starts_of
from kaldi_py.backend.kernel import compiled
from kaldi_py.lattice.lattice import END, Lattice

_HEAD = 4
_FINAL, _START = -1, -2
"""In place of a word: the label of a final weight, and of the step into the first subset."""
_UNREACHED, _ROOT = -1, -2
# Costs left in a subset are rounded, so that equal subsets have equal bytes.
_COST_STEPS = 2.0**14


def determinize(
    lattice: Lattice, beam: float, acoustic_scale: float, max_arcs: int
) -> tuple[Lattice, float]:
    """Return the compact lattice, and the beam, which is narrowed once there are `max_arcs`.

    The input has at most one id an arc. Its acoustic costs are scaled; the result's are not.
    """
    subsets = _Subsets(Paths(lattice))
    numbers: dict[bytes, int] = {}
    # Each task adds one arc. Its priority is how far the best path through it is from the best.
    tasks: list[tuple[float, int, int]] = []
    records: list[F64] = []

    def state_of(record: F64, slack: float) -> int:
        key = record.tobytes()
        if key not in numbers:
            numbers[key] = len(records)
            records.append(np.frombuffer(key))
            for word, regret in subsets.choices(record):
                if slack + regret <= beam:
                    heapq.heappush(tasks, (slack + regret, numbers[key], word))
        return numbers[key]

    state_of(subsets.follow(np.zeros(_HEAD), _START)[0], 0.0)
    arcs, strings = [], []
    while tasks and tasks[0][0] <= beam:
        slack, source, word = heapq.heappop(tasks)
        record, graph_cost, acoustic_cost, string = subsets.follow(records[source], word)
        target = END if word == _FINAL else state_of(record, slack)
        arcs.append((source, target, max(word, 0), graph_cost, acoustic_cost / acoustic_scale))
        strings.append(string)
        if len(arcs) == max_arcs:
            beam = slack

    # A subset's first element comes later in the input than that of any subset before it.
    rank = np.argsort(np.argsort([record[0] for record in records], kind="stable"))
    table = np.array(arcs)
    order = np.argsort(rank[table[:, 0].astype(int)], kind="stable")
    sources, targets, words = table[order, :3].T.astype(np.int32, order="C")
    renumbered = np.append(rank, END).astype(np.int32)
    strings = [strings[arc] for arc in order]
    return Lattice(
        0,
        len(records),
        renumbered[sources],
        renumbered[targets],
        words,
        *table[order, 3:].T.astype(np.float32, order="C"),
        starts_of(np.array([len(string) for string in strings])),
        np.concatenate(strings),
    ), beam


class _Subsets:
    """The two operations on subsets, with their work space."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        size = paths.num_states
        self._word = np.where(paths.target == size - 1, np.int32(_FINAL), paths.word)
        self._tid = np.append(paths.tids, np.int32(0))[paths.string_start] * paths.length
        costs = paths.graph_cost + paths.acoustic_cost
        self._through = costs + paths.costs_to_end(costs)[0][paths.target]
        self._back = np.full(size, _UNREACHED, np.int32)
        self._origin, self._depth = np.empty((2, size), np.int32)
        self._graph, self._acoustic = np.empty((2, size))
        self._record = np.empty(1024)
        self._prefix = np.empty(paths.num_frames, np.int32)
        self._emitted = np.empty(3)
        self._labels, self._label_of_arc = np.unique(self._word, return_inverse=True)
        self._label_of_arc = self._label_of_arc.astype(np.int32)

    def choices(self, record: F64) -> list[tuple[int, float]]:
        """Return each word that can follow, with how much worse it is than the best one."""
        best = np.full(len(self._labels), inf)
        _best_by_label(
            record, len(record), self._paths.out_start, self._label_of_arc, self._through, best
        )
        found = np.flatnonzero((best < inf) & (self._labels != 0))
        regrets = best[found] - best[found].min()
        return list(zip(self._labels[found].tolist(), regrets.tolist(), strict=True))

    def follow(self, record: F64, word: int) -> tuple[F64, float, float, I32]:
        """Return the subset after the word, and the costs and ids that all of it has in common."""
        p = self._paths
        arcs = p.out_start, p.source, p.target, self._word, self._tid, p.graph_cost, p.acoustic_cost
        work = self._back, self._origin, self._depth, self._graph, self._acoustic
        while True:
            out = self._record
            size = _follow(record, len(record), word, *arcs, *work, out, len(out))
            if size <= len(out):
                break
            self._record = np.empty(2 * size)
        if word != _START:
            size = _take_common(out, size, self._prefix, self._emitted)
        graph_cost, acoustic_cost, length = self._emitted.tolist()
        string = self._prefix[: 0 if word == _START else int(length)].copy()
        return out[:size], graph_cost, acoustic_cost, string


@compiled
def _best_by_label(
    record: F64, size: int, out_start: I32, label: I32, through: F64, best: F64
) -> int:
    at = 0
    while at < size:
        state = int(record[at])
        for arc in range(out_start[state], out_start[state + 1]):
            total = record[at + 1] + record[at + 2] + through[arc]
            best[label[arc]] = min(best[label[arc]], total)
        at += _HEAD + int(record[at + 3])
    return 0


@compiled
def _follow(
    record: F64,
    size: int,
    wanted: int,
    out_start: I32,
    source: I32,
    target: I32,
    word: I32,
    tid: I32,
    graph_cost: F64,
    acoustic_cost: F64,
    back: I32,
    origin: I32,
    depth: I32,
    graph: F64,
    acoustic: F64,
    out: F64,
    capacity: int,
) -> int:
    """Take the wanted word and then arcs without words. Return the size that `out` needs.

    For each state reached, `back` is its best arc in, `origin` the element that it came from,
    and `depth` the number of ids that it owes.
    """
    first = last = int(record[0])
    if wanted == _START:
        back[0], origin[0], depth[0], graph[0], acoustic[0] = _ROOT, 0, 0, 0.0, 0.0
    # One pass in topological order meets both the elements and the states reached from them.
    at = used = 0
    state = first
    while state <= last or at < size:
        if state > last:
            state = int(record[at])
        is_element = at < size and record[at] == state
        if is_element or back[state] != _UNREACHED:
            leaves = out_start[state] == out_start[state + 1]
            for arc in range(out_start[state], out_start[state + 1]):
                leaves |= word[arc] != 0
                if is_element and word[arc] == wanted:
                    g, a, ids, element = record[at + 1], record[at + 2], int(record[at + 3]), at
                elif word[arc] == 0 and back[state] != _UNREACHED:
                    g, a, ids, element = graph[state], acoustic[state], depth[state], origin[state]
                else:
                    continue
                to, g, a = target[arc], g + graph_cost[arc], a + acoustic_cost[arc]
                if back[to] == _UNREACHED or g + a < graph[to] + acoustic[to]:
                    back[to], origin[to], depth[to] = arc, element, ids + (tid[arc] != 0)
                    graph[to], acoustic[to] = g, a
                    last = max(last, to)
            if leaves and back[state] != _UNREACHED:
                start = used
                used += _HEAD + depth[state]
                if used <= capacity:
                    out[start], out[start + 3] = state, depth[state]
                    out[start + 1], out[start + 2] = graph[state], acoustic[state]
                    _trace(record, origin[state], state, back, source, word, tid, out, used)
            if is_element:
                at += _HEAD + int(record[at + 3])
        state += 1
    for state in range(first, last + 1):
        back[state] = _UNREACHED
    return used


def _trace(
    record: F64,
    element: int,
    state: int,
    back: I32,
    source: I32,
    word: I32,
    tid: I32,
    out: F64,
    stop: int,
) -> None:
    """Write the element's ids and then those on the way to the state, to end before `stop`."""
    arc = back[state]
    while arc != _ROOT:
        if tid[arc] != 0:
            stop -= 1
            out[stop] = tid[arc]
        arc = _ROOT if word[arc] != 0 else back[source[arc]]
    count = int(record[element + 3])
    for k in range(count):
        out[stop - count + k] = record[element + _HEAD + k]


@compiled
def _take_common(record: F64, size: int, prefix: I32, emitted: F64) -> int:
    """Move the best element's costs, and the ids that all begin with, out of the record."""
    common = int(record[3])
    at = best = 0
    while at < size:
        if record[at + 1] + record[at + 2] < record[best + 1] + record[best + 2]:
            best = at
        common = min(common, int(record[at + 3]))
        for k in range(common):
            if record[at + _HEAD + k] != record[_HEAD + k]:
                common = k
                break
        at += _HEAD + int(record[at + 3])
    emitted[0], emitted[1], emitted[2] = record[best + 1], record[best + 2], common
    for k in range(common):
        prefix[k] = record[_HEAD + k]

    at = used = 0
    while at < size:
        left = int(record[at + 3]) - common
        record[used] = record[at]
        for k in range(2):
            steps = floor((record[at + 1 + k] - emitted[k]) * _COST_STEPS + 0.5)
            record[used + 1 + k] = steps / _COST_STEPS
        record[used + 3] = left
        for k in range(left):
            record[used + _HEAD + k] = record[at + _HEAD + common + k]
        at += _HEAD + common + left
        used += _HEAD + left
    return used
