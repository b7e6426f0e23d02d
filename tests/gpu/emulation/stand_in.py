"""Puts a stand-in in the place of the modules `cupy` and `cupyx`.

A RawKernel's CUDA C is compiled for the host and run with all its threads. A copy on a stream
has no effect until someone waits for it, so a missing wait gives wrong numbers.
"""

import collections
import ctypes
import inspect
import sys
import threading
import types
from pathlib import Path

import cupy as real
import cupyx as real_x
import numpy as np
from gpu.emulation import arrays
from gpu.emulation.arrays import Machine, count, machine, ndarray, unwrap
from gpu.emulation.host_build import dtype_of, fiber_launcher, parameters
from gpu.emulation.launches import Launch

import kaldi_py.backend.cuda_source  # noqa: F401  The transpiler keeps the real CuPy.

_DEVICES_UNAVAILABLE, _NO_DEVICE = 46, 100

recorded = {}
"""The widest launch of each kernel, for each pattern of flags among its integer arguments."""


class RawKernel:
    def __init__(self, code, name):
        self._name, self._types = name, parameters(code, name)
        self._launch = fiber_launcher(code, name)

    def __call__(self, grid, block, args):
        (blocks,), (threads,), values = grid, block, unwrap(args)
        assert 0 < blocks < 1 << 31 and 0 < threads <= 1024 and isinstance(args, tuple)
        for kind, value in zip(self._types, values, strict=True):
            # CUDA checks nothing here: it would read the bits as they are.
            assert isinstance(value, np.ndarray if "*" in kind else np.generic), self._name
            assert value.dtype == dtype_of(kind) and value.flags.aligned, self._name
        count("launches")
        count(f"launches of {self._name}")
        key = self._name, *(min(int(v), 3) for v in values if isinstance(v, np.integer))
        if key not in recorded or blocks > recorded[key].blocks:
            recorded[key] = Launch.capture(self._name, blocks, values)
        cells = [np.array(v.ctypes.data if isinstance(v, np.ndarray) else v) for v in values]
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        met = self._launch(blocks, threads, addresses)
        assert met, f"the threads of a block of {self._name} do not reach the same barriers"


def gemm(transa, transb, a, b, out=None, alpha=1.0, beta=0.0):
    assert transa == transb == "N" and a.ndim == b.ndim == 2 and a.size and b.size
    assert a.dtype == b.dtype == out.dtype and out.shape == (len(a), b.shape[1])
    a, b, result = unwrap((a, b, out))
    alpha, beta = unwrap((alpha, beta))
    count("operations")
    with np.errstate(all="ignore"):
        result[...] = a.dtype.type(alpha) * (a @ b) + a.dtype.type(beta) * result
    return out


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.stream, self.queued = None, 0

    def synchronize(self):
        self.stream.finish(self.queued)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self._null, self._copies, self._finished = null, collections.deque(), 0
        self._follow_computing = set()

    def queue(self, copy):
        with Machine.lock:
            self._copies.append(copy)

    def finish(self, queued):
        with Machine.lock:
            while self._finished < queued:
                self._copies.popleft()()
                self._finished += 1

    def write(self, target, source):
        if self._null:
            target[...] = source
            return
        thread = threading.get_ident()
        assert thread in self._follow_computing, "it may overwrite memory that queued kernels read"
        self._follow_computing.remove(thread)
        self.queue(lambda: np.copyto(target, source))

    def record(self, event):
        with Machine.lock:
            event.stream, event.queued = self, self._finished + len(self._copies)
        return event

    def wait_event(self, event):
        self._follow_computing.add(threading.get_ident())

    def synchronize(self):
        count("waits", self._null)
        self.record(Event()).synchronize()


def _device_count():
    if not Machine.gpus:
        raise real.cuda.runtime.CUDARuntimeError(_NO_DEVICE)
    return Machine.gpus


def _set_device(number):
    assert 0 <= number < Machine.gpus
    if number in Machine.busy:
        raise real.cuda.runtime.CUDARuntimeError(_DEVICES_UNAVAILABLE)
    machine.current = number


def _module(original, numpy_module=None, **members):
    """Return a module with the given members, and NumPy's for the original's other names."""
    module = types.ModuleType(original.__name__)
    for name, member in members.items():
        real_member = getattr(original, name)
        if inspect.isfunction(member) and inspect.isfunction(real_member):
            ours, theirs = (inspect.signature(f).parameters for f in (member, real_member))
            assert set(ours) <= set(theirs), f"{name} is not as in CuPy"
    vars(module).update(members, __spec__=original.__spec__)

    def missing(name):
        if not numpy_module or name.startswith("_") or name == "random":
            raise AttributeError(f"The stand-in for {original.__name__} has no {name}")
        setattr(module, name, arrays.counterpart(name, getattr(original, name), numpy_module))
        return getattr(module, name)

    module.__getattr__ = missing
    return module


def _modules():
    default_stream = Stream(null=True)
    pool = types.SimpleNamespace(malloc=arrays.reserve, used_bytes=lambda: Machine.used)
    runtime = _module(
        real.cuda.runtime,
        CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
        getDeviceCount=_device_count,
        setDevice=_set_device,
        getDevice=lambda: machine.current,
        memGetInfo=lambda: (Machine.memory - Machine.used, Machine.memory),
        deviceGetPCIBusId=lambda number: f"emulated:{number}",
        getDeviceProperties=lambda number: {"name": b"an emulation on the host"},
    )
    cuda = _module(
        real.cuda,
        runtime=runtime,
        memory=real.cuda.memory,
        Event=Event,
        Stream=Stream,
        get_current_stream=lambda: default_stream,
        set_allocator=lambda allocator: setattr(Machine, "allocator", allocator),
    )
    cupy = _module(
        real,
        np,
        ndarray=ndarray,
        array=lambda obj, dtype=None, copy=True: arrays.array(obj, dtype, copy=copy),
        asarray=lambda a, dtype=None, order=None: arrays.array(a, dtype, order, copy=False),
        RawKernel=RawKernel,
        cuda=cuda,
        linalg=_module(real.linalg, np.linalg),
        get_default_memory_pool=lambda: pool,
    )
    cupyx = _module(real_x, empty_pinned=lambda shape, dtype: arrays.poison(np.empty(shape, dtype)))
    # The real module cannot be imported without cuBLAS.
    cublas = Path(real.__file__).with_name("cublas.py").read_text()
    assert f"def gemm{inspect.signature(gemm)}:" in cublas
    return {"cupy": cupy, "cupy.cublas": types.SimpleNamespace(gemm=gemm), "cupyx": cupyx}


def install():
    """This cannot be undone: the product's modules keep what they import."""
    sys.modules.update(_modules())
