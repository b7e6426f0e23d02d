"""Runs each job on the CPU, in emulation and on a real GPU, at most once in a session."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import pickle
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from gpu.jobs import JOBS
from support import ROOT, Shell

EMULATE = shlex.join([sys.executable, str(Path(__file__).with_name("emulate.py"))])


def pytest_runtest_setup(item):
    if not importlib.util.find_spec("cupy"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The dev extra installs CuPy.")
    if item.get_closest_marker("gpu"):
        import cupy

        if not cupy.is_available():
            pytest.skip("There is no GPU.")


@dataclass(frozen=True)
class Outcome:
    log: str
    output: Path

    @functools.cached_property
    def _record(self):
        return pickle.loads(self.output.with_suffix(".record").read_bytes())

    def total(self, event, outside="?"):
        """Return how often the stand-in saw the event, leaving out one file's."""
        counts = self._record[0].items()
        return sum(n for (seen, at), n in counts if seen == event and not at.startswith(outside))

    @property
    def peak_memory(self):
        return self._record[2]

    @property
    def launches(self):
        return list(self._record[1].values())


class Bench:
    """A folder with the inputs and the results of all jobs. Parallel test processes share it."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.shell = folder, Shell(folder, ROOT / "bin")
        self.shell.env |= {"EMULATE": EMULATE, "TMPDIR": str(folder), "TESTS": str(ROOT / "tests")}
        self._once("inputs", 'python "$TESTS/gpu/make_inputs.py"')

    def run(self, command, target, prefix=""):
        """Run a command on "cpu", "emulated" or "gpu", with the prefix just before its name."""
        out = "result-" + hashlib.sha256(f"{command} {target} {prefix}".encode()).hexdigest()[:12]
        if target == "emulated":
            prefix = f"$EMULATE --record {out}.record {prefix}"
        use = "no" if target == "cpu" else "wait"
        log = self._once(out, f"OUT={out} USE=--use-gpu={use}; {prefix} {command}")
        assert ("Using GPU" in log) == (target != "cpu"), log
        return Outcome(log, self.folder / out)

    def _once(self, name, script):
        """Return the script's log."""
        path = self.folder / f"{name}.log"
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                path.write_text(self.shell(script).log)
        return path.read_text()


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return Bench((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "gpu")


@pytest.fixture(
    params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulated", "gpu")]
)
def target(request):
    return request.param


@pytest.fixture(scope="session")
def launches(bench):
    """The widest launches of each kernel in the emulated jobs."""
    runs = (bench.run(job.command, "emulated") for job in JOBS.values())
    return [launch for run in runs for launch in run.launches]
