"""Lattices kept as the bytes of their binary form, for tools that only move them about.

Nothing here is compiled, so those tools start at once even when no kernel has been cached.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kaldi_py.backend.arrays import I32, I64, ranges, starts_of
from kaldi_py.errors import BadItem
from kaldi_py.io.tokens import Writer
from kaldi_py.lattice.binary_form import (
    HEADER,
    INFINITY_BITS,
    MAGIC,
    PLAIN_PROPERTIES,
    write_binary,
)
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.marks import PADDING

OPENING = MAGIC + b"\6\0\0\0vector\20\0\0\0compactlattice44"


@dataclass(frozen=True)
class StoredLattice:
    data: bytes
    """A compact lattice, from `OPENING` on. The rest has not been checked."""

    @staticmethod
    def of(lattice: Lattice) -> "StoredLattice":
        chunks: list[bytes] = []
        write_binary(Writer(chunks.append, binary=True), lattice)
        return StoredLattice(b"".join(chunks))

    def has_mark(self, mark: int) -> bool:
        """An arc stores its label twice, and no other eight bytes could spell one that large."""
        return _pack(mark, mark) in self.data

    def decode(self) -> Lattice:
        """Raise BadItem if the bytes are damaged."""
        layout = Layout.of(self)
        words, arcs = layout.words, layout.arcs
        weight = np.concatenate([arcs, layout.finals])
        lengths = words[weight + 2]
        none = np.zeros(len(layout.finals), np.int32)
        return Lattice(
            layout.start,
            len(layout.states),
            np.searchsorted(layout.states, weight, "right").astype(np.int32) - 1,
            np.concatenate([words[layout.targets], none + END]),
            np.concatenate([words[arcs - 1], none]),
            words[weight].view(np.float32),
            words[weight + 1].view(np.float32),
            starts_of(lengths),
            words[ranges(weight + 3, lengths)],
        )


class Layout(NamedTuple):
    """Positions in the 32-bit words that follow the header."""

    start: int
    words: I32
    states: I64
    """Of every state's final weight."""
    finals: I64
    """Of those that are finite."""
    arcs: I64
    """Of the arcs' weights."""
    targets: I64

    @staticmethod
    def of(lattice: StoredLattice) -> "Layout":
        """Raise BadItem if the bytes are damaged."""
        try:
            *_, start, num_states, _ = HEADER.unpack_from(lattice.data, len(OPENING))
            # Unsigned, so that a damaged size cannot step backwards.
            body = memoryview(lattice.data[len(OPENING) + HEADER.size :]).cast("I")
            states, arcs = _find_weights(body, num_states)
        except (struct.error, TypeError, ValueError, IndexError):
            raise BadItem("its lattice is damaged") from None
        words = np.frombuffer(body, np.int32)
        targets = arcs + 3 + words[arcs + 2]
        if not -1 <= start < num_states or (words[targets].view(np.uint32) >= num_states).any():
            raise BadItem("its lattice refers to a state that it lacks")
        return Layout(start, words, states, states[words[states] != INFINITY_BITS], arcs, targets)


def _find_weights(words: memoryview, num_states: int) -> tuple[I64, I64]:
    states, arcs, at = [], [], 0
    for _ in range(num_states):
        states.append(at)
        at += 7 + words[at + 2]  # Two words into what follows, where an arc has its weight.
        for _ in range(words[at - 4]):
            arcs.append(at)
            at += 6 + words[at + 2]
        at -= 2
    if at != len(words) or num_states < 0:
        raise ValueError
    return np.array(states, np.int64), np.array(arcs, np.int64)


def join(lattices: Sequence[Layout], bridge: I32) -> StoredLattice:
    """Put non-empty lattices one after another, with an arc of the string `bridge` between."""
    parts: list[Any] = []
    first = 0
    for lattice, following in zip(lattices, [*lattices[1:], None], strict=True):
        junction = first + len(lattice.states)
        words, done = lattice.words.copy(), 0
        words[lattice.targets] += first
        first = junction + 1
        # Each final weight becomes its state's first arc, to the junction.
        for at in lattice.finals.tolist() if following else ():
            count_at = at + 3 + words[at + 2]
            state = _not_final(int(words[count_at]) + 1, label=0)
            parts += [words[done:at], state, words[at:count_at], _pack(junction)]
            done = count_at + 2
        parts.append(words[done:])
        if following:
            arc = _pack(0, 0, len(bridge)), bridge, _pack(first + following.start)
            parts += [_not_final(1, label=PADDING), *arc]
    header = HEADER.pack(*PLAIN_PROPERTIES, lattices[0].start, first - 1, 0)
    return StoredLattice(b"".join([OPENING, header, *parts]))


def _not_final(num_arcs: int, label: int) -> bytes:
    """Return a state's opening, up to the weight of its first arc."""
    return _pack(INFINITY_BITS, INFINITY_BITS, 0, num_arcs, 0, label, label)


def _pack(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}i", *words)
