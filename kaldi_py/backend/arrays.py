"""Array types. In a kernel's signature they also fix the pointer type of each argument."""

from types import ModuleType
from typing import Annotated, Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

F32: TypeAlias = Annotated[Array, np.dtype(np.float32)]
F64: TypeAlias = Annotated[Array, np.dtype(np.float64)]
I32: TypeAlias = Annotated[Array, np.dtype(np.int32)]
I64: TypeAlias = Annotated[Array, np.dtype(np.int64)]
U8: TypeAlias = Annotated[Array, np.dtype(np.uint8)]

Const: TypeAlias = Annotated[int, "const"]
"""A kernel argument with few distinct values; the CPU gets a version compiled for each."""


def array_module(array: Array) -> ModuleType:
    """Return numpy or cupy, whichever owns the array."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    import cupy

    return cupy


def to_host(array: Array) -> np.ndarray:
    """Return the array's values in host memory; a NumPy array is returned as it is."""
    return array if array_module(array) is np else array.get()


def starts_of(counts: np.ndarray) -> I32:
    """Return where each of several back-to-back groups starts, then where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=starts[1:])
    return starts


def group_by(keys: np.ndarray, num_keys: int) -> tuple[I32, I32]:
    """Return (starts, order): the positions of key k are order[starts[k] : starts[k + 1]]."""
    # NumPy sorts 16-bit keys by radix, in linear time.
    narrow = keys.astype(np.uint16) if num_keys <= 1 << 16 else keys
    order = np.argsort(narrow, kind="stable").astype(np.int32)
    return starts_of(np.bincount(keys, minlength=num_keys)), order


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate arange(start, start + count) over all pairs."""
    offsets = starts_of(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)
