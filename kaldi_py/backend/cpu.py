"""Compiles a function with Numba once, and afterwards loads its machine code from a cache.

Importing Numba and waking its own cache takes a third of a second, in every process of a
pipeline. Loading an object file through llvmlite takes a tenth of that.
"""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from kaldi_py.backend.kernel import Compiled, Kernel, globals_used, rebind

log = logging.getLogger(__name__)

# Sums may be reordered so that they vectorise; infinities and NaNs keep their meaning.
_NUMBA_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_DIGEST_BYTES = hashlib.sha256().digest_size
_OWN_SOURCE = Path(__file__).read_bytes()
_lock = threading.Lock()


def load(function: Compiled, constants: tuple[int, ...]) -> Callable[..., int]:
    """Return a C function that takes the same arguments, with addresses in place of arrays."""
    symbol = f"{function.function.__name__}_{_fingerprint(function, constants)}"
    with _lock:
        engine = _engine()
        if not engine.get_function_address(symbol):
            code = _cached(symbol, lambda: _compile(function, constants, symbol))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        address = engine.get_function_address(symbol)
    types = _argument_types(function, lambda _: ctypes.c_void_p, ctypes.c_int64, ctypes.c_double)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *types)(address)


def _argument_types(
    function: Compiled, pointer: Callable[[np.dtype], Any], integer: Any, real: Any
) -> list[Any]:
    return [
        pointer(kind) if isinstance(kind, np.dtype) else real if kind is float else integer
        for kind in function.kinds
    ]


@functools.cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine() -> llvm.TargetMachine:
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=3, jit=True)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def _fingerprint(function: Compiled, constants: tuple[int, ...]) -> str:
    """Hash all that the machine code depends on, so that a cluster can share one cache.

    That is the code as it was imported: an upgrade may have replaced its files since.
    """
    facts: list[Any] = [sys.version_info[:2], llvmlite.__version__, _processor()]
    facts += [function.kinds, list(map(int, constants))]
    pending: list[Any] = [function.function]
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionType):
            facts.append(value.__defaults__)
            pending += [value.__code__, *globals_used(value).values()]
        elif isinstance(value, CodeType):
            facts += [value.co_code, value.co_names]
            pending += value.co_consts
        elif isinstance(value, int | float | str | tuple | np.generic):
            facts.append(value)
        elif isinstance(value, np.ndarray):
            facts.append(value.tobytes())
        else:
            facts.append(getattr(value, "__name__", type(value).__name__))
    return hashlib.sha256(_OWN_SOURCE + repr(facts).encode()).hexdigest()[:20]


def _cached(symbol: str, build: Callable[[], bytes]) -> bytes:
    """Return the cached code or build it. A lock lets one of many cold jobs do the building."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(home, "kaldi_py", symbol)
    if code := _read_entry(path):
        return code
    # With a read-only or full cache the command still works; it compiles on every run.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as entry:
            fcntl.flock(entry, fcntl.LOCK_EX)
            if not (code := _read_entry(path)):
                _announce(path.parent)
                code = build()
                entry.truncate(0)
                entry.write(hashlib.sha256(code).digest() + code)
    if not code:
        log.debug("Cannot write %s, so this kernel is compiled on every run.", path)
    return code or build()


def _read_entry(path: Path) -> bytes:
    """Return the entry's code, or nothing if it is missing, damaged or still being written."""
    with contextlib.suppress(OSError):
        data = path.read_bytes()
        if hashlib.sha256(data[_DIGEST_BYTES:]).digest() == data[:_DIGEST_BYTES]:
            return data[_DIGEST_BYTES:]
    return b""


@functools.cache
def _announce(folder: Path) -> None:
    log.info("Compiling kernels for first use; they are kept in %s", folder)


@functools.cache
def _jit(function: FunctionType) -> Any:
    import numba

    body = rebind(function, lambda v: _jit(v) if isinstance(v, FunctionType) else v)
    return numba.njit(body, forceinline=True, no_cpython_wrapper=True, **_NUMBA_OPTIONS)


def _compile(function: Compiled, constants: tuple[int, ...], symbol: str) -> bytes:
    import numba

    # The entry point fixes the constants and, for a kernel, loops over the blocks.
    arguments = [f"a{i}" for i in range(len(function.kinds))]
    passed = arguments.copy()
    for i, value in zip(function.constants, constants, strict=True):
        passed[i] = str(int(value))
    if isinstance(function, Kernel):
        body = f"for block in range(a0): body(block, {', '.join(passed[1:])})\n return 0"
    else:
        body = f"return body({', '.join(passed)})"
    scope = {"body": _jit(function.function), "__name__": __name__}
    exec(f"def entry({', '.join(arguments)}):\n {body}", scope)

    types = _argument_types(
        function, lambda t: numba.types.CPointer(numba.from_dtype(t)), numba.int64, numba.float64
    )
    entry = numba.cfunc(numba.int64(*types), **_NUMBA_OPTIONS)(scope["entry"])
    module = llvm.parse_assembly(entry.inspect_llvm())
    for routine in module.functions:
        if routine.name == entry.native_name:
            routine.name = symbol
        elif not routine.is_declaration:
            routine.linkage = "internal"
    machine = _machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    if needed := [f.name for f in module.functions if f.name.startswith(("Py", "NRT", "numba"))]:
        raise TypeError(f"{symbol} can raise or allocate, which needs {needed[0]} at run time")
    return machine.emit_object(module)
