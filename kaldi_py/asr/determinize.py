"""Keeps the best path of each word sequence, within a beam, by subset construction.

A state of the result is a subset of the input's states: those that a word can leave. Each is an
element, with the costs and the transition-ids that have not been put on an arc yet. Strings of
ids are nodes of a tree. A node's hash is a sum over its ids, so that the hash of what follows a
prefix is one subtraction, and no string is ever copied to be compared.

A subset's first state comes later than that of any subset before it. So a list of subsets for
each first state serves both to find equal subsets and to visit them in topological order.
"""

from math import floor, inf

import numpy as np
from numpy import int64, uint64

from kaldi_py.asr.paths import Paths
from kaldi_py.backend.arrays import F64, I32, I64, starts_of
from kaldi_py.backend.kernel import compiled
from kaldi_py.lattice.lattice import END, Lattice

# The tables are flat arrays of records, which refer to each other by their offsets.
_GRAPH, _ACOUSTIC, _STRING, _STATE, _ELEMENT = range(5)
_LAST_ID = _STATE
"""A state being reached has an element's record, but holds the id of its arc in that place."""
_PARENT, _ID, _DEPTH, _HASH, _SEEN, _NODE = range(6)
_FIRST, _STOP, _FRAMES_OUT, _KEY, _NEXT, _NUMBER, _SUBSET = range(7)
_SOURCE, _TARGET, _LABEL, _LENGTH, _ARC = range(2, 7)
_ELEMENTS, _NODES, _SUBSETS, _ARCS, _IDS = range(5)
"""Places in `used`, which has the length of each table so far."""

_FINAL, _NO_WORD = 0, 1
"""The first two labels; the others stand for words."""
_NONE = -1
# Costs left in a subset are rounded, so that equal subsets have equal keys.
_COST_STEPS = 2.0**14
_HASH_MASK = 2**62 - 1
_SCRAMBLER = uint64(0x9E3779B97F4A7C15)
_BYTES_PER_ROW, _ROWS_PER_STATE, _ROWS_PER_ARC = 100, 16, 8
_NARROWEST_BEAM = 0.1


def determinize(
    lattice: Lattice, beam: float, acoustic_scale: float, max_bytes: int
) -> tuple[Lattice, float]:
    """Return the compact lattice, and the beam, which is narrowed until the work fits in memory.

    The input has at most one id an arc. Its acoustic costs are scaled; the result's are not.
    """
    paths = Paths(lattice)
    rows = _ROWS_PER_STATE * paths.num_states
    while not (result := _attempt(paths, beam, acoustic_scale, rows)):
        if 2 * rows * _BYTES_PER_ROW <= max_bytes or not beam:
            rows *= 2
        else:
            beam = 0.75 * beam if beam > _NARROWEST_BEAM else 0.0
    return result, beam


def _attempt(paths: Paths, beam: float, acoustic_scale: float, rows: int) -> Lattice | None:
    """Return nothing if tables of that many rows are too small."""
    size, max_arcs = paths.num_states, rows // _ROWS_PER_ARC
    word = np.where(paths.target == size - 1, -1, paths.word)
    words, label = np.unique(np.append(word, [-1, 0]), return_inverse=True)
    tid = np.append(paths.tids, np.int32(0))[paths.string_start] * paths.length
    costs = paths.graph_cost + paths.acoustic_cost
    through = costs + paths.costs_to_end(costs)[0][paths.target]
    elements, nodes = np.empty(_ELEMENT * rows), np.empty(_NODE * rows, np.int64)
    subsets, slack = np.empty(_SUBSET * (max_arcs + 1), np.int64), np.empty(max_arcs + 1)
    arcs, ids, used = np.empty(_ARC * max_arcs), np.empty(rows, np.int32), np.zeros(5, np.int64)
    num_states = _construct(
        beam, rows, size, paths.out_start, paths.target, label.astype(np.int32), tid,
        paths.graph_cost, paths.acoustic_cost, through, np.full(_ELEMENT * size, inf),
        np.full(size, _NONE, np.int64), np.full(len(words), inf), np.empty(len(words), np.int32),
        elements, nodes, subsets, slack, arcs, ids, used,
    )  # fmt: skip
    if not num_states:
        return None
    columns = arcs[: used[_ARCS]].reshape(-1, _ARC).T
    source, target, label, length = columns[_SOURCE:].astype(np.int32, order="C")
    return Lattice(
        0,
        num_states,
        source,
        np.where(label == _FINAL, END, subsets[target + _NUMBER]).astype(np.int32),
        words.clip(0).astype(np.int32)[label],
        columns[_GRAPH].astype(np.float32),
        (columns[_ACOUSTIC] / acoustic_scale).astype(np.float32),
        starts_of(length),
        ids[: used[_IDS]].copy(),
    )


