"""Sums that components gather in training, and that model files keep."""

from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F32, F64, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes

Sums = dict[str, Any]
"""One component's statistics. Each is a sum, so that scaling and adding need no special case."""
Statistics = dict[str, Sums]
"""By component name."""

_ROWS_PER_BLOCK = 64


def accumulate(statistics: Statistics, name: str, **more: Any) -> None:
    sums = statistics.setdefault(name, {})
    for key, value in more.items():
        sums[key] = sums.get(key, 0.0) + value


def decay_batch_norm(statistics: Statistics, factor: float) -> None:
    """Scale the batch-norm statistics, so that recent minibatches count for more."""
    for sums in statistics.values():
        if "squares" in sums:
            sums.update({key: factor * value for key, value in sums.items()})


def column_moments(a: F32, b: F32, dim: int) -> F64:
    """Return the column sums of a and of a * b, where each row has `dim` columns."""
    rows = a.size // dim
    sums = array_module(a).zeros((-(-rows // _ROWS_PER_BLOCK), 2, dim), np.float32)
    _column_moments(len(sums), a, b, rows, dim, sums)
    return sums.sum(axis=0, dtype=np.float64)


@kernel
def _column_moments(block: int, a: F32, b: F32, rows: int, dim: int, sums: F32) -> None:
    for row in range(block * _ROWS_PER_BLOCK, min(rows, (block + 1) * _ROWS_PER_BLOCK)):
        for j in range(lane(), dim, lanes()):
            value = a[row * dim + j]
            sums[2 * block * dim + j] += value
            sums[(2 * block + 1) * dim + j] += value * b[row * dim + j]
