"""Every command gives on a GPU what it gives on the CPU, which other tests compare with Kaldi."""

import re
import shutil

import numpy as np
import pytest
from gpu.jobs import JOBS

from kaldi_py.cli.launch import command_modules, load_command

_NUMBER = r"(?<![\w.])[-+]?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|inf)(?!\.?\w)"


def _runs_of_numbers(text):
    """Return the words of a text, and the numbers between them."""
    parts = re.split(rf"({_NUMBER}(?:\s+{_NUMBER})*)", text)
    return parts[::2], [np.array(part.split(), float) for part in parts[1::2]]


def _figures(log):
    """Return the numbers in the log lines that report an objective."""
    lines = re.findall(r"(?im)^LOG \(\S+\) (.*(?:objective|loss|accuracy|likelihood).*)$", log)
    return [float(n) for line in lines if "fps" not in line for n in re.findall(_NUMBER, line)]


@pytest.mark.emulated
def test_every_command_that_can_use_a_gpu_has_a_job():
    options = {name: load_command(module).params for name, module in command_modules().items()}
    wanted = {name for name in options if any("--use-gpu" in o.opts for o in options[name])}
    assert wanted == {job.command.split()[0] for job in JOBS.values()}


@pytest.mark.parametrize("name", JOBS)
def test_same_result_as_on_the_cpu(bench, target, name):
    job = JOBS[name]
    expected, actual = bench.run(job.command, "cpu"), bench.run(job.command, target)
    assert _figures(actual.log) == pytest.approx(_figures(expected.log), job.tolerance / 5, 1e-5)
    if "$OUT" not in job.command:
        assert _figures(expected.log)
        return
    words, wanted = _runs_of_numbers(expected.output.read_text())
    got_words, got = _runs_of_numbers(actual.output.read_text())
    assert got_words == words
    # A trained model is judged by its change, which is far smaller than its weights.
    starts = wanted
    if job.start:
        starts = _runs_of_numbers((bench.folder / job.start).read_text())[1]
    changed = False
    for word, a, b, start in zip(words, got, wanted, starts, strict=False):
        change = np.linalg.norm(b - start) if len(start) == len(b) else np.linalg.norm(b)
        changed |= change > 0 and len(b) > 100
        allowed = job.tolerance * change + (2e-6 if job.start else 5e-5) * np.linalg.norm(b)
        assert np.linalg.norm(a - b) <= allowed, f"after {word}"
    assert wanted
    assert changed == bool(job.start)


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("name", JOBS)
def test_compute_sanitizer_is_clean(bench, name, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not on PATH.")
    # Trying a GPU that is taken is an error of CUDA's interface, but none of ours.
    options = f"--tool {tool} --target-processes all --report-api-errors no --error-exitcode 1"
    bench.run(JOBS[name].command, "gpu", f"compute-sanitizer {options} --log-file /dev/stderr")
