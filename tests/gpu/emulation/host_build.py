"""Compiles CUDA C for the host with g++."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

import numpy as np

_HERE = Path(__file__).parent
_C_TYPES = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
    "long long": np.int64,
    "unsigned char": np.uint8,
}


def parameters(code, name):
    """Return the C type of each of the entry point's parameters."""
    declared = re.search(rf"__global__ void {name}\((.*?)\)", code)[1]
    return [parameter.rsplit(" ", 1)[0] for parameter in declared.split(", ")]


def dtype_of(c_type):
    return np.dtype(_C_TYPES[c_type.rstrip("*")])


def _call(code, name):
    values = (f"*({kind}*)values[{i}]" for i, kind in enumerate(parameters(code, name)))
    return f"{name}({', '.join(values)});"


def _with_shared_memory(code):
    shared = r"static \1 \2_copies[MAX_RESIDENT]\3; auto &\2 = \2_copies[resident];"
    return re.sub(r"__shared__ (\w+) (\w+)(\[\d+\]);", shared, code)


def _build(text, *options):
    """Return the compiled file, which is kept between runs."""
    headers = "".join(path.read_text() for path in sorted(_HERE.glob("*.h")))
    digest = hashlib.sha256(repr((text, options, headers)).encode()).hexdigest()[:24]
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(home, "kaldi_py", "emulation", digest)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-fno-strict-aliasing", *options, f"-I{_HERE}", "-o", draft]
        done = subprocess.run([*command, "-xc++", "-"], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]
        draft.rename(path)
    return path


@functools.cache
def fiber_launcher(code, name):
    """Return a function of (blocks, threads, addresses of the arguments); see fibers.h."""
    text = (
        f'#include "fibers.h"\n{_with_shared_memory(code)}'
        f"static void call(void **values) {{ {_call(code, name)} }}\n"
    )
    # _longjmp's fortified form refuses to change stacks. PyDLL keeps other Python threads out.
    library = ctypes.PyDLL(_build(text, "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE"))
    library.launch.restype = ctypes.c_bool
    return library.launch


def replay_program(codes, sanitizer):
    """Return the program of threads.h, for a dict from entry names to CUDA C."""
    text, cases = '#include "threads.h"\n', ""
    for i, (name, code) in enumerate(codes.items()):
        text += f"namespace k{i} {{\n{_with_shared_memory(code)}}}\n"
        cases += f"case {i}: k{i}::{_call(code, name)} break;\n"
    text += f"static void call(int kernel, void **values) {{ switch (kernel) {{\n{cases}}} }}\n"
    return _build(text, "-O0", "-pthread", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all")
