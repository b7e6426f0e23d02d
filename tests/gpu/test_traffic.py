"""What crosses between the host and the device, and what batching changes."""

import kaldiio
import numpy as np
import pytest
from gpu.jobs import JOBS

EVENTS = "launches", "operations", "uploads", "downloads", "waits"
LATTICE_JOBS = ["lattice posteriors", "lattice sMBR, re-aligned"]


def _with(name, old, new):
    assert old in JOBS[name].command
    return JOBS[name].command.replace(old, new)


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["nnet2 sMBR", "nnet2 boosted MMI"])
def test_examples_ten_times_as_long_take_no_more_launches_or_transfers(bench, name):
    short, long = (bench.run(_with(name, "few", size), "emulated") for size in ("short", "long"))
    assert long.total("bytes up") > short.total("bytes up")
    assert long.total("launches") == short.total("launches") > 0
    # With fewer rows than its rank, natural gradient takes a few more steps to make its axes.
    for event in EVENTS:
        assert long.total(event, "natural_gradient") == short.total(event, "natural_gradient")
        assert long.total(event) <= short.total(event)


@pytest.mark.emulated
def test_what_one_more_example_costs(bench):
    """Four steps make one period of natural gradient, which refreshes 6 estimates here."""
    fewer, more = (bench.run(_with("nnet2 sMBR", "few", n), "emulated") for n in ("12", "16"))

    def each(event, outside="?"):
        return (more.total(event, outside) - fewer.total(event, outside)) / 4

    assert each("uploads", "natural_gradient") == each("downloads", "natural_gradient") == 1
    assert each("bytes down", "natural_gradient") <= 64
    assert each("uploads") == each("downloads") == 1 + 6 / 4
    assert each("waits") == 0
    assert each("launches of lattice_sweeps_sweep") == 1
    assert each("launches") + each("operations") <= 125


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
