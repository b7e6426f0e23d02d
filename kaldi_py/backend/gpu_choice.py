"""Takes one of the machine's GPUs for this process, and checks that it works."""

import contextlib
import fcntl
import functools
import itertools
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.errors import KaldiError


class GpusBusy(KaldiError):
    """Every GPU is full, or is in exclusive mode and taken."""


@functools.cache
def take_gpu(rank: int | None) -> str:
    """Make a GPU current in this thread and in all later ones, and return its description."""
    runtime = cupy.cuda.runtime
    count = runtime.getDeviceCount()
    first = _least_used(count) if rank is None else rank
    for number in ((first + i) % count for i in range(count)):
        try:
            runtime.setDevice(number)
            free, _ = runtime.memGetInfo()
        except runtime.CUDARuntimeError as error:
            refusal = error
            continue
        _use_in_new_threads(number)
        cupy.cuda.set_allocator(_allocate)
        _try_out(number)
        name = runtime.getDeviceProperties(number)["name"].decode()
        return f"GPU {number} of {count}, {name}, with {free >> 20} MiB free"
    raise GpusBusy(f"No GPU is free ({refusal}). --use-gpu=wait waits for one.")


@functools.cache
def _least_used(count: int) -> int:
    """Return the GPU with the fewest of this user's jobs, and hold a place on it until exit.

    Free memory would not tell: jobs that start together all see the same.
    """
    with contextlib.suppress(OSError):
        for place in itertools.count() if count > 1 else ():
            bus = cupy.cuda.runtime.deviceGetPCIBusId(place % count)
            path = Path(tempfile.gettempdir(), f"kaldi_py-gpu-{os.getuid()}-{bus}-{place // count}")
            lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
            else:
                return place % count
    return 0


def _use_in_new_threads(number: int) -> None:
    """CUDA starts each thread on GPU 0. The profile hook is Python's only one for new threads."""

    def enter(*_: Any) -> None:
        sys.setprofile(None)
        cupy.cuda.runtime.setDevice(number)

    threading.setprofile(enter)


def _allocate(size: int) -> Any:
    pool = cupy.get_default_memory_pool()
    try:
        return pool.malloc(size)
    except cupy.cuda.memory.OutOfMemoryError:
        raise MemoryError(
            f"The GPU has no room for {size / 2**20:.1f} MiB beside the "
            f"{pool.used_bytes() / 2**20:.1f} MiB that this job holds. Use smaller minibatches or "
            "shorter utterances, fewer jobs on the GPU, or --use-gpu=no."
        ) from None


def _try_out(number: int) -> None:
    """Use NVRTC, CUDA's headers and cuBLAS, each of which may be missing or not fit the driver."""
    try:
        matrix = cupy.empty((4, 4), np.float32)
        _count_up(4, matrix, 4)
        total = float((matrix @ matrix).sum())
    except MemoryError:
        raise
    except Exception as error:
        raise KaldiError(
            f"GPU {number} is there, but CuPy cannot compute on it: {error}. The extras cuda12 and "
            "cuda13 install CUDA's libraries; the driver must support that version."
        ) from None
    if total != 144:
        raise KaldiError(f"GPU {number} computed {total} in a test whose answer is 144.")


@kernel
def _count_up(row: int, matrix: F32, width: int) -> None:
    for j in range(lane(), width, lanes()):
        matrix[row * width + j] = j
