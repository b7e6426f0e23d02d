"""Sparse matrices, as far as an output layer needs them when few of its outputs matter."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, F64, I32, Array, array_module, group_by
from kaldi_py.backend.blas import add_product
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes


@dataclass(frozen=True)
class Pattern:
    """Where the entries are. They are numbered row by row, and can be walked by column too."""

    row_start: I32
    row: I32
    column: I32
    column_start: I32
    by_column: I32
    """Entry numbers, sorted by column."""
    numbers: I32
    """Entry numbers, sorted by row."""

    @staticmethod
    def from_rows(row_start: I32, column: I32, num_columns: int) -> "Pattern":
        row = np.repeat(np.arange(len(row_start) - 1, dtype=np.int32), np.diff(row_start))
        numbers = np.arange(len(column), dtype=np.int32)
        return Pattern(row_start, row, column, *group_by(column, num_columns), numbers)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_start) - 1, len(self.column_start) - 1

    def sample_product(self, a: F32, b: F32) -> F32:
        """Return the entries of a @ b.T that the pattern holds."""
        values = array_module(a).empty(len(self.row), np.float32)
        _dot_rows(len(values), self.by_column, self.row, self.column, a, b, b.shape[1], values)
        return values


class ImplicitRows(ABC):
    """A matrix that is not held as one array, with the products that training needs."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def times(self, dense: F32) -> F32: ...

    @abstractmethod
    def add_transposed_product(self, result: F32, dense: F32, scale: float | Array) -> None: ...

    @abstractmethod
    def squared_row_norms(self) -> Array: ...

    @abstractmethod
    def to_dense(self) -> F32: ...


@dataclass(frozen=True)
class SparseMatrix(ImplicitRows):
    """Entries of a pattern. Those past the first `num_rows` rows must be zero."""

    pattern: Pattern
    values: F32
    num_rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_rows, self.pattern.shape[1]

    def times(self, dense: F32, width: int | None = None) -> F32:
        """Return self @ dense[:, :width]."""
        p, stride = self.pattern, dense.shape[1]
        out = array_module(dense).zeros((len(self), width or stride), np.float32)
        _add_rows(
            len(out), p.row_start, p.numbers, p.column, self.values, dense, stride, out,
            out.shape[1],
        )  # fmt: skip
        return out

    def add_transposed_product(self, result: F32, dense: F32, scale: float | Array) -> None:
        """result += scale * self.T @ dense[: len(self)]."""
        if array_module(dense) is not np:
            # One block would add up all of silence's column, while the rest of the GPU waited.
            return add_product(result, self.to_dense().T, dense[: len(self)], scale)
        p, width, values = self.pattern, dense.shape[1], self.values * float(scale)
        _add_rows(
            len(result), p.column_start, p.by_column, p.row, values, dense, width, result, width
        )

    def squared_row_norms(self) -> Array:
        xp = array_module(self.values)
        squares = xp.square(self.values, dtype=np.float64)
        return sum_runs(self.pattern.row_start[: len(self) + 1], squares)

    def to_dense(self) -> F32:
        p, dense = self.pattern, array_module(self.values).zeros(self.shape, np.float32)
        _spread(len(dense), p.row_start, p.column, self.values, dense, dense.shape[1])
        return dense


def sum_runs(starts: I32, values: F64) -> F64:
    """Return the sum of values[starts[i] : starts[i + 1]] for each i."""
    sums = array_module(values).empty(len(starts) - 1, np.float64)
    _sum_runs(len(sums), starts, values, sums)
    return sums


@kernel
def _sum_runs(i: int, starts: I32, values: F64, sums: F64) -> None:
    total = 0.0
    for k in range(starts[i] + lane(), starts[i + 1], lanes()):
        total += values[k]
    total = block_sum(total)
    if lane() == 0:
        sums[i] = total


@kernel
def _spread(i: int, row_start: I32, column: I32, values: F32, dense: F32, width: int) -> None:
    for k in range(row_start[i] + lane(), row_start[i + 1], lanes()):
        dense[i * width + column[k]] = values[k]


@kernel
def _dot_rows(
    k: int, by_column: I32, row: I32, column: I32, a: F32, b: F32, width: int, out: F32
) -> None:
    entry = by_column[k]
    in_a, in_b = row[entry] * width, column[entry] * width
    total = float32(0)
    for c in range(lane(), width, lanes()):
        total += a[in_a + c] * b[in_b + c]
    total = block_sum(total)
    if lane() == 0:
        out[entry] = total


@kernel
def _add_rows(
    i: int,
    start: I32,
    entries: I32,
    source: I32,
    values: F32,
    dense: F32,
    stride: int,
    out: F32,
    width: int,
) -> None:
    for k in range(start[i], start[i + 1]):
        value = values[entries[k]]
        if value != 0:
            first = source[entries[k]] * stride
            for c in range(lane(), width, lanes()):
                out[i * width + c] += value * dense[first + c]
