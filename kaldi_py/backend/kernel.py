"""Kernels: plain Python functions over flat arrays that run on the CPU and on the GPU.

A kernel sees each array as a bare pointer to C-contiguous data: one index, no length, no bounds
check. It allocates nothing and raises nothing. Its annotations give the argument types. It may
call other plain functions, those of `math` imported by name, and NumPy's scalar types.

The threads of a block share a loop by striding, and meet at a barrier:

    for i in range(lane(), n, lanes()):
        ...
    barrier()

On the CPU a block has one thread, so the functions below are also their own CPU definitions.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def lane() -> int:
    """Return this thread's index in its block."""
    return 0


def lanes() -> int:
    """Return the number of threads in a block."""
    return 1


def barrier() -> None:
    """Wait for all threads of the block, and see what they wrote."""


def block_sum(value: T) -> T:
    """Return the sum of `value` over the threads of the block. All of them must call it."""
    return value


class Compiled(Generic[P, R]):
    """A function that Numba compiles for the host. It runs outside the GIL and returns an int."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = cast(FunctionType, function)
        code = self.function.__code__
        self.names = code.co_varnames[: code.co_argcount]
        # Per argument: the dtype of an array, "const", int or float.
        self.kinds: list[Any] = [
            getattr(hint, "__metadata__", [hint])[0]
            for hint in map(function.__annotations__.get, self.names)
        ]
        self.arrays = [(i, k) for i, k in enumerate(self.kinds) if isinstance(k, np.dtype)]
        self.constants = [i for i, k in enumerate(self.kinds) if isinstance(k, str)]
        self._versions: dict[tuple[int, ...], Callable[..., Any]] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        self._check(args)
        return self._run_on_host(args)

    def _check(self, args: tuple[Any, ...]) -> None:
        for i, dtype in self.arrays:
            if args[i].dtype != dtype or not args[i].flags.c_contiguous:
                name = f"{self.function.__name__}({self.names[i]})"
                raise TypeError(f"{name} needs a contiguous {dtype} array, not {args[i].dtype}")

    def _run_on_host(self, args: tuple[Any, ...]) -> Any:
        constants = tuple([args[i] for i in self.constants])
        if constants not in self._versions:
            from kaldi_py.backend import cpu

            self._versions[constants] = cpu.load(self, constants)
        values = list(args)
        for i, _ in self.arrays:
            values[i] = values[i].ctypes.data
        return self._versions[constants](*values)


class Kernel(Compiled[P, None]):
    """A function that runs once per block, on the device that holds its arrays.

    Its first parameter is the block's index. The caller passes the number of blocks there.
    """

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        self._check(args)
        if isinstance(args[self.arrays[0][0]], np.ndarray):
            self._run_on_host(args)
        else:
            from kaldi_py.backend import cuda

            cuda.launch(self, args)


compiled = Compiled
kernel = Kernel


def globals_used(function: FunctionType) -> dict[str, Any]:
    """Return the module-level names that the function's body reads, with their values."""
    scope = function.__globals__
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def rebind(function: FunctionType, translate: Callable[[Any], Any]) -> FunctionType:
    """Return a copy of the function in which each global is replaced by its translation."""
    scope = {name: translate(value) for name, value in globals_used(function).items()}
    scope["__name__"] = function.__module__
    return FunctionType(function.__code__, scope, function.__name__)
