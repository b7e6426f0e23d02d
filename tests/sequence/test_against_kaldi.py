"""The sequence trainer beside Kaldi's, on one thread."""

import dataclasses
import re

import numpy as np
import pytest
from support import objective, relative_error, trained_weights

TRAIN = "nnet-train-discriminative-parallel"
CRITERIA = [
    "--criterion=mmi --drop-frames=true",
    "--criterion=mmi --boost=0.1 --silence-phones=1",
    "--criterion=mpfe --silence-phones=1",
    "--criterion=smbr --silence-phones=1 --one-silence-class=true",
]
ONLINE = (
    "AffineComponentPreconditionedOnline alpha=4 num-samples-history=2000 update-period=4 "
    "rank-in=10 rank-out=20 max-change-per-sample=0.002"
)
OLDER = "AffineComponentPreconditioned alpha=4 max-change=0.1"


def assert_same_training(ours, kaldi, options, model="0.mdl"):
    theirs = kaldi(f"{TRAIN} {options} {model} ark:degs kaldi.mdl")
    mine = ours(f"{TRAIN} {options} {model} ark:degs ours.mdl")
    assert objective(mine) == pytest.approx(objective(theirs), abs=1e-4)
    kaldi("nnet-am-copy ours.mdl read.mdl")
    start, expected, actual = (
        trained_weights(ours.folder / name) for name in (model, "kaldi.mdl", "read.mdl")
    )
    assert relative_error(actual - start, expected - start) < 0.01
    frames = [re.search(r"frames is \S+ \(weighted: \S+\)", r.log)[0] for r in (mine, theirs)]
    assert frames[0] == frames[1]


def make_model(kaldi, *layers):
    (kaldi.folder / "config").write_text("\n".join(layers) + "\n")
    kaldi(
        "nnet-init --srand=1 config - | nnet-am-init $D/tree $D/topo - - |"
        " nnet-adjust-priors - $D/pdf.counts made.mdl"
    )


def affine(kind, inputs, outputs):
    return f"{kind} input-dim={inputs} output-dim={outputs} learning-rate=0.001 param-stddev=0.1"


@pytest.mark.parametrize("options", CRITERIA)
def test_each_criterion(ours, kaldi, options):
    assert_same_training(ours, kaldi, options)


@pytest.mark.parametrize("options", CRITERIA[1::2])
def test_mixed_up_model(ours, kaldi, options):
    kaldi("nnet-am-mixup --num-mixtures=250 --min-count=1 0.mdl mixed.mdl")
    assert_same_training(ours, kaldi, options, "mixed.mdl")


@pytest.mark.parametrize(
    ("kind", "nonlinearity"),
    [(OLDER, "Tanh"), (ONLINE, "RectifiedLinear"), ("AffineComponent", "Tanh")],
)
def test_update_rules_through_an_inner_splice(ours, kaldi, kind, nonlinearity):
    make_model(
        kaldi,
        "SpliceComponent input-dim=13 left-context=2 right-context=2",
        affine(kind, 65, 40),
        f"{nonlinearity}Component dim=40",
        "SpliceComponent input-dim=40 context=-2:2",
        affine(kind, 80, 104),
        "SoftmaxComponent dim=104",
    )
    assert_same_training(ours, kaldi, CRITERIA[3], "made.mdl")


def test_a_wide_output_layer_is_computed_sparsely_with_the_same_result(ours, kaldi):
    make_model(
        kaldi,
        "SpliceComponent input-dim=13 left-context=4 right-context=4",
        affine(ONLINE, 117, 700),
        "RectifiedLinearComponent dim=700",
        "NormalizeComponent dim=700",
        affine(ONLINE, 700, 104),
        "SoftmaxComponent dim=104",
    )
    assert_same_training(ours, kaldi, CRITERIA[1], "made.mdl")


def test_speaker_vectors_and_example_weights(ours, kaldi, examples, write_examples):
    random = np.random.default_rng(0)
    write_examples(
        "degs",
        [
            (key, dataclasses.replace(e, weight=i % 3 + 0.5, speaker=random.random(3, np.float32)))
            for i, (key, e) in enumerate(examples)
        ],
    )
    make_model(
        kaldi,
        "SpliceComponent input-dim=16 left-context=4 right-context=4 const-component-dim=3",
        affine(ONLINE, 120, 60),
        "PnormComponent input-dim=60 output-dim=30 p=3",
        affine(ONLINE, 30, 104),
        "SoftmaxComponent dim=104",
    )
    assert_same_training(ours, kaldi, CRITERIA[0], "made.mdl")


def test_four_epochs_on_two_threads_lower_the_word_error_rate(ours, kaldi):
    ours(
        f"for i in 0 1 2 3; do {TRAIN} --num-threads=2 {CRITERIA[3]} $i.mdl"
        ' "ark:gunzip -c $D/train/degs.ark.gz |" $((i + 1)).mdl; done'
    )
    scored = kaldi(
        "nnet-latgen-faster --acoustic-scale=0.1 --determinize-lattice=false 4.mdl $D/HCLG.fst"
        " ark:$D/test/feats.ark ark:/dev/null ark,t:- |"
        " awk 'NR==FNR {w[$2]=$1; next} {for (i=2; i<=NF; i++) $i=w[$i]; print}' $D/words.txt - |"
        " compute-wer --text ark:$D/test/text ark:-"
    )
    assert float(re.search(r"%WER (\S+)", scored.text)[1]) < 11  # From 13.46.