@compiled
def _construct(
    beam: float,
    rows: int,
    size: int,
    out_start: I32,
    target: I32,
    label: I32,
    tid: I32,
    graph: F64,
    acoustic: F64,
    through: F64,
    reached: F64,
    by_first: I64,
    best: F64,
    choices: I32,
    elements: F64,
    nodes: I64,
    subsets: I64,
    slack: F64,
    arcs: F64,
    ids: I32,
    used: I64,
) -> int:
    """Return the number of subsets, or 0 if a table is full.

    A subset's slack is how far the best path through it is from the best of all.
    """
    for field in range(_NODE):
        nodes[field] = 0
    used[_NODES] = _NODE
    _reach(reached, 0, 0.0, 0.0, 0, 0)
    _close(0, 0, out_start, target, label, tid, graph, acoustic, reached, elements, nodes, used)
    _enter(0, 0, 0, 0.0, by_first, elements, subsets, slack, used)

    number = 0
    for first_state in range(size):
        subset = by_first[first_state]
        while subset != _NONE:
            subsets[subset + _NUMBER] = number
            begin, stop = subsets[subset + _FIRST], subsets[subset + _STOP]
            count = _rank(begin, stop, elements, out_start, label, through, best, choices)
            lowest = best[choices[0]]
            for choice in range(count):
                wanted = choices[choice]
                behind = slack[subset // _SUBSET] + best[wanted] - lowest
                best[wanted] = inf
                if choice and behind >= beam:
                    continue
                taken = max(used[_ELEMENTS] // _ELEMENT, used[_NODES] // _NODE, used[_IDS])
                if taken + size > rows or used[_ARCS] // _ARC == rows // _ROWS_PER_ARC:
                    return 0

                low, high = size, 0
                for element in range(begin, stop, _ELEMENT):
                    state = int(elements[element + _STATE])
                    for arc in range(out_start[state], out_start[state + 1]):
                        if label[arc] == wanted:
                            g = elements[element + _GRAPH] + graph[arc]
                            a = elements[element + _ACOUSTIC] + acoustic[arc]
                            string = int(elements[element + _STRING])
                            _reach(reached, target[arc], g, a, string, tid[arc])
                            low, high = min(low, target[arc]), max(high, target[arc])
                new, old_nodes, known = used[_ELEMENTS], used[_NODES], used[_SUBSETS]
                _close(
                    low, high, out_start, target, label, tid, graph, acoustic, reached, elements,
                    nodes, used,
                )  # fmt: skip

                out = used[_ARCS]
                used[_ARCS] += _ARC
                prefix = _common_prefix(new, used[_ELEMENTS], elements, nodes, used[_ARCS])
                key = _take_common(new, used[_ELEMENTS], elements, nodes, prefix, arcs, out)
                frames = nodes[prefix + _DEPTH]
                length = frames - subsets[subset + _FRAMES_OUT]
                used[_IDS] += length
                for back in range(length):
                    ids[used[_IDS] - 1 - back] = nodes[prefix + _ID]
                    prefix = nodes[prefix + _PARENT]
                to = 0
                if wanted != _FINAL:
                    to = _enter(new, frames, key, behind, by_first, elements, subsets, slack, used)
                if used[_SUBSETS] == known:
                    used[_ELEMENTS], used[_NODES] = new, old_nodes
                arcs[out + _SOURCE], arcs[out + _TARGET] = number, to
                arcs[out + _LABEL], arcs[out + _LENGTH] = wanted, length
            number += 1
            subset = subsets[subset + _NEXT]
    return number


def _rank(
    begin: int,
    stop: int,
    elements: F64,
    out_start: I32,
    label: I32,
    through: F64,
    best: F64,
    choices: I32,
) -> int:
    """List the labels that can follow, the best first, with the lowest cost to the end of each."""
    count = 0
    for element in range(begin, stop, _ELEMENT):
        state = int(elements[element + _STATE])
        for arc in range(out_start[state], out_start[state + 1]):
            if label[arc] != _NO_WORD:
                if best[label[arc]] == inf:
                    choices[count] = label[arc]
                    count += 1
                cost = elements[element + _GRAPH] + elements[element + _ACOUSTIC] + through[arc]
                best[label[arc]] = min(best[label[arc]], cost)
    for k in range(1, count):
        if best[choices[k]] < best[choices[0]]:
            choices[0], choices[k] = choices[k], choices[0]
    return count


def _reach(reached: F64, state: int, graph: float, acoustic: float, string: int, tid: int) -> None:
    at = _ELEMENT * state
    if graph + acoustic < reached[at + _GRAPH] + reached[at + _ACOUSTIC]:
        reached[at + _GRAPH], reached[at + _ACOUSTIC] = graph, acoustic
        reached[at + _STRING], reached[at + _LAST_ID] = string, tid


def _close(
    state: int,
    last: int,
    out_start: I32,
    target: I32,
    label: I32,
    tid: I32,
    graph: F64,
    acoustic: F64,
    reached: F64,
    elements: F64,
    nodes: I64,
    used: I64,
) -> None:
    """Go on from the states reached along arcs without words, and append the new elements."""
    while state <= last:
        at = _ELEMENT * state
        g, a = reached[at + _GRAPH], reached[at + _ACOUSTIC]
        if g < inf:
            reached[at + _GRAPH] = inf
            string, id = int(reached[at + _STRING]), int(reached[at + _LAST_ID])
            if id:
                node, depth = used[_NODES], nodes[string + _DEPTH] + 1
                used[_NODES] += _NODE
                nodes[node + _PARENT], nodes[node + _ID], nodes[node + _DEPTH] = string, id, depth
                nodes[node + _HASH] = (nodes[string + _HASH] + _mix(depth << 31, id)) & _HASH_MASK
                nodes[node + _SEEN], string = 0, node
            leaves = out_start[state] == out_start[state + 1]
            for arc in range(out_start[state], out_start[state + 1]):
                if label[arc] == _NO_WORD:
                    _reach(
                        reached, target[arc], g + graph[arc], a + acoustic[arc], string, tid[arc]
                    )
                    last = max(last, target[arc])
                else:
                    leaves = True
            if leaves:
                new = used[_ELEMENTS]
                used[_ELEMENTS] += _ELEMENT
                elements[new + _GRAPH], elements[new + _ACOUSTIC] = g, a
                elements[new + _STRING], elements[new + _STATE] = string, state
        state += 1


def _common_prefix(begin: int, stop: int, elements: F64, nodes: I64, stamp: int) -> int:
    """Return the longest string that all elements begin with. A stamped node is known to."""
    prefix = int(elements[begin + _STRING])
    for element in range(begin, stop, _ELEMENT):
        node = int(elements[element + _STRING])
        while nodes[node + _HASH] != nodes[prefix + _HASH] and nodes[node + _SEEN] != stamp:
            if nodes[node + _DEPTH] < nodes[prefix + _DEPTH]:
                prefix = nodes[prefix + _PARENT]
            else:
                nodes[node + _SEEN] = stamp
                node = nodes[node + _PARENT]
    return prefix


def _take_common(
    begin: int, stop: int, elements: F64, nodes: I64, prefix: int, arcs: F64, arc: int
) -> int:
    """Move the best element's costs to the arc, and return a key for what is left."""
    arcs[arc + _GRAPH] = arcs[arc + _ACOUSTIC] = inf
    for element in range(begin, stop, _ELEMENT):
        g, a = elements[element + _GRAPH], elements[element + _ACOUSTIC]
        if g + a < arcs[arc + _GRAPH] + arcs[arc + _ACOUSTIC]:
            arcs[arc + _GRAPH], arcs[arc + _ACOUSTIC] = g, a
    key = 0
    for element in range(begin, stop, _ELEMENT):
        owed = nodes[int(elements[element + _STRING]) + _HASH] - nodes[prefix + _HASH]
        key = _mix(_mix(key, int(elements[element + _STATE])), owed & _HASH_MASK)
        for cost in range(_GRAPH, _ACOUSTIC + 1):
            steps = floor((elements[element + cost] - arcs[arc + cost]) * _COST_STEPS + 0.5)
            elements[element + cost] = steps / _COST_STEPS
            key = _mix(key, steps)
    return key


def _enter(
    begin: int,
    frames_out: int,
    key: int,
    behind: float,
    by_first: I64,
    elements: F64,
    subsets: I64,
    slack: F64,
    used: I64,
) -> int:
    """Return the subset of the last elements, from `begin`. It is added unless it is known."""
    first_state = int(elements[begin + _STATE])
    subset = by_first[first_state]
    while subset != _NONE and subsets[subset + _KEY] != key:
        subset = subsets[subset + _NEXT]
    if subset == _NONE:
        subset = used[_SUBSETS]
        used[_SUBSETS] += _SUBSET
        subsets[subset + _FIRST], subsets[subset + _STOP] = begin, used[_ELEMENTS]
        subsets[subset + _FRAMES_OUT], subsets[subset + _KEY] = frames_out, key
        subsets[subset + _NEXT], by_first[first_state] = by_first[first_state], subset
        slack[subset // _SUBSET] = inf
    slack[subset // _SUBSET] = min(slack[subset // _SUBSET], behind)
    return subset


def _mix(key: int, value: int) -> int:
    """Return a 62-bit hash of the pair."""
    bits = uint64(key ^ value) + _SCRAMBLER
    for _ in range(3):
        bits = (bits ^ bits >> uint64(31)) * _SCRAMBLER
    return int64(bits >> uint64(2))  # type: ignore[return-value]
