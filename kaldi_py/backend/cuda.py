"""Work on a GPU that CuPy's NumPy-like functions do not cover: launches, transfers, cuBLAS.

All computing is queued on the default stream, so it runs in the order of the calls.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np

from kaldi_py.backend.arrays import F32, Array
from kaldi_py.backend.cuda_source import THREADS, entry_name, scalar_type, source
from kaldi_py.backend.kernel import Kernel

_ALIGNMENT = 256


@functools.cache
def _launcher(kernel: Kernel) -> tuple[Any, list[tuple[int, Any]]]:
    """Return the RawKernel, and the place and type of each of its scalar arguments."""
    kinds = enumerate(kernel.kinds[1:])
    scalars = [(i, scalar_type(kind)) for i, kind in kinds if not isinstance(kind, np.dtype)]
    return cupy.RawKernel(source(kernel), entry_name(kernel)), scalars


def launch(kernel: Kernel, args: tuple[Any, ...]) -> None:
    """Queue args[0] blocks."""
    if blocks := int(args[0]):
        raw, scalars = _launcher(kernel)
        values = list(args[1:])
        for i, convert in scalars:
            values[i] = convert(values[i])
        raw((blocks,), (THREADS,), tuple(values))


def add_product(result: F32, a: F32, b: F32, scale: float | Array) -> None:
    """result += scale * a @ b, as one call of cuBLAS. The scale may be on the device."""
    from cupy.cublas import gemm

    if a.size and b.size:
        # cuBLAS takes both factors from the same side, and CuPy would launch a kernel to make a 1.
        one = _one() if isinstance(scale, cupy.ndarray) else 1.0
        gemm("N", "N", a, b, out=result, alpha=scale, beta=one)


@functools.cache
def _one() -> F32:
    return cupy.ones((), np.float32)


def upload(arrays: Sequence[np.ndarray], ahead: bool) -> list[Array]:
    """Copy the arrays to the device in one transfer from pinned memory.

    If `ahead`, the transfer runs beside the computing, and this thread waits for it.
    """
    starts = np.cumsum([0] + [-(-a.nbytes // _ALIGNMENT) * _ALIGNMENT for a in arrays]).tolist()
    if not starts[-1]:
        return [cupy.empty(a.shape, a.dtype) for a in arrays]

    def views(block: Array) -> list[Array]:
        return [
            block[start : start + a.nbytes].view(a.dtype).reshape(a.shape)
            for start, a in zip(starts, arrays, strict=False)
        ]

    pinned = cupyx.empty_pinned(starts[-1], np.uint8)
    for view, array in zip(views(pinned), arrays, strict=True):
        view[...] = array
    if not ahead:
        # CuPy returns at once, and keeps the pinned memory until the transfer is over.
        return views(cupy.asarray(pinned))
    block, stream = cupy.empty(len(pinned), np.uint8), _copy_stream()
    # The pool may have handed out memory that kernels still in the queue are going to read.
    stream.wait_event(_event_now())
    block.set(pinned, stream)
    stream.synchronize()
    return views(block)


def download_later(array: Array) -> Callable[[], np.ndarray]:
    """Queue a copy to the host. The function returned waits for that copy, and no later work."""
    return _Download(array)


class _Download:
    def __init__(self, array: Array) -> None:
        self._pinned = cupyx.empty_pinned(array.shape, array.dtype)
        array.get(out=self._pinned, blocking=False)
        self._arrived = _event_now()

    def __call__(self) -> np.ndarray:
        self._arrived.synchronize()
        return self._pinned.copy()

    def __del__(self) -> None:
        # The pinned memory goes back to its pool, so nothing may still be on its way into it.
        if hasattr(self, "_arrived"):
            self._arrived.synchronize()


def _event_now() -> Any:
    return cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True))


@functools.cache
def _copy_stream() -> Any:
    return cupy.cuda.Stream(non_blocking=True)
