"""Chooses between the CPU and a GPU, and moves arrays to the choice and back."""

import copy
import ctypes
import dataclasses
import functools
import logging
import operator
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from kaldi_py.backend.arrays import Array, array_module
from kaldi_py.errors import KaldiError

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")

_WAIT_SECONDS = 2


class NoGpu(KaldiError):
    """CuPy is not installed, or sees no GPU."""


@dataclasses.dataclass(frozen=True)
class Device:
    xp: ModuleType

    @property
    def is_gpu(self) -> bool:
        return self.xp is not np

    def upload(self, value: T, ahead: bool = False) -> T:
        """Return the value with its arrays on this device, after one transfer for all of them.

        Arrays are found in tuples, lists, dicts and dataclasses, at any depth. A field moves if its
        type mentions `Array`, `F32` or the like; one declared `np.ndarray` stays on the host. The
        transfer is queued with the computing, and nothing waits for it. A thread that prepares work
        for another passes `ahead`: it then waits, while the transfer runs beside the kernels.
        """
        if not self.is_gpu:
            return value
        from kaldi_py.backend import cuda

        found: dict[int, np.ndarray] = {}
        if not (rebuild := _find_arrays(value, found)):
            return value
        return rebuild(dict(zip(found, cuda.upload(list(found.values()), ahead), strict=True)))


CPU = Device(np)


def device_of(array: Array) -> Device:
    return Device(array_module(array))


def to_host_later(array: Array) -> Callable[[], np.ndarray]:
    """Start `to_host` now, and return a function that gives its result.

    Called after more work has been queued, that function waits without leaving the GPU idle.
    """
    if array_module(array) is np:
        return np.array(array).view
    from kaldi_py.backend import cuda

    return cuda.download_later(array)


def split_to_fit(function: Callable[[Sequence[T]], list[R]], batch: Sequence[T]) -> list[R]:
    """Return function(batch), one result an item; if memory runs out, do each half in turn.

    The function must change nothing, and treat the items independently.
    """
    try:
        return function(batch)
    except MemoryError:
        if len(batch) < 2:
            raise
    # Outside the handler, whose traceback keeps the arrays of the failed attempt alive.
    half = len(batch) // 2
    log.debug("Out of memory for a batch of %d; splitting it.", len(batch))
    return split_to_fit(function, batch[:half]) + split_to_fit(function, batch[half:])


def select_device(use_gpu: str, rank: int | None = None) -> Device:
    """Apply --use-gpu. Stock scripts hard-code `yes`, so a missing GPU is not an error.

    `rank` is the process's number among those of an MPI job on this machine.
    """
    if use_gpu == "no":
        return CPU
    try:
        return require_gpu(rank, wait=use_gpu == "wait")
    except NoGpu as reason:
        log.info("Not using a GPU: %s. Running on the CPU.", reason)
    except KaldiError as fault:
        if use_gpu != "optional":
            raise
        log.warning("%s Running on the CPU.", fault)
    return CPU


def require_gpu(rank: int | None = None, wait: bool = False) -> Device:
    """Take a GPU that works, or raise KaldiError."""
    try:
        # Importing CuPy would take a tenth of a second or more to tell the same.
        if "cupy" not in sys.modules:
            ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoGpu("none was found (there is no NVIDIA driver)") from None
    try:
        import cupy
    except ImportError as error:
        missing = error.name == "cupy"
        raise NoGpu("CuPy is not installed" if missing else f"CuPy fails: {error}") from None
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            raise NoGpu("none was found")
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise NoGpu(f"none was found ({error})") from None
    from kaldi_py.backend.gpu_choice import GpusBusy, take_gpu

    announce = log.info
    while True:
        try:
            log.info("Using %s.", take_gpu(rank))
            return Device(cupy)
        except GpusBusy:
            if not wait:
                raise
        announce("Waiting for a free GPU.")
        announce = log.debug
        time.sleep(_WAIT_SECONDS)


def _find_arrays(value: Any, found: dict[int, np.ndarray]) -> Callable[[dict], Any] | None:
    """Add the value's host arrays to `found`, by id. Return None if it has none, or else a function
    that takes a replacement for each id and makes the new value, sharing the parts that stay."""
    parts: Iterable[tuple[Any, Any]]
    if isinstance(value, np.ndarray):
        found[id(value)] = value
        return operator.itemgetter(id(value))
    if isinstance(value, tuple | list):
        parts = enumerate(value)
    elif isinstance(value, dict):
        parts = value.items()
    elif names := _movable_fields(type(value)):  # type: ignore[arg-type]
        parts = [(name, getattr(value, name)) for name in names]
    else:
        return None
    makers = [(key, make) for key, part in parts if (make := _find_arrays(part, found))]
    if not makers:
        return None
    return lambda moved: _with_parts(value, {key: make(moved) for key, make in makers})


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, tuple | list):
        items = [parts.get(i, item) for i, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        return value | parts
    result = copy.copy(value)
    for name, part in parts.items():
        object.__setattr__(result, name, part)
    return result


@functools.cache
def _movable_fields(kind: Any) -> list[str]:
    """Going by the types keeps the search out of the graph, which each computation points into."""
    if not dataclasses.is_dataclass(kind):
        return []
    return [name for name, hint in get_type_hints(kind).items() if _may_hold_arrays(hint, set())]


def _may_hold_arrays(hint: Any, seen: set[Any]) -> bool:
    if hint in (Array, tuple, list, dict):
        return True
    if not (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")):
        return any(_may_hold_arrays(part, seen) for part in get_args(hint))
    if hint in seen:
        return False
    seen.add(hint)
    return any(_may_hold_arrays(part, seen) for part in get_type_hints(hint).values())
