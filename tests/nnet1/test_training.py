"""The nnet1 trainers against real Kaldi's, and on bad input."""

import re

import numpy as np
import pytest
from nnet1.weights import flat
from support import relative_error

from kaldi_py.nnet.nnet1.network import read_nnet1

pytestmark = pytest.mark.usefixtures("nets")

FRMSHUFF = "nnet-train-frmshuff --feature-transform=splice.nnet --minibatch-size=16"
MULTISTREAM = "nnet-train-multistream-perutt --feature-transform=splice.nnet"
PENALTIES = "--momentum=0.5 --l2-penalty=0.01 --l1-penalty=0.003"
UNEVEN = [1, 31, 5, 18, 40]
WEIGHTS = "--frame-weights=ark:frame_weights.ark --utt-weights=ark:utt_weights.ark"


def change(folder, start, end):
    return flat(read_nnet1(f"{folder}/{end}.nnet")) - flat(read_nnet1(f"{folder}/{start}.nnet"))


def figures(result, pattern=r"(?:AvgLoss:|AvgTargetEnt:|FRAME_ACCURACY >>) ([-+.\de]+)"):
    found = [float(word) for word in re.findall(pattern, result.log)]
    assert found
    return found


def assert_same_change(folder, start):
    """Array by array, so that a small one cannot hide behind a large one."""
    nets = [read_nnet1(f"{folder}/{name}.nnet") for name in (start, "ours", "kaldi")]
    for (name, first), (_, ours), (_, kaldi) in zip(*(n.records() for n in nets), strict=True):
        for field in nets[0].weight_fields(first):
            # Kaldi's backward LSTM gives the forget gate the cell of the wrong frame.
            if field.startswith("b_"):
                continue
            error = np.linalg.norm(ours[field] - kaldi[field])
            assert error <= 2e-3 * np.linalg.norm(kaldi[field] - first[field]), (name, field)


@pytest.mark.parametrize(
    ("net", "targets", "options"),
    [
        ("dnn", "post", ""),
        ("dnn", "soft", f"{PENALTIES} {WEIGHTS}"),
        ("nested", "post", "--randomizer-size=50"),
        ("nested", "soft", "--momentum=0.5 --l2-penalty=0.01"),
        ("context", "post", ""),
        ("lstm", "post", "--momentum=0.9"),
        ("blocks", "post", ""),
        ("regression", "soft", "--objective-function=mse --learn-rate=0.001"),
        ("blocks", "post", "--objective-function=multitask,xent,40,1.0,xent,64,0.3"),
    ],
)
def test_frame_training_matches_kaldi(ours, kaldi, make_data, tmp_path, net, targets, options):
    make_data([50, 6, 104, 32])
    command = f"{FRMSHUFF} --randomize=false {options} ark:feats.ark ark:{targets}.ark {net}.nnet"
    expected, actual = kaldi(f"{command} kaldi.nnet"), ours(f"{command} ours.nnet")
    assert_same_change(tmp_path, net)
    assert figures(actual) == pytest.approx(figures(expected), rel=1e-4, abs=1e-6)
    # The scheduler script takes the fourth and fifth words of the last such line.
    mine, theirs = (
        [line for line in r.log.splitlines() if "AvgLoss:" in line][-1].split()
        for r in (actual, expected)
    )
    assert (mine[2], mine[4]) == (theirs[2], theirs[4])


def test_logged_statistics_are_kaldis(ours, kaldi, make_data):
    make_data([32])
    command = f"{FRMSHUFF} --randomize=false ark:feats.ark ark:post.ark nested.nnet out.nnet"
    actual, expected = ours(command), kaldi(command)
    for start in ("output of <Tanh>", "diff-output of <HiddenSoftmax>", "beta_grad", "bias_grad"):
        pattern = rf"[\] ] {start} \( min (\S+),"
        assert figures(actual, pattern) == pytest.approx(figures(expected, pattern), rel=1e-3)
    for title in ("nested_propagate #2", "nested_backpropagate #2", "nested_gradient #2"):
        assert actual.log.count(title) == expected.log.count(title) == 4


