"""Lattice training of an nnet3 acoustic model, by the commands that Kaldi has only for nnet2."""

import re

import numpy as np
import pytest
from support import Shell, objective

from kaldi_py.nnet.model import read_model
from tests.nnet3.networks import affine, layer, relu_batch_norm

TABLES = 'ark:feats.ark "ark,s,cs:gunzip -c $D/train/ali.ark.gz |" ark:lats'
TRAIN = "nnet-train-discriminative-parallel --silence-phones=1 --one-silence-class=true"


def config(pdfs):
    return "".join(
        [
            "input-node name=input dim=13\n",
            affine("a1", "Scale(0.1, Append(Offset(input, -2), input, Offset(input, 1)))", 39, 24),
            relu_batch_norm("b1", "a1", 24),
            layer("d1", "GeneralDropout", "b1", "dim=24 dropout-proportion=0.3"),
            layer("a2", "Tdnn", "d1", "input-dim=24 output-dim=24 time-offsets=-3,0,2"),
            relu_batch_norm("b2", "a2", 24),
            layer("d2", "Dropout", "b2", "dim=24 dropout-proportion=0.2"),
            affine("final", "d2", 24, pdfs),
            layer("softmax", "LogSoftmax", "final", f"dim={pdfs}"),
            "output-node name=output input=softmax\n",
        ]
    )


@pytest.fixture(scope="module")
def start(tmp_path_factory, kaldi_bin, digits):
    """A folder in which Kaldi has trained 0.mdl on frames, beside ten utterances' lattices."""
    folder = tmp_path_factory.mktemp("sequence")
    (folder / "config").write_text(config(len(read_model(str(digits / "final.mdl")).priors)))
    Shell(folder, kaldi_bin)(
        """
        subset-feats --n=10 ark:$D/train/feats.ark ark,scp:feats.ark,feats.scp
        lattice-copy --include=feats.scp "ark:gunzip -c $D/train/lat.ark.gz |" ark:lats
        ali-to-pdf $D/final.mdl "ark:gunzip -c $D/train/ali.ark.gz |" ark:- |
          ali-to-post ark:- ark:post
        nnet3-get-egs --num-pdfs=$(($(wc -w < $D/pdf.counts) - 2)) --left-context=5 \\
          --right-context=3 --num-frames=8 ark:feats.ark ark:post ark:- |
          nnet3-shuffle-egs ark:- ark:- | nnet3-merge-egs --minibatch-size=8 ark:- ark:egs
        nnet3-init config - | nnet3-train --use-gpu=no - ark:egs - |
          nnet3-am-init $D/final.mdl - - | nnet3-am-adjust-priors - $D/pdf.counts 0.mdl
        """
    )
    return folder


@pytest.fixture(autouse=True)
def inputs(start, ours):
    ours(f"cp {start}/* .; nnet-get-egs-discriminative 0.mdl {TABLES} ark:degs")


def expected_accuracy(kaldi, model):
    """Return the sMBR objective of Kaldi's own forward pass, in test mode, and lattice tools."""
    log = kaldi(
        f"nnet3-compute --use-gpu=no --use-priors=true {model} ark:feats.ark ark:scores\n"
        f"lattice-rescore-mapped {model} 'ark:lattice-scale --acoustic-scale=0 ark:lats ark:- |' "
        "ark:scores ark:- | lattice-to-smbr-post --acoustic-scale=0.1 --silence-phones=1 "
        f'--one-silence-class=true {model} "ark:gunzip -c $D/train/ali.ark.gz |" ark:- ark:post'
    ).log
    return float(re.search(r"Overall average frame-accuracy is (\S+)", log)[1])


def test_smbr_scores_as_kaldi_does_and_improves(ours, kaldi, tmp_path):
    before = expected_accuracy(kaldi, "0.mdl")
    assert objective(ours(f"{TRAIN} 0.mdl ark:degs")) == pytest.approx(before, abs=1e-4)
    ours(f"{TRAIN} --num-threads=2 --learning-rate=0.001 0.mdl ark:degs 1.mdl")
    after = expected_accuracy(kaldi, "1.mdl")
    assert objective(ours(f"{TRAIN} 1.mdl ark:degs")) == pytest.approx(after, abs=1e-4)
    assert after > before + 0.002

    old, new = (read_model(str(tmp_path / f"{i}.mdl")).network.components for i in range(2))
    for name in "b1", "b2", "d1", "d2":
        np.testing.assert_equal(new[name].fields, old[name].fields)
    for name in "a1", "a2", "final":
        assert (new[name]["LinearParams"] != old[name]["LinearParams"]).any()


def test_the_gradient_is_the_slope_of_kaldis_objective(ours, kaldi, tmp_path):
    log = ours(f"{TRAIN} --gradient=true 0.mdl ark:degs gradient.mdl").log
    frames = float(re.search(r"objective function is .* over (\S+) frames", log)[1])
    # The first layer's gradient has passed through all the others.
    gradient = read_model(str(tmp_path / "gradient.mdl")).network.components["a1"]["LinearParams"]
    norm, accuracies = np.linalg.norm(gradient), []
    for shift in 0.01, -0.01:
        model = read_model(str(tmp_path / "0.mdl"))
        fields = model.network.components["a1"].fields
        fields["LinearParams"] = fields["LinearParams"] + shift * gradient / norm
        model.write(str(tmp_path / "moved.mdl"), binary=True)
        accuracies.append(expected_accuracy(kaldi, "moved.mdl"))
    # As in Kaldi, the gradient leaves out the acoustic scale.
    assert (accuracies[0] - accuracies[1]) / 0.02 == pytest.approx(0.1 * norm / frames, rel=0.03)
