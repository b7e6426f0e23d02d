"""Finds the package's kernels, and compiles their CUDA C with NVRTC."""

import functools
import importlib
import re

from cupy_backends.cuda.libs import nvrtc
from support import ROOT

from kaldi_py.backend import cuda_source
from kaldi_py.backend.kernel import Kernel

# What CuPy adds for a RawKernel, apart from the folders of headers.
_OPTIONS = ["--std=c++17", "-ftz=true"]

source = functools.cache(cuda_source.source)


def kernel_files():
    """Return the package's files that define kernels."""
    files = sorted((ROOT / "kaldi_py").rglob("*.py"))
    return [f for f in files if re.search(r"@kernel\b|\bkernel\(", f.read_text())]


@functools.cache
def kernels_in(file):
    """Map the entry name of each kernel that the file defines to the kernel."""
    name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
    values = vars(importlib.import_module(name)).values()
    found = [k for k in values if isinstance(k, Kernel) and k.function.__module__ == name]
    return {cuda_source.entry_name(kernel): kernel for kernel in found}


def all_kernels():
    return {name: k for file in kernel_files() for name, k in kernels_in(file).items()}


def compile_with_nvrtc(code, architecture):
    """Return the GPU's machine code."""
    program = nvrtc.createProgram(code, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*_OPTIONS, f"-arch={architecture}"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)
