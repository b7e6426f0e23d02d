"""One clear error, and the earlier model stays."""

import dataclasses

import numpy as np
import pytest

from kaldi_py.io.matrices import StoredMatrix
from kaldi_py.nnet.model import read_model

TRAIN = "nnet-train-discriminative-parallel --num-threads=2"


@pytest.fixture
def refusal(ours, tmp_path):
    def run(arguments):
        (tmp_path / "out.mdl").write_text("earlier")
        message = ours.error(f"{TRAIN} {arguments} out.mdl", timeout=120)
        assert (tmp_path / "out.mdl").read_text() == "earlier"
        assert not list(tmp_path.glob(".*"))
        return message

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("'head -c 9000 0.mdl |' ark:degs", "cut short"),
        ("0.mdl 'ark:head -c 30000 degs |'", "cut short"),
        ("degs ark:degs", "expected a neural network"),
        ("0.mdl ark:$D/train/feats.ark", "expected <DiscriminativeNnetExample>"),
        ("0.mdl ark:$D/train/degs.ark.gz", "compressed"),
        ("0.mdl 'ark:cat degs; exit 3 |'", "exit status 3"),
        ("0.mdl ark:/dev/null", "no examples"),
        ("0.mdl degs", "does not specify a table"),
        ("missing.mdl ark:degs", "missing.mdl: No such file"),
        ("--silence-phones=99 0.mdl ark:degs", "99, which is no phone"),
    ],
)
def test_unusable_input(refusal, arguments, cause):
    assert cause in refusal(arguments)


def test_non_finite_weights(refusal, tmp_path):
    model = read_model(str(tmp_path / "0.mdl"))
    model.network.lower().parameters()[-1].stored.flat[0] = np.nan
    model.write(str(tmp_path / "nan.mdl"), binary=True)
    assert "nan.mdl holds a NaN" in refusal("nan.mdl ark:degs")


def test_a_model_that_does_not_fit_ends_the_run_though_the_input_stalls(
    refusal, examples, write_examples
):
    def narrowed(example):
        features = StoredMatrix.of(example.features.values()[:, :12].copy())
        return dataclasses.replace(example, features=features)

    write_examples("narrow", [(key, narrowed(example)) for key, example in examples])
    message = refusal("0.mdl 'ark:exec 2>&-; cat narrow; while echo; do sleep 1; done |'")
    assert "12-dimensional features, but the model takes 13" in message


def test_one_bad_example_is_named_skipped_and_counted(ours, examples, write_examples):
    short = dataclasses.replace(examples[0][1], alignment=examples[0][1].alignment[1:])
    write_examples("degs", [("odd-one", short), *examples])
    result = ours(f"{TRAIN} 0.mdl ark:degs 1.mdl")
    assert ["odd-one" in line for line in result.lines("WARNING")] == [True]
    assert "Used 60 examples; skipped 1." in result.log


def test_an_unwritable_output_is_refused_before_training(ours):
    assert "missing or read-only" in ours.error(f"{TRAIN} 0.mdl ark:missing no/1.mdl")
