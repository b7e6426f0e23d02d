"""What crosses between the host and the device, and what batching changes."""

import kaldiio
import numpy as np
import pytest
from gpu.jobs import JOBS

EVENTS = "launches", "operations", "uploads", "downloads", "waits"
LATTICE_JOBS = ["lattice posteriors", "lattice sMBR, re-aligned"]
# The trainer ends by scoring a sample of its examples, which must not grow with their number here.
FIXED_SAMPLE = """
import sys
from kaldi_py.cli import launch
from kaldi_py.train.sequence import health

health.SAMPLE_FRAMES = 1
assert launch.run(sys.argv[1], sys.argv[2:]) == 0
"""


def _work(run):
    """Count our kernels, and the array operations, for which CuPy launches its own."""
    return run.total("launches") + run.total("operations")


def _with(name, old, new):
    assert old in JOBS[name].command
    return JOBS[name].command.replace(old, new)


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["nnet2 sMBR", "nnet2 boosted MMI", "nnet2 gradient"])
def test_examples_five_times_as_long_take_no_more_launches_or_transfers(bench, name):
    short, long = (bench.run(_with(name, "few", size), "emulated") for size in ("few", "long"))
    assert long.total("bytes up") > 1.2 * short.total("bytes up")
    assert 0 < _work(long) <= _work(short)
    assert long.total("downloads") == short.total("downloads")
    assert long.total("waits") == short.total("waits")
    # After training, scoring one of the 3 examples again may upload an index of its rows.
    assert long.total("uploads") <= short.total("uploads") + 3 * bool(JOBS[name].start)


@pytest.mark.emulated
def test_what_one_more_example_costs(bench):
    """Four steps make one period of natural gradient, which refreshes 6 estimates here."""
    (bench.folder / "fixed_sample.py").write_text(FIXED_SAMPLE)
    commands = (_with("nnet2 sMBR", "few", count) for count in ("12", "16"))
    fewer, more = (bench.run(command, "emulated", "fixed_sample.py") for command in commands)

    def each(event, outside="?"):
        return (more.total(event, outside) - fewer.total(event, outside)) / 4

    assert each("uploads", "natural_gradient") == each("downloads", "natural_gradient") == 1
    assert each("bytes down", "natural_gradient") <= 64
    assert each("uploads") == each("downloads") == 1 + 6 / 4
    assert each("waits") == 0
    assert each("launches of lattice_sweeps_sweep") == 1
    assert (_work(more) - _work(fewer)) / 4 <= 140


@pytest.mark.emulated
@pytest.mark.parametrize("name", LATTICE_JOBS)
def test_a_batch_of_lattices_costs_as_many_launches_as_one_of_any_size(bench, name):
    tables = "ark:lats", "ark:last.lats", "ark:largest.lats"
    runs = [bench.run(_with(name, "ark:lats", table), "emulated") for table in tables]
    assert len({tuple(map(run.total, EVENTS)) for run in runs}) == 1
    assert runs[0].total("launches of lattice_sweeps_sweep") == 1


@pytest.mark.parametrize("name", LATTICE_JOBS)
def test_a_lattice_gives_the_same_alone_and_in_a_batch(bench, target, name):
    batch = bench.run(JOBS[name].command, target).output.read_text().splitlines()
    alone = bench.run(_with(name, "ark:lats", "ark:last.lats"), target).output.read_text()
    assert len(batch) == 3
    assert alone.splitlines() == batch[-1:]


@pytest.mark.emulated
def test_a_batch_that_does_not_fit_is_split(bench):
    command = _with("nnet1 forward", "$USE", "$USE --verbose=2")
    whole = bench.run(command, "emulated")
    split = bench.run(command, "emulated", f"--memory {whole.peak_memory - 1}")
    assert "splitting it" in split.log
    assert "splitting it" not in whole.log
    matrices = (kaldiio.load_ark(str(run.output)) for run in (split, whole))
    for (key, actual), (wanted_key, wanted) in zip(*matrices, strict=True):
        assert key == wanted_key
        np.testing.assert_allclose(actual, wanted, atol=1e-4)
