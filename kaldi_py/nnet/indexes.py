"""What a matrix row stands for: sequence n, frame t and an extra index x, packed in one integer.

Sorted indexes have time varying slowest. Adding two indexes adds their parts.
"""

import numpy as np

from kaldi_py.backend.arrays import I64

_TIME_SHIFT, _EXTRA_SHIFT = 32, 20
MAX_SEQUENCES = 1 << _EXTRA_SHIFT
MAX_EXTRA = 2047
"""The largest magnitude of x."""
_HALF_FRAME = 1 << (_TIME_SHIFT - 1)


def index(t: int | np.ndarray, n: int | np.ndarray = 0, x: int | np.ndarray = 0) -> I64:
    return (np.asarray(t, np.int64) << _TIME_SHIFT) + (n + x * np.int64(MAX_SEQUENCES))


def time_of(indexes: I64) -> I64:
    return (indexes + _HALF_FRAME) >> _TIME_SHIFT


def sequence_of(indexes: I64) -> I64:
    return indexes & (MAX_SEQUENCES - 1)


def extra_of(indexes: I64) -> I64:
    return lane_of(indexes) >> _EXTRA_SHIFT


def lane_of(indexes: I64) -> I64:
    """Return the indexes with t set to 0."""
    return indexes - (time_of(indexes) << _TIME_SHIFT)


def describe(one: I64) -> str:
    return f"(n={sequence_of(one)}, t={time_of(one)}, x={extra_of(one)})"


def union(parts: list[I64]) -> I64:
    """Return the distinct indexes, sorted."""
    # The parts are mostly sorted already, and the stable sort merges such runs in linear time.
    merged = np.sort(np.concatenate(parts, axis=None), kind="stable")
    first = np.ones(len(merged), bool)
    np.not_equal(merged[1:], merged[:-1], out=first[1:])
    return merged[first]
