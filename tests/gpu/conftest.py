"""Runs each job on the CPU, in emulation and on a real GPU, at most once in a session."""

import functools
import importlib.util
import itertools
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

    def total(self, event):
        """Return how often the stand-in saw the event."""
        return sum(n for (seen, _), n in self._record[0].items() if seen == event)

    @property
    def launches(self):
        return list(self._record[1].values())


class Bench:
    """A folder with the inputs of all jobs."""

    def __init__(self, folder):
        self.folder, self.shell = folder, Shell(folder, ROOT / "bin")
        self.shell.env |= {"EMULATE": EMULATE, "TMPDIR": str(folder), "TESTS": str(ROOT / "tests")}
        self.shell('python "$TESTS/gpu/make_inputs.py"')
        self._outcomes, self._numbers = {}, itertools.count()

    def run(self, command, target):
        """Run a command on "cpu", "emulated" or "gpu"."""
        if (command, target) not in self._outcomes:
            out = f"result{next(self._numbers)}"
            prefix = f"$EMULATE --record {out}.record" if target == "emulated" else ""
            use = "no" if target == "cpu" else "yes"
            log = self.shell(f"OUT={out} USE=--use-gpu={use}; {prefix} {command}").log
            assert ("Using GPU" in log) == (target != "cpu"), log
            self._outcomes[command, target] = Outcome(log, self.folder / out)
        return self._outcomes[command, target]


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("gpu"))


@pytest.fixture(
    params=[
        pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulated", "gpu")
    ]
)
def target(request):
    return request.param


@pytest.fixture(scope="session")
def launches(bench):
    """The widest launches of each kernel in the emulated jobs."""
    runs = (bench.run(job.command, "emulated") for job in JOBS.values())
    return [launch for run in runs for launch in run.launches]
