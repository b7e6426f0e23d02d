"""The stand-in refuses what CuPy refuses, so that passing on it means something."""

import pytest

pytestmark = pytest.mark.emulated

REFUSED = [
    "x + host",
    "host + x",
    "host @ x",
    "np.asarray(x)",
    "np.arange(4)[x.astype(int)]",
    "host[...] = x",
    "x[...] = host",
    "x[1:] = x[:-1]",
    "cupy.concatenate([x, host])",
    "cupy.exp(host)",
    "cupy.add(x, x, where=x > 0)",
    "cupy.maximum.reduceat(x, x.astype(int))",
    "cupy.sum(x, initial=1)",
    "x.take(x.astype(int), mode='clip')",
    "x.ctypes",
    "cupy.einsum_path",
]
WAITING = ["float(x[0])", "bool(x.any())", "x[x > 0]", "cupy.flatnonzero(x)", "x.tolist()"]

SCRIPT = f"""
import cupy, numpy as np
from gpu.emulation.arrays import Machine

host = np.ones(4)
x = cupy.asarray(host)
for statement in {REFUSED}:
    try:
        exec(statement)
        print("accepted:", statement)
    except (TypeError, AttributeError, NotImplementedError, AssertionError):
        pass
for statement in {WAITING}:
    Machine.counts.clear()
    exec(statement)
    if not Machine.counts["waits", ""]:
        print("not counted:", statement)
print(type(x.sum()) is cupy.ndarray, np.isnan(cupy.empty(1).get()[0]))
"""


def test_strictness(bench):
    (bench.folder / "strictness.py").write_text(SCRIPT)
    assert bench.shell("$EMULATE strictness.py").text == "True True\n"
