"""The one command that checks and times a real GPU."""

import pytest

pytestmark = pytest.mark.emulated

BENCHMARK = '"$TESTS/../egs/benchmark/gpu.py"'


def test_it_makes_its_own_input_and_names_the_device(bench):
    """It fails unless the launch for each level gives what the single launch does."""
    report = bench.shell(f"$EMULATE {BENCHMARK} --tiny --no-checks").text
    assert "an emulation on the host" in report
    assert "frames a second" in report
    assert "one launch per level" in report


def test_without_a_gpu_it_reports_nothing(bench):
    result = bench.shell.run(f"CUDA_VISIBLE_DEVICES= python {BENCHMARK}")
    assert (result.status, result.text) == (1, "")
    assert "No GPU can be used" in result.log
