"""Turns a kernel into CUDA C with CuPy's transpiler. This needs no driver.

The transpiler is private to CuPy, so only this module calls it.
"""

import functools
import math
import warnings
from types import FunctionType
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types, _internal_types

from kaldi_py.backend import kernel as cpu_forms
from kaldi_py.backend.kernel import Kernel, rebind

THREADS = 128
"""The threads of a block."""

# In place of CuPy's headers, which take longer to compile than any kernel does.
_PRELUDE = f"""
#define CUDART_INF __longlong_as_double(0x7ff0000000000000LL)
#define CUDART_INF_F __int_as_float(0x7f800000)
namespace STD {{
template <class... T> struct tuple {{}};
template <class H, class... T> struct tuple<H, T...> {{ H head; tuple<T...> tail; }};
template <class A, class B> using pair = tuple<A, B>;
__device__ inline tuple<> make_tuple() {{ return {{}}; }}
template <class H, class... T> __device__ tuple<H, T...> make_tuple(H head, T... tail) {{
  return {{head, make_tuple(tail...)}};
}}
template <class A, class B> __device__ pair<A, B> make_pair(A a, B b) {{ return make_tuple(a, b); }}
template <int I, class T> __device__ auto get(T t) {{
  if constexpr (I == 0) return t.head; else return get<I - 1>(t.tail);
}}
}}
template <class T> __device__ T _floor_divide(T x, T y) {{
  if constexpr (T(0.5) > 0) return floor(x / y);
  else return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0));
}}
// A fixed order of operations, so every thread and every run gets the same result.
template <class T> __device__ T block_sum(T value) {{
  __shared__ T terms[{THREADS}];
  __shared__ T parts[16];
  terms[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < 16) {{
    for (int i = threadIdx.x + 16; i < blockDim.x; i += 16) value += terms[i];
    parts[threadIdx.x] = value;
  }}
  __syncthreads();
  value = parts[0];
  for (int i = 1; i < 16; ++i) value += parts[i];
  return value;
}}
"""
_CUPY_HEADER = '#include "cupy/float16.cuh"\n'


class _Index(_internal_types.BuiltinFunc):
    def __init__(self, variable: str) -> None:
        self._code = f"(long long){variable}"

    def call_const(self, env: Any) -> Any:
        return _internal_types.Data(self._code, _cuda_types.Scalar(np.int64))


class _BlockSum(_internal_types.BuiltinFunc):
    def call(self, env: Any, value: Any) -> Any:
        value = _internal_types.Data.init(value, env)
        return _internal_types.Data(f"block_sum<{value.ctype}>({value.code})", value.ctype)


_DEVICE_FORMS = {
    "lane": _Index("threadIdx.x"),
    "lanes": _Index("blockDim.x"),
    "barrier": jit.syncthreads,
    "block_sum": _BlockSum(),
}


def _for_device(function: FunctionType) -> FunctionType:
    body = rebind(function, _translate)
    body.__globals__["abs"] = cupy.absolute
    return body


@functools.cache
def _device_function(function: FunctionType) -> Any:
    if function.__module__ == cpu_forms.__name__:
        return _DEVICE_FORMS[function.__name__]
    return jit.rawkernel(device=True)(_for_device(function))


def _translate(value: Any) -> Any:
    if isinstance(value, FunctionType):
        return _device_function(value)
    if value is np or value is math:
        return cupy
    if isinstance(value, np.ufunc) or getattr(value, "__self__", None) is math:
        return getattr(cupy, value.__name__)
    return value


def scalar_type(kind: Any) -> Any:
    """Return the type in which a kernel takes an argument that is no array."""
    return np.float64 if kind is float else np.int64


def entry_name(kernel: Kernel) -> str:
    """Return the name of the kernel's entry point, as a profiler shows it."""
    path = [*kernel.function.__module__.split(".")[1:], kernel.function.__name__]
    return "_".join(part.strip("_") for part in path)


def source(kernel: Kernel) -> str:
    """Return the kernel's CUDA C, which includes no header."""
    types = [
        _cuda_types.Ptr(_cuda_types.Scalar(kind))
        if isinstance(kind, np.dtype)
        else _cuda_types.Scalar(scalar_type(kind))
        for kind in kernel.kinds
    ]
    # It warns that it is experimental, and that it does not know our decorator.
    with warnings.catch_warnings(action="ignore"):
        body = _for_device(kernel.function)
        # Mode "cuda" would silently make `x = 0.0` a float32.
        result = _compile.transpile(body, ["__device__"], "numpy", types, _cuda_types.void)
    parameters = ", ".join(f"{kind} a{i}" for i, kind in enumerate(types) if i)
    arguments = ", ".join(f"a{i}" for i in range(1, len(types)))
    # A known block size turns each `% lanes()`, a slow 64-bit division, into a mask.
    return (
        f"{_PRELUDE}{result.code.removeprefix(_CUPY_HEADER)}\n"
        f'extern "C" __global__ void {entry_name(kernel)}({parameters}) {{\n'
        f"  __builtin_assume(blockDim.x == {THREADS});\n"
        f"  {result.func_name}(blockIdx.x, {arguments});\n}}\n"
    )
