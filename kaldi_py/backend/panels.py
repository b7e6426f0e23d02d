"""Products with a fixed matrix, from compiled host code.

BLAS rearranges both operands and clears the result on every call. With AVX-512, OpenBLAS does
none of that for a small product. So the fixed matrix is cut once into narrow panels, and a product
is made of many small ones, which stay in the cache.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from kaldi_py.backend.arrays import F32
from kaldi_py.backend.blas import AS_IT_IS, ROW_MAJOR, host_sgemm

_SYMBOL = "kaldi_py_sgemm"
_WITH_SMALL_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")
_SMALL = 1_000_000
"""OpenBLAS's limit on rows x inner x columns."""
_PANEL, _DEEPEST, _REGISTER_ROWS = 64, 768, 6
_LINE = 16


class _Sgemm:
    """Numba takes this for the C function. It is linked by name, so the code can be cached."""

    @property
    def _numba_type_(self) -> Any:
        from numba.types import ExternalFunction, float32, int32, int64, void

        head, matrix = [int32] * 3 + [int64] * 3, [int64, int64]
        return ExternalFunction(_SYMBOL, void(*head, float32, *matrix, *matrix, float32, *matrix))


_sgemm: Any = _Sgemm()


@functools.cache
def link_blas() -> bool:
    """Return whether compiled code may call `multiply`. Call this before any that does."""
    import llvmlite.binding as llvm

    if sgemm := host_sgemm():
        llvm.add_symbol(_SYMBOL, ctypes.cast(sgemm, ctypes.c_void_p).value)  # type: ignore[arg-type]
    return sgemm is not None


@functools.cache
def _library() -> Any:
    return ThreadpoolController().select(internal_api="openblas").lib_controllers


def panels_pay() -> bool:
    """Whether `multiply` is the faster way for many rows. It uses one thread."""
    return _has_small_kernels() and _library()[0].num_threads == 1


@functools.cache
def _has_small_kernels() -> bool:
    return link_blas() and any(one.architecture in _WITH_SMALL_KERNELS for one in _library())


def aligned(size: int) -> F32:
    """Return an empty vector that starts a cache line."""
    memory = np.empty(size + _LINE, np.float32)
    return memory[-memory.ctypes.data // 4 % _LINE :][:size]


def cut_into_panels(matrix: F32) -> F32:
    """Return (panels, rows, width). Where small products gain nothing, there is one panel."""
    inner, columns = matrix.shape
    width = _PANEL if _has_small_kernels() else columns
    panels = aligned(inner * (columns + -columns % width)).reshape(-1, inner, width)
    for panel, start in zip(panels, range(0, columns, width), strict=True):
        panel[:, : columns - start] = matrix[:, start : start + width]
    return panels


def multiply(rows: int, inner: int, columns: int, a: int, b: int, width: int, result: int) -> None:
    """result = a @ b, from addresses. `b` is in panels; the others are C-contiguous."""
    depth = inner
    height = rows
    if width == _PANEL:
        depth = -(-inner // -(-inner // _DEEPEST))
        height = _SMALL // (depth * _PANEL * _REGISTER_ROWS) * _REGISTER_ROWS
    column = 0
    while column < columns:
        k = 0
        while k < inner:
            row = 0
            while row < rows:
                panel = b + 4 * (column * inner + k * width)
                _sgemm(
                    ROW_MAJOR, AS_IT_IS, AS_IT_IS,
                    min(height, rows - row), min(width, columns - column), min(depth, inner - k),
                    1.0, a + 4 * (row * inner + k), inner, panel, width,
                    1.0 if k else 0.0, result + 4 * (row * columns + column), columns,
                )  # fmt: skip
                row += height
            k += depth
        column += width
