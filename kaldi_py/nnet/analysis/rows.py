"""Finds indexes among the rows of a matrix."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from kaldi_py.backend.arrays import I32, I64, Array
from kaldi_py.backend.kernel import compiled
from kaldi_py.nnet.descriptors import WindowSum
from kaldi_py.nnet.indexes import index, lane_of, time_of

T = TypeVar("T")


class Memo(Generic[T]):
    """Remembers a result for each distinct array. Many nodes ask the same of the same rows."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, bytes], list[tuple[Array, T]]] = {}

    def get(self, array: Array, make: Callable[[Array], T]) -> T:
        sample = array[:: len(array) // 8 + 1].tobytes()
        alike = self._known.setdefault((len(array), sample), [])
        for other, result in alike:
            if other is array or (other == array).all():
                return result
        alike.append((array, make(array)))
        return alike[-1][1]


class Rows:
    """The indexes that a matrix's rows stand for, in any order."""

    def __init__(self, indexes: I64) -> None:
        self.indexes = indexes
        self._table: I64 | None = None
        self._found: Memo[tuple[I32, int, bool]] = Memo()

    def __len__(self) -> int:
        return len(self.indexes)

    def find(self, wanted: I64) -> tuple[I32, int, bool]:
        """Return each one's row or -1, how many were found, and whether those form one run."""
        if not len(self):
            return np.full(len(wanted), -1, np.int32), 0, False
        return self._found.get(wanted, self._search)

    def _search(self, wanted: I64) -> tuple[I32, int, bool]:
        if self._table is None:
            order = np.argsort(self.indexes, kind="stable")
            self._table = np.concatenate([self.indexes[order], order])
        rows = np.empty(len(wanted), np.int32)
        outcome = _find(self._table, len(self), np.ascontiguousarray(wanted), len(wanted), rows)
        return rows, outcome >> 1, bool(outcome & 1)

    def has(self, wanted: I64) -> Array:
        if wanted is self.indexes:
            return np.ones(len(self), bool)
        return self.find(wanted)[0] >= 0


NO_ROWS = Rows(np.zeros(0, np.int64))


def windows(window: WindowSum, held: I64, users: I64) -> tuple[I64, I64, I64]:
    """Return (ordered, begin, end): user r sums ordered[begin[r] : end[r]] of the held indexes."""
    both = np.concatenate([held, users + index(window.first)])
    t = time_of(both)
    _, track = np.unique(lane_of(both) * window.step + t % window.step, return_inverse=True)
    keys = (track.astype(np.int64) << 32) + t
    order = np.argsort(keys[: len(held)], kind="stable")
    begin = np.searchsorted(keys[order], keys[len(held) :])
    end = np.searchsorted(keys[order], keys[len(held) :] + window.last - window.first, "right")
    return held[order], begin, end


@compiled
def _find(table: I64, size: int, wanted: I64, count: int, rows: I32) -> int:
    """The table holds the sorted indexes, then their rows. Return 2 * found + (they are a run)."""
    found = runs = place = 0
    for i in range(count):
        key = wanted[i]
        # Neighbours are mostly wanted in turn, so the place after the last one is tried first.
        if not (0 < place < size and table[place - 1] < key <= table[place]):
            place, high = 0, size
            while place < high:
                middle = (place + high) >> 1
                if table[middle] < key:
                    place = middle + 1
                else:
                    high = middle
        rows[i] = -1
        if place < size and table[place] == key:
            rows[i] = table[size + place]
            found += 1
            place += 1
            if i == 0 or rows[i - 1] < 0 or rows[i] != rows[i - 1] + 1:
                runs += 1
    return 2 * found + (1 if runs == 1 else 0)
