"""What tests of several areas share."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from kaldi_py.nnet.model import read_model

ROOT = Path(__file__).resolve().parents[1]
DIGITS = ROOT / "egs/digits/s5/data"

needs_mpi = pytest.mark.skipif(
    not (os.environ.get("CI") or (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py"))),
    reason="needs mpiexec and mpi4py",
)


@dataclass(frozen=True)
class Result:
    status: int
    stdout: bytes
    log: str

    @property
    def text(self):
        return self.stdout.decode()

    def lines(self, level):
        """Return the log lines of one level: LOG, WARNING or ERROR."""
        return [line for line in self.log.splitlines() if line.startswith(f"{level} (")]


class Shell:
    """Runs bash in a folder, with the given folders first on PATH and the embedded set in $D."""

    def __init__(self, folder, *programs):
        self.folder = folder
        path = [*programs, Path(sys.executable).parent, os.environ["PATH"]]
        self.env = os.environ | {
            "PATH": os.pathsep.join(map(str, path)),
            "D": str(DIGITS),
            "OPENBLAS_NUM_THREADS": "1",
        }

    def run(self, script, stdin=b"", timeout=600):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            timeout=timeout,
        )
        return Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    def __call__(self, script, **options):
        """Run a script that must succeed."""
        result = self.run(script, **options)
        assert result.status == 0, f"{script}\nexited with {result.status}:\n{result.log[-3000:]}"
        return result

    def error(self, script, **options):
        """Run a script that must fail with one ERROR line and no traceback; return that line."""
        result = self.run(script, **options)
        assert result.status in (1, 255), f"exit status {result.status}:\n{result.log[-3000:]}"
        assert "Traceback" not in result.log, result.log[-3000:]
        assert len(result.lines("ERROR")) == 1, result.log[-3000:]
        return result.lines("ERROR")[0]


def relative_error(actual, expected):
    """Return the norm of the difference over the norm of the expected values."""
    return np.linalg.norm(np.subtract(actual, expected, dtype=float)) / np.linalg.norm(expected)


def trained_weights(path):
    """Return all the parameters of a model file that training changes, as one vector."""
    parameters = read_model(str(path)).network.lower().parameters()
    return np.concatenate([p.stored.ravel() for p in parameters if p.learning]).astype(float)


def objective(result):
    """Return the objective that a trainer of discriminative examples logged."""
    return float(re.search(r"objective function is .*?(\S+) per frame", result.log)[1])
