"""nnet3-train --mpi, with two ranks on this host."""

import re

import numpy as np
import pytest
from support import needs_mpi, relative_error, trained_weights

from kaldi_py.nnet.model import read_model

TRAIN = "nnet3-train --use-gpu=no --batchnorm-stats-scale=1"
RANKS = f"mpiexec -n 2 {TRAIN} --mpi"

pytestmark = needs_mpi


@pytest.fixture(autouse=True)
def shards(kaldi, made):
    """Three minibatches for the first rank, and nine for the second."""
    kaldi(f"""cp {made}/tdnnf.raw 0.raw; nnet3-copy-egs ark:{made}/16.egs ark,scp:all,all.scp
        sed -n 1,3p all.scp > egs.1; sed -n 4,12p all.scp > egs.2""")


def totals(result):
    (found,) = re.findall(r"Overall average .* is (\S+) over (\S+) frames", result.log)
    return np.array(found, float)


def test_one_round_gives_the_weighted_mean_and_summed_statistics(ours, tmp_path):
    alone = np.array([totals(ours(f"{TRAIN} 0.raw scp:egs.{n} {n}.raw")) for n in (1, 2)])
    together = totals(ours(f"{RANKS} 0.raw scp:egs.JOB mean.raw"))
    assert together == pytest.approx(np.average(alone[:, 0], None, alone[:, 1], True), rel=1e-4)
    start, *parts, mean = (trained_weights(tmp_path / f"{n}.raw") for n in (0, 1, 2, "mean"))
    assert relative_error(mean - start, np.average(parts, 0, [3, 9]) - start) < 1e-3
    *parts, summed = (
        read_model(f"{tmp_path}/{n}.raw").network.statistics()["a.norm"] for n in (1, 2, "mean")
    )
    for key, value in summed.items():
        assert value == pytest.approx(parts[0][key] + parts[1][key], rel=1e-3, abs=1e-2)


def test_uneven_shards_finish_and_learn(ours):
    first = totals(ours(f"{RANKS} --mpi-interval=200 0.raw scp:egs.JOB 1.raw"))
    second = totals(ours(f"{RANKS} --mpi-interval=200 1.raw scp:egs.JOB 2.raw"))
    assert second[0] > first[0] + 0.1 and second[1] == first[1]


@pytest.mark.parametrize("empty", [1, 2])
def test_an_empty_shard_changes_nothing(ours, tmp_path, empty):
    ours(f": > egs.{empty}; {TRAIN} 0.raw scp:egs.{3 - empty} alone.raw")
    ours(f"{RANKS} --mpi-interval=200 0.raw scp:egs.JOB 1.raw")
    assert (trained_weights(tmp_path / "1.raw") == trained_weights(tmp_path / "alone.raw")).all()


def test_a_failed_rank_fails_the_job_and_the_earlier_model_stays(ours, tmp_path):
    result = ours.run(f"""echo earlier > 1.raw; cp all egs.1; head -c 100000 all > egs.2
        {RANKS} --mpi-interval=200 0.raw ark:egs.JOB 1.raw""")
    assert result.status and "Traceback" not in result.log
    assert (tmp_path / "1.raw").read_text() == "earlier\n"
