"""Joins the arrays of several lattices into those of one batch."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np


class Packer:
    """Concatenates one field of all the parts, in the way that its meaning asks for."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts = parts

    def _fields(self, name: str) -> list[np.ndarray]:
        return [getattr(part, name) for part in self._parts]

    def values(self, name: str) -> np.ndarray:
        return np.concatenate(self._fields(name))

    def indexes(self, name: str, sizes: Iterable[int]) -> np.ndarray:
        """For a field that points into something of which each part has `sizes` many."""
        return _shifted(self._fields(name), sizes)

    def starts(self, name: str) -> np.ndarray:
        """For a field that says where groups start, and then where the last one ends."""
        fields = self._fields(name)
        return _shifted([f[:-1] for f in fields] + [fields[-1][:1]], [int(f[-1]) for f in fields])


def _shifted(arrays: list[np.ndarray], sizes: Iterable[int]) -> np.ndarray:
    offsets = accumulate(sizes, initial=0)
    return np.concatenate([array + offset for array, offset in zip(arrays, offsets, strict=False)])
