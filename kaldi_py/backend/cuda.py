"""Turns a kernel into CUDA C with CuPy's transpiler, and launches it as a RawKernel."""

import functools
import math
import warnings
from types import FunctionType
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types

from kaldi_py.backend import kernel as cpu_forms
from kaldi_py.backend.kernel import Kernel, rebind

THREADS = 128


def _lane():  # type: ignore[no-untyped-def]
    return np.int64(jit.threadIdx.x)


def _lanes():  # type: ignore[no-untyped-def]
    return np.int64(jit.blockDim.x)


def _block_sum(value):  # type: ignore[no-untyped-def]
    terms = jit.shared_memory(np.float64, THREADS)
    terms[jit.threadIdx.x] = value
    jit.syncthreads()
    total = 0.0
    for i in range(jit.blockDim.x):
        total += terms[i]
    jit.syncthreads()
    value = total
    return value


_DEVICE_FORMS: dict[Any, Any] = {
    cpu_forms.lane: _lane,
    cpu_forms.lanes: _lanes,
    cpu_forms.block_sum: _block_sum,
}


@functools.cache
def _device_function(function: FunctionType) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return jit.rawkernel(device=True)(
            _DEVICE_FORMS.get(function) or rebind(function, _translate)
        )


def _translate(value: Any) -> Any:
    if value is cpu_forms.barrier:
        return jit.syncthreads
    if isinstance(value, FunctionType):
        return _device_function(value)
    if getattr(value, "__self__", None) is math:
        return getattr(cupy, value.__name__)
    return value


def _scalar_type(kind: Any) -> Any:
    return np.float64 if kind is float else np.int64


def source(kernel: Kernel) -> tuple[str, str]:
    """Return the entry point's name and the CUDA C. This needs no driver."""
    types = [
        _cuda_types.Ptr(_cuda_types.Scalar(kind))
        if isinstance(kind, np.dtype)
        else _cuda_types.Scalar(_scalar_type(kind))
        for kind in kernel.kinds
    ]
    body = rebind(kernel.function, _translate)
    # Mode "cuda" would silently make `x = 0.0` a float32.
    result = _compile.transpile(body, ["__device__"], "numpy", types, _cuda_types.void)
    name = f"launch_{kernel.function.__name__}"
    parameters = ", ".join(f"{kind} a{i}" for i, kind in enumerate(types) if i)
    arguments = ", ".join(f"a{i}" for i in range(1, len(types)))
    call = f"{result.func_name}(blockIdx.x, {arguments});"
    return name, f'{result.code}\nextern "C" __global__ void {name}({parameters}) {{ {call} }}\n'


@functools.cache
def _raw_kernel(kernel: Kernel) -> Any:
    name, code = source(kernel)
    return cupy.RawKernel(code, name)


def launch(kernel: Kernel, args: tuple[Any, ...]) -> None:
    """Start args[0] blocks on the current stream."""
    values = tuple(
        value if isinstance(kind, np.dtype) else _scalar_type(kind)(value)
        for kind, value in zip(kernel.kinds[1:], args[1:], strict=True)
    )
    if args[0]:
        _raw_kernel(kernel)((args[0],), (THREADS,), values)
