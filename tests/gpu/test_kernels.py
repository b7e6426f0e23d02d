"""The launches that the commands make, repeated on real threads under the sanitizers."""

import dataclasses

import numpy as np
import pytest

pytest.importorskip("cupy")

from gpu.emulation.kernels import all_kernels, source
from gpu.emulation.launches import RESIDENT_BLOCKS, replay

pytestmark = pytest.mark.emulated

BARRIER = "__syncthreads();"
# These spare the CPU a dense product, which a GPU simply does.
HOST_ONLY = {f"nnet_runtime_sparse_output_{name}" for name in ("distances", "logit_bounds")}


@pytest.fixture(scope="module")
def codes():
    return {name: source(kernel) for name, kernel in all_kernels().items()}


def test_the_jobs_launch_every_kernel(launches):
    """A new kernel needs a job in jobs.py. One that never runs on a GPU should be @compiled."""
    missed = all_kernels().keys() - {launch.name for launch in launches} - HOST_ONLY
    assert not missed, " ".join(sorted(missed))


def test_no_data_race_and_the_same_result_as_on_the_cpu(launches, codes):
    report, results = replay(launches, codes, "thread")
    assert not report, report
    kernels = all_kernels()
    for launch, actual in zip(launches, results, strict=True):
        kernel = kernels[launch.name]
        expected = [v if isinstance(v, np.ndarray) else v.item() for v in launch.values()]
        kernel(min(launch.blocks, RESIDENT_BLOCKS), *expected)
        for name, a, b in zip(kernel.names[1:], actual, expected, strict=True):
            if isinstance(b, np.ndarray):
                close = {"float32": 1e-4, "float64": 1e-6}.get(b.dtype.name, 0)
                largest = abs(b[np.isfinite(b)]).max(initial=0)
                np.testing.assert_allclose(a, b, 0, close * largest, True, f"{launch.name} {name}")


@pytest.mark.parametrize("last", [False, True], ids=["first blocks", "last blocks"])
def test_no_bad_address_or_overflow(launches, codes, last):
    report, _ = replay(launches, codes, "address,signed-integer-overflow", last)
    assert not report, report


def _widest(launches, name):
    return max((x for x in launches if x.name == name), key=lambda x: sum(map(len, x.buffers)))


@pytest.mark.parametrize(
    ("name", "barrier"),
    [
        ("lattice_sweeps_sweep", -1),
        ("nnet_components_norms_normalize", 0),
        ("nnet_components_norms_normalize", 1),
    ],
    ids=["between levels", "first of a block's sum", "second of a block's sum"],
)
def test_taking_out_a_barrier_is_caught(launches, codes, name, barrier):
    pieces = codes[name].split(BARRIER)
    cut = barrier % (len(pieces) - 1) + 1
    broken = BARRIER.join(pieces[:cut]) + BARRIER.join(pieces[cut:])
    report, _ = replay([_widest(launches, name)], {name: broken}, "thread")
    assert "ThreadSanitizer: data race" in report


def test_a_race_between_blocks_is_caught(launches, codes):
    name = "nnet_components_norms_normalize"
    broken = codes[name].replace("(blockIdx.x, ", "(blockIdx.x / 2, ")
    report, _ = replay([_widest(launches, name)], {name: broken}, "thread")
    assert "ThreadSanitizer: data race" in report


def test_a_block_too_many_is_caught(launches, codes):
    launch = _widest(launches, "nnet_components_norms_normalize")
    too_wide = dataclasses.replace(launch, blocks=launch.blocks + 1)
    report, _ = replay([too_wide], codes, "address,signed-integer-overflow", last=True)
    assert "AddressSanitizer: heap-buffer-overflow" in report
