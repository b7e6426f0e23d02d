"""The random parts of training, and what happens with bad input."""

import re

import numpy as np
import pytest
from support import relative_error

from kaldi_py.nnet.model import read_model
from kaldi_py.nnet.parameters import Learning, Parameter
from kaldi_py.train.rules.orthonormal import constrain_some, move_towards_orthonormal


def singular_values(matrix):
    return np.linalg.svd(matrix, compute_uv=False)


@pytest.mark.parametrize("shape", [(6, 40), (40, 6)])
@pytest.mark.parametrize("scale", [-1, 1, 2])
def test_orthonormal_constraint_converges_to_the_nearest_such_matrix(shape, scale):
    weights = np.random.default_rng(0).normal(0, 0.15, shape).astype(np.float32)
    u, _, v = np.linalg.svd(weights, full_matrices=False)
    for _ in range(30):
        move_towards_orthonormal(weights, scale)
    size = scale if scale > 0 else singular_values(weights)[0]
    assert relative_error(weights, size * u @ v) < 1e-5


def test_orthonormal_constraint_spares_biases_and_zero_matrices():
    random = np.random.default_rng(0)
    learning = Learning(1.0, orthonormal=-1, has_bias=True)
    start = random.normal(size=(3, 9)).astype(np.float32)
    full, zero = (Parameter(m, learning) for m in (start.copy(), np.zeros_like(start)))
    for _ in range(100):
        constrain_some([full, zero], random)
    assert (full.values[:, -1] == start[:, -1]).all() and not zero.values.any()
    assert np.ptp(singular_values(full.values[:, :-1])) < 1e-4


def test_a_seed_repeats_training_and_the_constraint_holds(ours, made, tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        ours(f"nnet3-train --use-gpu=no --srand={seed} {made}/factored.raw ark:{made}/1.egs {name}")
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c
    values = singular_values(dict(read_model(f"{tmp_path}/a").network.records())["a"]["Params"])
    assert values.max() / values.min() < 1.05


def test_examples_for_another_network(ours, kaldi, made, tmp_path):
    kaldi(f"sed s/200/150/ {made}/cnn.config | nnet3-init - 0.raw")
    error = ours.error(f"nnet3-train 0.raw ark:{made}/16.egs 1.raw")
    assert "does not fit" in error and "dimension 200, but the network's has 150" in error
    assert not (tmp_path / "1.raw").exists()


def test_too_little_context(ours, kaldi, made):
    kaldi(f"sed 's/Offset(input, 1)/Offset(input, 9)/' {made}/tdnnf.config | nnet3-init - 0.raw")
    assert re.search(r"does not fit.*t=", ours.error(f"nnet3-compute-prob 0.raw ark:{made}/16.egs"))


def test_a_minibatch_with_a_nan_is_skipped(ours, kaldi, made):
    kaldi(f"nnet3-copy-egs ark:{made}/16.egs ark,t:- | sed '3s/[^ ]\\+/nan/' > egs")
    result = ours(f"nnet3-train {made}/cnn.raw ark:egs 1.raw")
    (warning,) = result.lines("WARNING")
    assert "NaN" in warning and "skipped 1." in result.log


def test_divergence_keeps_the_earlier_output(ours, kaldi, made, tmp_path):
    kaldi(f"nnet3-copy --learning-rate=1e29 {made}/tdnnf.raw 0.raw; echo earlier > 1.raw")
    assert "diverged" in ours.error(f"nnet3-train 0.raw ark:{made}/16.egs 1.raw")
    assert (tmp_path / "1.raw").read_text() == "earlier\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--momentum=0.5 --backstitch-training-scale=1 $net ark:$egs", "cannot be used together"),
        ("$D/final.mdl ark:$egs", "is an nnet2 network"),
        ("$net ark:/dev/null", "no examples"),
        ("$net ark:$D/test/feats.ark", "expected <Nnet3Eg>"),
        ('$net "ark:head -c 50000 $egs |"', "ends too early"),
    ],
)
def test_refusals(ours, made, arguments, cause):
    script = f"net={made}/cnn.raw egs={made}/16.egs; nnet3-train {arguments} 1.raw"
    assert cause in ours.error(script)
