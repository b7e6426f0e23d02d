"""Moves the ends of arcs to phone boundaries, keeping every path and its string.

A new state is an old state together with the unfinished phone that arrives there. That phone's
transition-ids are held back, and go on the arc that finishes it.
"""

import numpy as np

from kaldi_py.backend.arrays import I32, I64, U8, starts_of
from kaldi_py.backend.kernel import compiled
from kaldi_py.errors import BadItem
from kaldi_py.hmm.phone_graphs import PhoneGraphs
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.schedule import Schedule

MAX_GROWTH = 512
MAX_TIDS = 1 << 28

# What a new state holds back is its parent's string, if it has one, and then a piece of an arc's.
_STATE, _PARENT, _PIECE, _PIECE_LENGTH, _HELD, _CLOSED, _HASH, _NEXT, _NODE = range(9)
_SOURCE, _TARGET, _ORIGIN, _TAKEN, _LENGTH, _ARC = range(6)
_MIX = 0x5851F42D4C957F2D


def cut_at_phones(
    batch: Schedule, graphs: PhoneGraphs, reordered: bool
) -> tuple[Lattice, I32, I32]:
    """Return a lattice without costs, and for each of its arcs the old arc and the first frame."""
    trails = graphs.is_loop * np.uint8(reordered)
    num_states = len(batch.in_start) - 1
    sizes = np.zeros(2, np.int64)
    for growth in 8, 64, MAX_GROWTH:
        room = growth * (batch.num_arcs + 64)
        nodes, arcs = np.empty((room + 1, _NODE), np.int64), np.empty((room, _ARC), np.int32)
        table = np.zeros(2 << room.bit_length(), np.int32)
        if _split_states(
            num_states, batch.out_start, batch.out_arcs, batch.target, batch.string_start,
            batch.length, batch.tids, trails, graphs.is_final, np.zeros(num_states, np.uint8),
            np.full(num_states, -1, np.int32), table, len(table) - 1, room, nodes, arcs, sizes,
        ):  # fmt: skip
            break
    source, target, origin, _, length = arcs[: sizes[1]].T.copy()
    if not sizes[1] or length.sum() > MAX_TIDS:
        raise BadItem("the lattice grows too large when cut at phones; prune or determinise it")
    string_start = starts_of(length)
    tids = np.empty(string_start[-1], np.int32)
    _write_strings(len(source), nodes, arcs, batch.string_start, batch.tids, string_start, tids)
    words, costs = np.zeros_like(source), np.zeros(len(source), np.float32)
    lattice = Lattice(0, int(sizes[0]), source, target, words, costs, costs, string_start, tids)
    return lattice, origin, batch.frame[origin] - nodes[source, _HELD].astype(np.int32)


@compiled
def _split_states(
    num_states: int,
    out_start: I32,
    out_arcs: I32,
    target: I32,
    string_start: I32,
    length: I32,
    tids: I32,
    trails: U8,
    is_final: U8,
    goes_on: U8,
    latest: I32,
    table: I32,
    mask: int,
    room: int,
    nodes: I64,
    arcs: I32,
    sizes: I64,
) -> int:
    """Fill the nodes and the arcs, and set their numbers in `sizes`; return 0 if out of room."""
    for s in range(num_states - 1, -1, -1):  # Can a trailing self-loop come next?
        for k in range(out_start[s], out_start[s + 1]):
            a = out_arcs[k]
            goes_on[s] |= trails[tids[string_start[a]]] if length[a] else goes_on[target[a]]

    for field in range(_NODE):
        nodes[field] = -1 if field in (_PARENT, _NEXT) else 0
    latest[0] = 0
    num_nodes, num_arcs = 1, 0
    for s in range(num_states - 1):
        node = np.int64(latest[s])
        while node >= 0:
            here = _NODE * node
            for k in range(out_start[s], out_start[s + 1]):
                if num_arcs == room:
                    return 0
                a = out_arcs[k]
                first, to = string_start[a], target[a]
                closed, taken = nodes[here + _CLOSED], -1
                for i in range(length[a]):
                    if not trails[tids[first + i]]:
                        taken = i if closed else taken
                        closed = np.int64(is_final[tids[first + i]])
                if to == num_states - 1 or (closed and not goes_on[to]):
                    closed, taken = 0, length[a]

                new, rest = _NODE * num_nodes, max(taken, 0)
                digest = nodes[here + _HASH] * (taken < 0)
                for i in range(rest, length[a]):
                    digest = (digest ^ (digest >> 29) ^ tids[first + i]) * _MIX + 1
                nodes[new + _STATE], nodes[new + _PARENT] = to, node if taken < 0 else -1
                nodes[new + _PIECE], nodes[new + _PIECE_LENGTH] = first + rest, length[a] - rest
                nodes[new + _HELD] = nodes[here + _HELD] * (taken < 0) + length[a] - rest
                nodes[new + _CLOSED], nodes[new + _HASH] = closed, digest
                found = END if to == num_states - 1 else _intern(nodes, num_nodes, table, mask)
                if found == num_nodes:
                    nodes[new + _NEXT], latest[to] = latest[to], found
                    num_nodes += 1

                arc = _ARC * num_arcs
                arcs[arc + _SOURCE], arcs[arc + _TARGET], arcs[arc + _ORIGIN] = node, found, a
                arcs[arc + _TAKEN] = rest
                arcs[arc + _LENGTH] = (nodes[here + _HELD] + rest) * (taken >= 0)
                num_arcs += 1
            node = nodes[here + _NEXT]
    sizes[0], sizes[1] = num_nodes, num_arcs
    return 1


def _intern(nodes: I64, node: int, table: I32, mask: int) -> int:
    """Return an earlier node with the same state and string, or else enter this one."""
    state, digest = nodes[_NODE * node + _STATE], nodes[_NODE * node + _HASH]
    slot = (((digest + state) * _MIX) >> 32) & mask
    while table[slot]:
        other = _NODE * table[slot]
        if nodes[other + _STATE] == state and nodes[other + _HASH] == digest:
            return table[slot]
        slot = (slot + 1) & mask
    table[slot] = node
    return node


@compiled
def _write_strings(
    num_arcs: int, nodes: I64, arcs: I32, old_start: I32, old: I32, string_start: I32, tids: I32
) -> int:
    """Fill each string from its end: the old arc's part, then the pieces that were held back."""
    for a in range(num_arcs):
        node = np.int64(arcs[_ARC * a + _SOURCE])
        piece = np.int64(old_start[arcs[_ARC * a + _ORIGIN]])
        count = np.int64(arcs[_ARC * a + _TAKEN])
        at = np.int64(string_start[a + 1])
        while True:
            at -= count
            for i in range(count):
                tids[at + i] = old[piece + i]
            if at == string_start[a]:
                break
            piece, count = nodes[_NODE * node + _PIECE], nodes[_NODE * node + _PIECE_LENGTH]
            node = nodes[_NODE * node + _PARENT]
    return 0
