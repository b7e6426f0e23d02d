"""Two ranks on this host."""

import numpy as np
import pytest
from support import ROOT, needs_mpi, objective, relative_error, trained_weights

TRAIN = "nnet-train-discriminative-parallel"
RANKS = f"mpiexec -n 2 {TRAIN} --mpi"

pytestmark = needs_mpi


@pytest.fixture(autouse=True)
def shards(examples, write_examples):
    write_examples("degs.1", examples[:10])
    write_examples("degs.2", examples[10:])


def test_the_gradient_and_the_statistics_are_summed(ours, tmp_path):
    alone = ours(f"{TRAIN} --gradient 0.mdl ark:degs alone")
    shared = ours(f"{RANKS} --gradient 0.mdl ark:degs.JOB shared")
    assert relative_error(*(trained_weights(tmp_path / n) for n in ("shared", "alone"))) < 1e-5
    assert objective(shared) == objective(alone)
    assert shared.log.count("Used 60 examples") == shared.log.count("Used ") == 1


def test_one_round_gives_the_mean_of_the_models_weighted_by_frames(ours, tmp_path, examples):
    ours(f"for n in 1 2; do {TRAIN} 0.mdl ark:degs.$n $n.mdl; done")
    ours(f"{RANKS} --mpi-interval=1000000 0.mdl ark:degs.JOB mean.mdl")
    start, *parts, mean = (trained_weights(tmp_path / f"{n}.mdl") for n in (0, 1, 2, "mean"))
    frames = [sum(len(e.alignment) for _, e in part) for part in (examples[:10], examples[10:])]
    assert relative_error(mean - start, np.average(parts, 0, frames) - start) < 1e-3


def test_an_empty_shard_changes_nothing(ours, tmp_path):
    ours(f": >degs.1; {TRAIN} 0.mdl ark:degs.2 alone")
    ours(f"{RANKS} --mpi-interval=500 0.mdl ark:degs.JOB shared")
    assert np.array_equal(*(trained_weights(tmp_path / n) for n in ("shared", "alone")))


def test_uneven_shards_finish_and_learn(ours):
    ours(f"{RANKS} --mpi-interval=300 --num-threads=2 0.mdl ark:degs.JOB 1.mdl")
    before, after = (objective(ours(f"{TRAIN} {n}.mdl ark:degs")) for n in (0, 1))
    assert after > before + 0.01


@pytest.mark.parametrize("fault", ["exit 1", "kill -KILL $PPID"])
def test_a_failed_rank_fails_the_job_and_the_earlier_model_stays(ours, tmp_path, fault):
    (tmp_path / "1.mdl").write_text("earlier")
    table = f"'ark:cat degs.JOB; if [ JOB = 2 ]; then {fault}; fi |'"
    assert ours.run(f"{RANKS} --mpi-interval=300 0.mdl {table} 1.mdl", timeout=120).status
    assert (tmp_path / "1.mdl").read_text() == "earlier"


def test_ranks_that_would_share_their_data_are_refused(ours):
    result = ours.run(f"{RANKS} 0.mdl ark:degs 1.mdl")
    assert result.status and "Put JOB in ark:degs" in result.log


def test_the_model_is_in_place_before_any_rank_leaves(ours, tmp_path):
    (tmp_path / "late.py").write_text(
        "import os, sys\n"
        "from kaldi_py.cli.launch import run\n"
        "from kaldi_py.train.cluster import MpiCluster\n"
        "finish = MpiCluster.finish\n"
        "MpiCluster.finish = lambda self: (finish(self), os._exit(0))\n"
        "run(sys.argv[1], sys.argv[2:])\n"
    )
    ours(f"PYTHONPATH='{ROOT}' mpiexec -n 2 python late.py {TRAIN} --mpi 0.mdl ark:degs.JOB 1.mdl")
    assert (tmp_path / "1.mdl").exists()
