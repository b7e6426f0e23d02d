"""Error rates against Kaldi's, and learning curves."""

import numpy as np
import pytest

from kaldi_py.asr.training_logs import read_runs

LATTICES = "'ark:gunzip -c $D/test/lat.ark.gz |'"


@pytest.mark.parametrize("mode", ["present", "all"])
def test_error_rates_match_kaldi(ours, kaldi, tmp_path, mode):
    random = np.random.default_rng(0)
    for name, count in ("ref", 200), ("hyp", 190):
        sentences = (random.choice(["a", "é", "7"], random.integers(6)) for _ in range(count))
        lines = (f"u{number} {' '.join(words)}\n" for number, words in enumerate(sentences))
        (tmp_path / name).write_text("".join(lines))
    command = f"compute-wer --text --mode={mode} ark:ref ark:hyp"
    assert ours(command).text == kaldi(command).text


def test_typed_transcripts_score_as_clean_ones(ours, tmp_path):
    (tmp_path / "ref").write_text("\ufeffu1\ta  b\r\n\r\nu2\r\nu3 c")
    result = ours("compute-wer ark:ref ark:-", stdin=b"u1 a b\nu2\nu3 d\n")
    assert result.text.startswith("%WER 33.33 [ 1 / 3, 0 ins, 0 del, 1 sub ]\n")


def test_nothing_to_score_is_an_error(ours):
    assert "u2" in ours.error("compute-wer ark:- ark:/dev/null", stdin=b"u2 a\n")
    assert "keys" in ours.error("compute-wer --mode=present ark:$D/test/text ark:/dev/null")


def test_lattice_scores_match_kaldis_pipeline(ours, kaldi):
    lines = ours(
        f"lattice-to-wer --lm-weights=7:12 --word-penalties=0:1.5 $D/words.txt {LATTICES}"
        " ark:$D/test/text ark:hyp; compute-wer ark:$D/test/text ark:hyp"
    ).text.splitlines()
    rates = [float(line.split()[1]) for line in lines[:4]]
    assert rates == sorted(rates, reverse=True) and lines[3].startswith(lines[4])
    for line in lines[:4]:
        weight, penalty = (word.split("=")[1] for word in line.split()[-2:])
        expected = kaldi(
            f"lattice-scale --inv-acoustic-scale={weight} {LATTICES} ark:- |"
            f"lattice-add-penalty --word-ins-penalty={penalty} ark:- ark:- |"
            "lattice-best-path ark:- ark,t:- |"
            "awk 'NR == FNR {w[$2] = $1; next} {for (i = 2; i <= NF; i++) $i = w[$i]; print}'"
            " $D/words.txt - | compute-wer ark:$D/test/text ark:-"
        )
        assert line.startswith(expected.text.splitlines()[0])


def test_curves_come_from_the_logs_of_each_generation(ours, tmp_path):
    logs = {
        "train.1.1.log": "LOG (a) SMBR objective function is 0.5 per frame, over 9 frames.",
        "train.1.2.log": "LOG (a) MMI objective function is -3 - -3.7 = 0.7 per frame, over 9",
        "iter02.tr.log": "AvgLoss: 9 (Xent)\nLOG (a) AvgLoss: 1.5 (Xent), [AvgXent: 1.5]",
        "iter02.cv.log": "LOG (a) Overall MMI-objective/frame is -1e-05 over 7 frames.",
        "compute_prob_valid.10.log": "Overall log-likelihood for 'output' is -2 per frame",
        "wer.3.log": "%WER 9.50 [ 19 / 200 ]\n%WER 12.00 [ 24 / 200 ]",
    }
    (tmp_path / "$x_$/log").mkdir(parents=True)
    for name, text in logs.items():
        (tmp_path / "$x_$/log" / name).write_text(text)
    (run,) = read_runs([str(tmp_path / "$x_$")])
    assert (run.train, run.held_out, run.wer) == ({1: 0.6, 2: 1.5}, {2: -1e-5, 10: -2}, {3: 9.5})

    ours("plot-training '$x_$'/log/*.log curves.svg")
    assert "$x_$: objective per frame" in (tmp_path / "curves.svg").read_text()
    assert "No log" in ours.error("plot-training . curves.png")
