#!/usr/bin/env python3
"""Checks and times the GPU path on this machine's GPU. It needs no data and no Kaldi.

It runs the parity tests, again under compute-sanitizer if that is on PATH, then times sMBR training
and the lattice sweeps. The exit status is 1 if a check fails, whatever the speed.
"""

# ruff: noqa: E402
import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path[:1] = str(ROOT), str(HERE)

import gpu_inputs
import numpy as np

from kaldi_py.backend.arrays import F64, I32, Array, to_host
from kaldi_py.backend.device import Device, require_gpu
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.cli import launch, logs
from kaldi_py.errors import KaldiError
from kaldi_py.io.tables import TableWriter
from kaldi_py.lattice.schedule import Schedule, schedule
from kaldi_py.lattice.sweeps import _combine, forward_backward
from kaldi_py.train.sequence.examples import DISCRIMINATIVE_EXAMPLE

# Examples, frames in each, hidden units, pdfs, lattices in a batch.
FULL, TINY = (500, 880, 400, 3000, 64), (2, 60, 20, 100, 2)


def run(name: str, *args: object) -> None:
    if launch.run(name, ["--print-args=false", *map(str, args)]):
        sys.exit(f"{name} failed.")


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The first run, which may compile kernels, is not counted."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def prepare_training(folder: Path, count: int, frames: int, hidden: int, pdfs: int) -> list[str]:
    """Write a model and examples, and return the command that trains."""
    folder.mkdir()
    gpu_inputs.write_transition_model(folder / "trans.mdl", pdfs)
    (folder / "config").write_text(gpu_inputs.pnorm_config(hidden, pdfs))
    (folder / "counts").write_text(f"[{' 1' * pdfs} ]\n")
    run("nnet-init", "--srand=1", folder / "config", folder / "raw")
    run("nnet-am-init", folder / "trans.mdl", folder / "raw", folder / "flat.mdl")
    run("nnet-adjust-priors", folder / "flat.mdl", folder / "counts", folder / "0.mdl")
    with TableWriter(f"ark:{folder}/degs", DISCRIMINATIVE_EXAMPLE) as writer:
        for i, example in enumerate(gpu_inputs.examples(count, frames, pdfs)):
            writer[str(i)] = example
    files = f"{folder}/0.mdl", f"ark:{folder}/degs", f"{folder}/1.mdl"
    return ["nnet-train-discriminative-simple", "--use-gpu=yes", "--criterion=smbr", *files]


@kernel
def _one_level(
    block: int,
    first: int,
    stop: int,
    start: I32,
    arcs: I32,
    backward: int,
    neighbour: I32,
    weight: F64,
    accuracy: F64,
    score: F64,
    expected: F64,
) -> None:
    for s in range(first + lane(), stop, lanes()):
        _combine(s, start, arcs, backward > 0, neighbour, weight, accuracy, 1, score, expected)


def time_sweeps(device: Device, count: int, frames: int, pdfs: int) -> tuple[float, float]:
    """Return the seconds of our sweep, and of one launch for each level of each lattice."""
    host = Schedule.pack([schedule(e.lattice) for e in gpu_inputs.examples(count, frames, pdfs)])
    batch, weight, accuracy = device.upload((host, -host.graph_cost, host.length / 2))
    levels, first_level = host.level_start.tolist(), host.first_level.tolist()
    ends = device.upload(host.level_start[host.first_level[1:] - 1])

    def ours() -> Array:
        return to_host(forward_backward(batch, weight, accuracy).accuracy)

    def by_level() -> Array:
        alpha, beta, before, after = device.xp.zeros((4, levels[-1]))
        forward = batch.in_start, batch.out_arcs, 0, batch.source, weight, accuracy, alpha, before
        backward = batch.out_start, batch.out_arcs, 1, batch.target, weight, accuracy, beta, after
        for b in range(count):
            for level in range(first_level[b] + 1, first_level[b + 1]):
                _one_level(1, levels[level], levels[level + 1], *forward)
            for level in reversed(range(first_level[b], first_level[b + 1] - 1)):
                _one_level(1, levels[level], levels[level + 1], *backward)
        return to_host(before[ends])

    np.testing.assert_allclose(ours(), by_level(), rtol=1e-9)
    return best_seconds(ours, 3), best_seconds(by_level, 3)


def check() -> dict[str, str]:
    def verdict(*tests: str) -> str:
        # From a cold cache, most of the time goes into compiling, which processes do side by side.
        options = ["-q", "-m", "gpu", "-n", "auto", "--maxprocesses", "8", "tests/gpu", *tests]
        failed = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=ROOT).returncode
        return "FAILED" if failed else "pass"

    results = {"parity tests": verdict("-k", "not compute_sanitizer")}
    found = shutil.which("compute-sanitizer")
    sanitized = verdict("-k", "compute_sanitizer") if found else "not run: it is not on PATH"
    return results | {"compute-sanitizer": sanitized}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-checks", action="store_true", help="only time")
    parser.add_argument("--tiny", action="store_true", help="use inputs too small to mean anything")
    options = parser.parse_args()
    count, frames, hidden, pdfs, lattices = TINY if options.tiny else FULL
    logs.configure("gpu.py", verbosity=0)
    # In a process of its own: the checks could not share a GPU in exclusive mode with this one.
    probe = [sys.executable, ROOT / "bin/kaldi-py", "cuda-gpu-available"]
    if not options.no_checks and subprocess.run(probe).returncode:
        sys.exit(1)
    with tempfile.TemporaryDirectory() as name:
        results = {} if options.no_checks else check()
        try:
            device = require_gpu()
        except KaldiError as error:
            sys.exit(f"No GPU can be used: {error}")
        train = prepare_training(Path(name, "timed"), count, frames, hidden, pdfs)
        rate = count * frames / best_seconds(lambda: run(*train), 2)
    ours, by_level = time_sweeps(device, lattices, frames, pdfs)
    runtime = device.xp.cuda.runtime
    results = {
        "device": runtime.getDeviceProperties(runtime.getDevice())["name"].decode(),
        **results,
        "sMBR, p-norm net": f"{rate:,.0f} frames a second (goal on an H100: 200,000)",
        f"sweeps of {lattices} lattices": f"{ours * 1e3:.2f} ms",
        "one launch per level": f"{by_level * 1e3:.2f} ms, or {by_level / ours:.1f}x (goal: 10x)",
    }
    for title, result in results.items():
        print(f"{title:30}{result}")
    if "FAILED" in results.values():
        sys.exit(1)


if __name__ == "__main__":
    main()
