"""Lattices in OpenFst's binary vector format, compact or with one transition-id an arc.

After the header come 32-bit words. Each state has its final weight, a 64-bit count and its arcs.
An arc is two labels, a weight and a target. A weight is two costs and, if compact, a string.
"""

import struct
from math import inf

import numpy as np

from kaldi_py.backend.arrays import I32, I64, ranges, starts_of
from kaldi_py.backend.kernel import compiled
from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.lattice.lattice import END, Lattice

MAGIC = struct.pack("<i", 2125659606)
_COMPACT, _PLAIN = b"compactlattice44", b"lattice4"
HEADER = struct.Struct("<iiQqqq")
PLAIN_PROPERTIES = 2, 0, 3
"""The version, no flags, and no claims about the lattice's shape."""
INFINITY_BITS = 0x7F800000
_MAX_WORDS = 2**31 - 1
_DAMAGED = -1


def read_binary(reader: Reader) -> Lattice:
    reader.take(len(MAGIC))
    kind, arc_type = (reader.take(min(*reader.unpack("<i"), 64)) for _ in range(2))
    if kind != b"vector" or arc_type not in (_COMPACT, _PLAIN):
        raise reader.error(f"expected a lattice, but found an FST with {quote(arc_type)} arcs")
    _, flags, _, start, num_states, _ = reader.unpack(HEADER.format)
    if flags:
        raise reader.error("the lattice has symbol tables or padding, which Kaldi never writes")
    if not (0 <= num_states <= _MAX_WORDS and -1 <= start < num_states):
        raise reader.error(f"the lattice starts at state {start} of {num_states}, so it is damaged")
    compact = int(arc_type == _COMPACT)

    progress = np.zeros(5, np.int64)
    while wanted := _measure(*_words(reader.buffered()), num_states, compact, progress):
        if not 0 < wanted <= _MAX_WORDS:
            raise reader.error("a size in the lattice is negative or too large, so it is damaged")
        reader.require(4 * wanted)
        # Doubling keeps the copying linear when a large lattice arrives in small pieces.
        reader.fill(8 * wanted)
    size, _, _, num_arcs, num_tids = progress.tolist()

    words, _ = _words(reader.buffered())
    table = np.zeros((6, num_arcs + 1), np.int32)
    tids = np.empty(num_tids, np.int32)
    bad_targets = _unpack(words, num_states, compact, table, num_arcs + 1, tids)
    reader.take(4 * size)
    if bad_targets:
        raise reader.error("an arc of the lattice leads to a state that it lacks")
    source, target, word, graph, acoustic = table[:5, :-1]
    costs = graph.view(np.float32), acoustic.view(np.float32)
    return Lattice(start, num_states, source, target, word, *costs, table[5], tids)


def _words(data: memoryview) -> tuple[I32, int]:
    count = len(data) // 4
    return np.frombuffer(data, np.int32, count), count


@compiled
def _measure(words: I32, size: int, num_states: int, compact: int, progress: I64) -> int:
    """Walk the words that have arrived; return 0 when done, else how many are needed to go on.

    `progress` carries (words, states, arcs left in the state, arcs, tids) between calls.
    """
    while progress[1] < num_states or progress[2] > 0:
        at = progress[0]
        is_arc = progress[2] > 0
        weight = at + 2 * is_arc
        stop = weight + 2 + compact + (1 if is_arc else 2)
        if stop > size:
            return stop
        length = words[weight + 2] if compact else 0
        if length < 0:
            return _DAMAGED
        stop += length
        if stop > size:
            return stop
        if is_arc:
            progress[2] -= 1
        elif words[stop - 2] < 0 or words[stop - 1] != 0:
            return _DAMAGED
        else:
            progress[1] += 1
            progress[2] = words[stop - 2]
        if is_arc or words[weight] != INFINITY_BITS:
            progress[3] += 1
            progress[4] += length + (is_arc and not compact and words[at] != 0)
        progress[0] = stop
    return 0


@compiled
def _unpack(words: I32, num_states: int, compact: int, table: I32, width: int, tids: I32) -> int:
    """Fill the table's rows: source, target, word, two costs, string start. Count bad targets."""
    at = arc = used = bad_targets = 0
    for state in range(num_states):
        index, count = -1, 0  # The final weight comes first, as arc -1.
        while index < count:
            is_arc = index >= 0
            weight = at + 2 * is_arc
            length = words[weight + 2] if compact else 0
            after = weight + 2 + compact + length
            if is_arc or words[weight] != INFINITY_BITS:
                table[arc] = state
                table[width + arc] = words[after] if is_arc else END
                table[2 * width + arc] = words[at + 1] if is_arc else 0
                table[3 * width + arc] = words[weight]
                table[4 * width + arc] = words[weight + 1]
                for k in range(length):
                    tids[used + k] = words[weight + 3 + k]
                used += length
                if is_arc and not compact and words[at] != 0:
                    tids[used] = words[at]
                    used += 1
                arc += 1
                table[5 * width + arc] = used
            if is_arc:
                bad_targets += words[after] < 0 or words[after] >= num_states
            else:
                count = words[after]
            at = after + (1 if is_arc else 2)
            index += 1
    return bad_targets


def write_binary(writer: Writer, lattice: Lattice) -> None:
    """Write a compact lattice. A state may have one final weight at most."""
    states = np.arange(lattice.num_states)
    is_arc = lattice.target != END
    not_final = np.setdiff1d(states, lattice.source[~is_arc], assume_unique=True)

    def padded(values: np.ndarray, filler: float) -> np.ndarray:
        return np.concatenate([values, np.full(len(not_final), filler, values.dtype)])

    # One record for each arc and each state's final weight, which is infinite if it has none.
    source = np.concatenate([lattice.source, not_final])
    arc, length = padded(is_arc, False), padded(lattice.lengths, 0)
    order = np.argsort(2 * source + arc, kind="stable")
    starts = starts_of((5 + arc + length)[order])
    at = np.empty_like(order)
    at[order] = starts[:-1]
    weight = at + 2 * arc

    words = np.zeros(starts[-1], np.int32)
    words[at[arc]] = words[at[arc] + 1] = lattice.word[is_arc]
    words[weight] = padded(lattice.graph_cost, inf).view(np.int32)
    words[weight + 1] = padded(lattice.acoustic_cost, inf).view(np.int32)
    words[weight + 2] = length
    words[ranges(weight + 3, length)] = lattice.tids
    arc_counts = np.bincount(lattice.source[is_arc], minlength=len(states))
    words[weight + 3 + length] = np.where(arc, padded(lattice.target, 0), arc_counts[source])

    names = b"".join(struct.pack("<i", len(name)) + name for name in (b"vector", _COMPACT))
    header = HEADER.pack(*PLAIN_PROPERTIES, lattice.start, len(states), 0)
    writer.write(MAGIC + names + header)
    writer.write(words.tobytes())
