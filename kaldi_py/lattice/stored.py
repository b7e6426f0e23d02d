"""Lattices kept as the bytes of their binary form, for tools that only move them about.

Nothing here is compiled, so those tools start at once even when no kernel has been cached.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import I32, ranges, starts_of
from kaldi_py.errors import BadItem
from kaldi_py.io.tokens import Writer
from kaldi_py.lattice.binary_form import MAGIC, write_binary
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.marks import PADDING

OPENING = MAGIC + b"\6\0\0\0vector\20\0\0\0compactlattice44"
_START_AND_SIZE = struct.Struct("<16xqq8x")


@dataclass(frozen=True)
class StoredLattice:
    data: bytes
    """A compact lattice, from `OPENING` on. The rest has not been checked."""

    @staticmethod
    def of(lattice: Lattice) -> "StoredLattice":
        chunks: list[bytes] = []
        write_binary(Writer(chunks.append, binary=True), lattice)
        return StoredLattice(b"".join(chunks))

    def decode(self) -> Lattice:
        """Raise BadItem if the bytes are damaged."""
        try:
            start, num_states = _START_AND_SIZE.unpack_from(self.data, len(OPENING))
            # Unsigned, so that a damaged size cannot step backwards.
            body = memoryview(self.data[len(OPENING) + _START_AND_SIZE.size :]).cast("I")
            weight, counts = _find_weights(body, num_states)
        except (struct.error, TypeError, ValueError, IndexError):
            raise BadItem("its lattice is damaged") from None
        words = np.frombuffer(body, np.int32)
        source = np.repeat(np.arange(num_states, dtype=np.int32), counts + 1)
        is_arc = np.diff(source, prepend=-1) == 0
        exists = is_arc | (words[weight].view(np.float32) != np.inf)
        weight, source, is_arc = weight[exists], source[exists], is_arc[exists]
        lengths = words[weight + 2]
        target = words[weight + 3 + lengths]
        if not -1 <= start < num_states or (target[is_arc].view(np.uint32) >= num_states).any():
            raise BadItem("its lattice refers to a state that it lacks")
        return Lattice(
            start,
            num_states,
            source,
            np.where(is_arc, target, END),
            np.where(is_arc, words[weight - 1], 0),
            words[weight].view(np.float32),
            words[weight + 1].view(np.float32),
            starts_of(lengths),
            words[ranges(weight + 3, lengths)],
        )


def _find_weights(words: memoryview, num_states: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where each final weight and each arc's weight begins, and each state's arc count."""
    weights, counts, at = [], [], 0
    for _ in range(num_states):
        weights.append(at)
        at += 5 + words[at + 2]
        counts.append(words[at - 2])
        for _ in range(counts[-1]):
            weights.append(at + 2)
            at += 6 + words[at + 4]
    if at != len(words) or num_states < 0:
        raise ValueError
    return np.array(weights, int), np.array(counts, int)


def join(lattices: Sequence[Lattice], bridge: I32) -> Lattice:
    """Put non-empty lattices one after another, with an arc of the string `bridge` between."""
    zero = np.zeros(1, np.float32)
    parts: list[tuple[np.ndarray, ...]] = []
    first = 0
    for lattice, following in zip(lattices, [*lattices[1:], None], strict=True):
        junction = first + lattice.num_states
        target = np.where(
            lattice.target == END, junction if following else END, lattice.target + first
        )
        costs = lattice.graph_cost, lattice.acoustic_cost
        parts.append(
            (lattice.source + first, target, lattice.word, *costs, lattice.lengths, lattice.tids)
        )
        first = junction + 1
        if following:
            arc = np.array([[junction], [first + following.start], [PADDING]], np.int32)
            parts.append((*arc, zero, zero, np.array([len(bridge)]), bridge))
    source, target, word, graph, acoustic, lengths, tids = map(
        np.concatenate, zip(*parts, strict=True)
    )
    return Lattice(
        lattices[0].start,
        first - 1,
        source,
        target,
        word,
        graph,
        acoustic,
        starts_of(lengths),
        tids,
    )