@pytest.mark.parametrize(
    ("net", "lengths"), [("lstm", [20] * 7), ("lstm", UNEVEN), ("blstm", UNEVEN)], ids=str
)
def test_multistream_training_matches_kaldi(ours, kaldi, make_data, tmp_path, net, lengths):
    make_data(lengths)
    # Kaldi never uses its last utterance, which is the shortest or the longest.
    unused = "u06" if len(lengths) == 7 else "u0[04]"
    kaldi(f"copy-post ark:post.ark ark,t:- | grep -v '^{unused}' > some.ark")
    command = (
        f"{MULTISTREAM} --randomize=false --num-streams={2 if len(lengths) == 7 else 9} "
        f"--momentum=0.5 ark:feats.ark ark:some.ark {net}.nnet"
    )
    expected, actual = kaldi(f"{command} kaldi.nnet"), ours(f"{command} ours.nnet")
    assert_same_change(tmp_path, net)
    assert figures(actual) == pytest.approx(figures(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("net", "command"),
    [
        ("dnn", "mmi-sequential --lm-scale=0.8 --old-acoustic-scale=0.5"),
        ("nested", "mmi-sequential --drop-frames=false --momentum=0.5 --l2-penalty=0.01"),
        ("context", "mpe-sequential --silence-phones=1"),
        ("lstm", "mpe-sequential --do-smbr=true --one-silence-class=true --silence-phones=1"),
    ],
)
def test_sequence_training_matches_kaldi(ours, kaldi, tmp_path, net, command):
    kaldi("subset-feats --n=6 ark:$D/train/feats.ark ark:feats.ark")
    command = (
        f"nnet-train-{command} --feature-transform=splice.nnet --learn-rate=0.001 "
        f"--acoustic-scale=0.1 --class-frame-counts=$D/pdf.counts {net}.nnet $D/final.mdl "
        'ark:feats.ark "ark:gunzip -c $D/train/lat.ark.gz|" "ark:gunzip -c $D/train/ali.ark.gz|"'
    )
    expected, actual = kaldi(f"{command} kaldi.nnet"), ours(f"{command} ours.nnet")
    assert relative_error(change(tmp_path, net, "ours"), change(tmp_path, net, "kaldi")) < 1e-3
    pattern = r"(?:MMI-objective/frame is|frame-accuracy is|on ali|Done) ([-.\d]+)"
    assert figures(actual, pattern) == pytest.approx(figures(expected, pattern), rel=1e-4)


def test_a_sequence_trainers_advice_names_the_rate_that_was_given(ours):
    result = ours.run(
        "nnet-train-mmi-sequential --feature-transform=splice.nnet --learn-rate=1e30 "
        "--drop-frames=false regression.nnet $D/final.mdl ark:$D/train/feats.ark "
        '"ark:gunzip -c $D/train/lat.ark.gz|" "ark:gunzip -c $D/train/ali.ark.gz|" out.nnet'
    )
    assert "try --learn-rate=1e+29" in result.log


def test_the_seed_fixes_the_order(ours, make_data, tmp_path):
    make_data([30, 45])
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        ours(f"{FRMSHUFF} --randomizer-seed={seed} ark:feats.ark ark:post.ark dnn.nnet {name}")
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_cross_validation_uses_every_frame_and_no_dropout(ours, kaldi, make_data):
    make_data([30, 45])
    arguments = "--cross-validate=true ark:feats.ark ark:post.ark fixed.nnet"
    expected = figures(kaldi(f"{FRMSHUFF} --minibatch-size=25 {arguments}"))
    for command in (FRMSHUFF, MULTISTREAM):
        assert figures(ours(f"{command} {arguments}")) == pytest.approx(expected, rel=1e-5)
    dropped = ours(f"{FRMSHUFF} --learn-rate=0 ark:feats.ark ark:post.ark fixed.nnet out.nnet")
    assert figures(dropped)[0] != pytest.approx(expected[0], rel=1e-4)


def test_a_task_without_frames_gives_zero(ours, make_data, tmp_path):
    make_data([3])
    (tmp_path / "first.ark").write_text("u00 [ 1 1 ] [ 2 1 ] [ 39 1 ]\n")
    for second in ("xent", "mse"):
        result = ours(
            f"{FRMSHUFF} --objective-function=multitask,xent,40,1,{second},64,1 ark:feats.ark "
            "ark:first.ark blocks.nnet out.nnet"
        )
        first, empty, overall = figures(result, r"AvgLoss: (\S+)")
        assert first == overall > 0 == empty
        assert not change(tmp_path, "blocks", "out")[40 * 39 : 104 * 39].any()


def test_bad_utterances_are_skipped_and_counted(ours, tmp_path):
    row = "1 " * 13
    feats = dict.fromkeys(["good", "cut", "short", "untargeted"], f"{row}\n{row}\n{row}")
    feats |= {"nan": f"{row}\n{row}\nnan {row[2:]}", "long": f"{row}\n" * 9, "empty": ""}
    (tmp_path / "feats.ark").write_text("".join(f"{k} [ {v} ]\n" for k, v in feats.items()))
    frames = {"good": 3, "cut": 4, "short": 8, "nan": 3, "long": 9, "empty": 0}
    (tmp_path / "post.ark").write_text(
        "".join(f"{k} {'[ 0 1 ] ' * n}\n" for k, n in frames.items())
    )
    result = ours(f"{FRMSHUFF} --max-frames=8 ark:feats.ark ark:post.ark dnn.nnet out.nnet")
    assert "Done 2 files, 1 with no tgt_mats, 4 with other errors" in result.log
    assert "Frames per-class: [ 6 0" in result.log
    assert len(result.lines("WARNING")) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--feature-transform= ark:feats.ark ark:post.ark dnn.nnet", "13-dimensional.*takes 39"),
        ("ark:feats.ark ark:post.ark leaf.nnet", "splice.nnet gives 39 .*leaf.nnet takes 5"),
        ("ark:feats.ark 'ark:echo u00 [ 104 1 ] |' dnn.nnet", "u00 has the target 104"),
        ("ark:feats.ark 'ark:echo x [ ] |' dnn.nnet", "no usable utterance: 2 have no targets"),
        ("ark:feats.ark ark:post.ark context.nnet", "<Splice> that is component 2 .* shuffling"),
        ("ark:feats.ark ark:post.ark blstm.nnet", "<BlstmProjected> that is component 1.2.1"),
        ("ark:feats.ark ark:post.ark regression.nnet", "ends in a softmax"),
        ("--objective-function=multitask,mse,9,1 ark:feats.ark ark:post.ark dnn.nnet", "9 .* 104"),
        ("--objective-function=multitask,mse ark:feats.ark ark:post.ark dnn.nnet", "is not xent"),
        (
            "--objective-function=mse --learn-rate=1e9 ark:feats.ark ark:post.ark regression.nnet",
            r"diverged. Try --learn-rate=1e\+08",
        ),
    ],
)
def test_a_failure_is_one_error_and_writes_nothing(ours, make_data, tmp_path, arguments, message):
    make_data([60, 60])
    assert re.search(message, ours.error(f"{FRMSHUFF} {arguments} out.nnet"))
    assert not (tmp_path / "out.nnet").exists()
