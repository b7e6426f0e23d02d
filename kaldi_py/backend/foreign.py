"""BLAS for compiled host code, whose loops cannot afford to return to Python for each product."""

import ctypes
import functools
from typing import Any

from kaldi_py.backend.blas import host_sgemm

_SYMBOL = "kaldi_py_sgemm"
_ROW_MAJOR, _AS_IT_IS = 101, 111


class _Sgemm:
    """Numba takes this for the C function. It is linked by name, so the code can be cached."""

    @property
    def _numba_type_(self) -> Any:
        from numba.types import ExternalFunction, float32, int32, int64, void

        head, matrix = [int32] * 3 + [int64] * 3, [int64, int64]
        return ExternalFunction(_SYMBOL, void(*head, float32, *matrix, *matrix, float32, *matrix))


_external: Any = _Sgemm()


@functools.cache
def link_blas() -> bool:
    """Return whether compiled code may call `multiply`. Call this before any that does."""
    import llvmlite.binding as llvm

    if sgemm := host_sgemm():
        llvm.add_symbol(_SYMBOL, ctypes.cast(sgemm, ctypes.c_void_p).value)  # type: ignore[arg-type]
    return sgemm is not None


def multiply(rows: int, inner: int, columns: int, a: int, b: int, result: int) -> None:
    """result = a @ b, for the addresses of three C-contiguous float32 matrices."""
    _external(
        _ROW_MAJOR, _AS_IT_IS, _AS_IT_IS, rows, columns, inner,
        1.0, a, inner, b, columns, 0.0, result, columns,
    )  # fmt: skip
