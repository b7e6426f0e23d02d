"""The one matrix product that NumPy lacks: accumulating into its result."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from kaldi_py.backend.arrays import F32, Array

ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112


@functools.cache
def host_sgemm() -> Callable[..., None] | None:
    """Return sgemm of the OpenBLAS in NumPy's wheels, or None if NumPy has another BLAS."""
    library = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    sgemm = getattr(library, "scipy_cblas_sgemm64_", None)
    if sgemm:
        size, matrix = ctypes.c_int64, [ctypes.c_void_p, ctypes.c_int64]
        head = [ctypes.c_int] * 3 + [size] * 3
        sgemm.argtypes = [*head, ctypes.c_float, *matrix, *matrix, ctypes.c_float, *matrix]
        sgemm.restype = None
    return sgemm


def _layout(matrix: Array) -> tuple[int, int] | None:
    """Return BLAS's transpose flag and leading dimension, if it can read the matrix in place."""
    if matrix.dtype != np.float32 or min(matrix.shape) < 2:
        return None
    down, across = matrix.strides
    if across == 4 and down >= 4 * matrix.shape[1]:
        return AS_IT_IS, down // 4
    if down == 4 and across >= 4 * matrix.shape[0]:
        return TRANSPOSED, across // 4
    return None


def add_product(result: F32, a: F32, b: F32, scale: float | Array = 1.0) -> None:
    """result += scale * a @ b, in place and outside the GIL."""
    if not isinstance(result, np.ndarray):
        from kaldi_py.backend import cuda

        return cuda.add_product(result, a, b, scale)
    sgemm, of_a, of_b, of_result = host_sgemm(), _layout(a), _layout(b), _layout(result)
    fits = a.shape[1] == len(b) and result.shape == (len(a), b.shape[1])
    if sgemm and fits and of_a and of_b and of_result and of_result[0] == AS_IT_IS:
        sgemm(
            *(ROW_MAJOR, of_a[0], of_b[0], *result.shape, len(b), float(scale)),
            *(a.ctypes.data, of_a[1], b.ctypes.data, of_b[1]),
            *(1.0, result.ctypes.data, of_result[1]),
        )
    else:
        result += scale * (a @ b)
