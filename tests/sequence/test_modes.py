"""Training, summing the gradient, evaluating, and the check on the learning rate."""

import numpy as np
import pytest
from support import objective, relative_error, trained_weights

from kaldi_py.nnet.model import read_model

TRAIN = "nnet-train-discriminative-parallel"
ALL_EXAMPLES = '"ark:gunzip -c $D/train/degs.ark.gz |"'


def test_one_worker_gives_the_same_bytes_on_every_run(ours, tmp_path):
    ours(f"nnet-train-discriminative-simple 0.mdl ark:degs a; {TRAIN} - ark:degs - <0.mdl >b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert (tmp_path / "a").read_bytes() != (tmp_path / "0.mdl").read_bytes()


def test_without_an_output_it_evaluates(ours):
    frozen = ours(f"{TRAIN} --learning-rate=0 0.mdl ark:degs 1.mdl")
    assert objective(ours(f"{TRAIN} --num-threads=3 0.mdl ark:degs")) == objective(frozen)


def test_the_gradient_does_not_depend_on_the_number_of_workers(ours, tmp_path):
    ours(f"for n in 1 3; do {TRAIN} --gradient --num-threads=$n 0.mdl ark:degs $n.grad; done")
    assert relative_error(*(trained_weights(tmp_path / f"{n}.grad") for n in (1, 3))) < 1e-5


@pytest.mark.parametrize("criterion", ["mmi --boost=0.2", "mpfe", "smbr"])
def test_the_gradient_matches_finite_differences(ours, tmp_path, examples, criterion):
    command = f"{TRAIN} --silence-phones=1 --criterion={criterion}"
    ours(f"{command} --gradient 0.mdl ark:degs grad")
    slopes = read_model(str(tmp_path / "grad")).network.lower().parameters()
    norm, step, ends = np.linalg.norm(trained_weights(tmp_path / "grad")), 0.02, []
    for sign in (1, -1):
        model = read_model(str(tmp_path / "0.mdl"))
        for parameter, slope in zip(model.network.lower().parameters(), slopes, strict=True):
            if parameter.learning:
                parameter.stored += sign * step / norm * slope.stored
        model.write(str(tmp_path / "moved.mdl"), binary=True)
        ends.append(objective(ours(f"{command} moved.mdl ark:degs")))
    frames = sum(len(example.alignment) for _, example in examples)
    # As in Kaldi, the gradient leaves out the acoustic scale.
    assert (ends[0] - ends[1]) * frames / (2 * step) == pytest.approx(0.1 * norm, rel=0.02)


@pytest.mark.parametrize(("rate", "warns"), [(0.0002, False), (0.002, True)])
def test_a_harmful_learning_rate_is_named(ours, rate, warns):
    options = f"--silence-phones=1 --one-silence-class --learning-rate={rate}"
    result = ours(f"{TRAIN} {options} 0.mdl {ALL_EXAMPLES} 1.mdl")
    assert "with the starting weights" in result.log
    assert [f"learning rate, {rate}" in line for line in result.lines("WARNING")] == [True] * warns
