"""How a minibatch is shared between threads."""

import numpy as np
import pytest

from kaldi_py.backend.device import CPU
from kaldi_py.io.tables import read_table
from kaldi_py.nnet.compiler.computation import Gather
from kaldi_py.nnet.model import read_model
from kaldi_py.train.nnet3.examples import NNET3_EXAMPLE, dense
from kaldi_py.train.nnet3.minibatch import DerivTimes, MinibatchMaker
from kaldi_py.train.nnet3.team import Team
from kaldi_py.train.tally import Tally


@pytest.fixture
def example(made):
    return next(read_table(f"ark:{made}/55.egs", NNET3_EXAMPLE))[1]


def shares(path, example):
    network = read_model(str(path)).network
    maker = MinibatchMaker(network.lower(), network.objectives, CPU, DerivTimes(), threads=2)
    (minibatch,) = maker.stream([("key", example)], Tally("egs", "model"))
    return minibatch.shares


def test_the_shares_make_up_the_minibatch_and_copy_no_wide_splice(made, example):
    first, second = shares(made / "wide.raw", example)
    inputs = np.concatenate([first.inputs["input"], second.inputs["input"]])
    targets = np.concatenate([dense(s.targets["output"].matrix) for s in (first, second)])
    assert (inputs == example["input"].matrix).all()
    assert (targets == dense(example["output"].matrix)).all()
    gathered = [c.target for c in first.computation.forward if isinstance(c, Gather)]
    assert max(first.computation.matrices[matrix].width for matrix in gathered) == 512


def test_unlike_sequences_and_small_networks_stay_whole(made, example):
    assert len(shares(made / "tdnnf.raw", example)) == 1
    example["output"].indexes[-1, 1] += 1
    assert len(shares(made / "wide.raw", example)) == 1


def test_members_pool_their_sums():
    def member(k, mean):
        return [mean(np.array([turn * (k + 1.0)]), 2 * k + 1)[0] for turn in range(50)]

    assert Team(3).in_step(member, 3) == [[turn * 6 / 9 for turn in range(50)]] * 3


def test_a_member_that_fails_leaves_no_other_waiting():
    def member(k, mean):
        if k == 1:
            raise MemoryError
        return mean(np.ones(1), 1)

    with pytest.raises(MemoryError):
        Team(3).in_step(member, 3)
