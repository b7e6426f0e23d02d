"""nnet3-train and nnet3-compute-prob against Kaldi's."""

import re

import numpy as np
import pytest
from support import relative_error

from kaldi_py.nnet.model import read_model


def weights(path):
    network = read_model(str(path)).network
    return {
        name: np.concatenate([record[field] for field in fields], axis=None)
        for name, record in network.records()
        if (fields := network.weight_fields(record))
    }


def figures(log, opening):
    """Return the lines that start so, with their numbers taken out, and the numbers."""
    lines = sorted(re.findall(rf"\) ((?:{opening}).*)", log))
    number = r"(?<= )-?[\d.]+(?:e-?\d+)?(?= )"
    found = [float(word) for line in lines for word in re.findall(number, line)]
    assert found
    return [re.sub(number, "#", line) for line in lines], found


def assert_same_log(ours, theirs, opening, tolerance):
    (our_text, our_numbers), (text, numbers) = figures(ours, opening), figures(theirs, opening)
    assert our_text == text
    assert our_numbers == pytest.approx(numbers, rel=tolerance, abs=1e-5)


def assert_same_training(ours, kaldi, start, examples, options="", threads=1):
    command = f"nnet3-train --use-gpu=no --print-interval=8 {options} {start} {examples}"
    our_log = ours(f"OPENBLAS_NUM_THREADS={threads} {command} ours.raw").log
    their_log = kaldi(f"{command} kaldi.raw").log
    before = weights(start)
    mine, theirs = weights(ours.folder / "ours.raw"), weights(ours.folder / "kaldi.raw")
    for name, values in before.items():
        assert relative_error(mine[name] - values, theirs[name] - values) < 0.01, name
    assert_same_log(our_log, their_log, "Average|Overall|For |The global", 1e-3)


@pytest.mark.parametrize(
    ("net", "options"),
    [
        ("tdnnf", ""),
        ("tdnnf", "--momentum=0.5 --max-param-change=0.4 --l2-regularize-factor=0.5"),
        ("tdnnf", "--backstitch-training-scale=0.3 --max-param-change=0.5"),
        ("cnn", "--max-param-change=0"),
        ("lstm", ""),
        ("lstm", "--optimization.min-deriv-time=-3 --optimization.max-deriv-time-relative=0"),
    ],
)
def test_parameters_change_as_in_kaldi(ours, kaldi, made, net, options):
    assert_same_training(ours, kaldi, made / f"{net}.raw", f"ark:{made}/16.egs", options)


@pytest.mark.parametrize("options", ["", "--backstitch-training-scale=0.3"])
def test_threads_share_minibatches_of_even_and_odd_sizes(ours, kaldi, made, options):
    assert_same_training(ours, kaldi, made / "wide.raw", f"ark:{made}/55.egs", options, threads=2)
    if not options:  # The threads' batch-norm statistics add up to Kaldi's.
        command = f"nnet3-compute-prob {{}}.raw ark:{made}/55.egs"
        mine = ours("OPENBLAS_NUM_THREADS=2 " + command.format("ours")).log
        assert_same_log(mine, kaldi(command.format("kaldi")).log, "Overall log", 1e-3)


def test_minibatches_of_single_frames(ours, kaldi, made):
    kaldi(f"""nnet3-copy-egs --frame=3 ark:{made}/1.egs ark:- |
        nnet3-merge-egs --minibatch-size=100 ark:- ark:frames.egs""")
    assert_same_training(ours, kaldi, made / "cnn.raw", "ark:frames.egs")


def test_kaldi_scores_our_batch_norm_statistics_as_its_own(ours, kaldi, made):
    command = f"nnet3-train --batchnorm-stats-scale=0.6 {made}/tdnnf.raw ark:{made}/16.egs"
    ours(f"{command} ours.raw"), kaldi(f"{command} kaldi.raw")
    logs = [kaldi(f"nnet3-compute-prob {n}.raw ark:{made}/16.egs").log for n in ("ours", "kaldi")]
    assert_same_log(*logs, "Overall log", 1e-4)


def test_per_dim_accuracy_covers_all_minibatches(ours, kaldi, made):
    # Kaldi reports only its last minibatch, so it gets all the examples as one.
    kaldi(f"nnet3-train {made}/cnn.raw ark:{made}/16.egs 1.raw")
    kaldi(f"nnet3-merge-egs --minibatch-size=328 ark:{made}/1.egs ark:all.egs")
    command = "nnet3-compute-prob --compute-per-dim-accuracy 1.raw"
    logs = ours(f"{command} ark:{made}/16.egs").log, kaldi(f"{command} ark:all.egs").log
    mine, theirs = (re.search(r"vector for 'output' is +\[(.*)\]", log)[1].split() for log in logs)
    assert np.array(mine, float) == pytest.approx(np.array(theirs, float), abs=1e-5)


@pytest.mark.parametrize("options", ["", "--batchnorm-test-mode=false"])
def test_compute_prob(ours, kaldi, made, options):
    kaldi(f"nnet3-train {made}/lstm.raw ark:{made}/16.egs 1.raw")
    command = f"nnet3-compute-prob {options} 1.raw ark,bg:{made}/16.egs"
    log = ours(command).log
    assert_same_log(log, kaldi(command).log, "Overall", 1e-4)
    assert re.search(r":PrintTotalStats\(\):nnet.*diagnostics.cc:\d+\) Overall accuracy", log)


@pytest.mark.parametrize("form", ["ark,t", "ark"])
def test_ivectors_dense_targets_and_two_objectives(ours, kaldi, tmp_path, form):
    (tmp_path / "config").write_text("""
        input-node name=input dim=3
        input-node name=ivector dim=2
        component name=a type=NaturalGradientAffineComponent input-dim=8 output-dim=4
        component-node name=a component=a \
            input=Append(input, Offset(input, 1), ReplaceIndex(ivector, t, 0))
        component name=b type=LogSoftmaxComponent dim=4
        component-node name=b component=b input=a
        output-node name=output input=b
        output-node name=clean input=a objective=quadratic
    """.replace("        ", ""))  # fmt: skip
    random = np.random.default_rng(0)

    def rows(name, times, dim):
        indexes = "".join(f"<I1> {n} {t} 0 " for n in range(3) for t in times)
        lines = "\n".join(" ".join(map(str, r)) for r in random.random((3 * len(times), dim)))
        return f"<NnetIo> {name} <I1V> {3 * len(times)} {indexes} [\n{lines} ]\n</NnetIo> "

    with (tmp_path / "text").open("w") as file:
        for i in range(12):
            parts = [rows("input", range(-200, -190), 3), rows("ivector", [0], 2)]
            parts += [rows(name, range(-200, -191, 2), 4) for name in ("output", "clean")]
            file.write(f"e{i} <Nnet3Eg> <NumIo> 4 {''.join(parts)}</Nnet3Eg> \n")
    kaldi(f"nnet3-init config 0.raw; nnet3-copy-egs ark:text {form}:egs")
    assert_same_training(ours, kaldi, tmp_path / "0.raw", "ark:egs")
    command = "nnet3-compute-prob kaldi.raw ark:egs"
    assert_same_log(ours(command).log, kaldi(command).log, "Overall", 1e-4)
