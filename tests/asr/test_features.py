"""Features and their normalisation, against Kaldi's."""

import numpy as np
import pytest

from kaldi_py.asr.cmvn import STATS
from kaldi_py.io.tables import read_table

FEATS = "wav-to-feats --sample-frequency=8000 --dither=0"


def assert_same_tables(folder, tolerance):
    actual, expected = (dict(read_table(f"ark:{folder}/{side}", STATS)) for side in "ab")
    assert list(actual) == list(expected) != []
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, atol=tolerance, rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mfcc", ""),
        ("mfcc", "--use-energy=false --num-mel-bins=30 --num-ceps=30 --high-freq=-200"),
        ("mfcc", "--snip-edges=false --htk-compat=true --raw-energy=false --cepstral-lifter=0"),
        ("fbank", "--low-freq=64 --window-type=hamming --frame-length=32 --frame-shift=15"),
        ("fbank", "--use-energy=true --remove-dc-offset=false --preemphasis-coefficient=0"),
        ("mfcc", "--use-energy=false --htk-compat=true --window-type=blackman --frame-length=25.2"),
        ("fbank", "--use-energy=true --htk-compat=true --energy-floor=8e8 --window-type=sine"),
        ("fbank", "--snip-edges=false --frame-length=20 --frame-shift=35 --htk-compat=true"),
    ],
)
def test_features_match_kaldi(ours, kaldi, write_wav, tmp_path, kind, options):
    write_wav("one.wav", channels=2)
    write_wav("an other.wav", 2.73, channels=2)
    (tmp_path / "wav.scp").write_text("u1 one.wav\nu2 cat 'an other.wav' |\n")
    options += " --channel=1"
    ours(f"{FEATS} --feature-type={kind} {options} scp:wav.scp ark:a")
    kaldi(f"compute-{kind}-feats --sample-frequency=8000 --dither=0 {options} scp:wav.scp ark:b")
    assert_same_tables(tmp_path, 2e-3)


@pytest.mark.parametrize("rate", [11025, 16000, 22050, 44100, 48000])
def test_other_rates_match_kaldi(ours, kaldi, write_wav, tmp_path, rate):
    write_wav("a.wav", rate=rate)
    arguments = f"--sample-frequency={rate} --dither=0 'scp:echo u a.wav |'"
    ours(f"wav-to-feats {arguments} ark:a"), kaldi(f"compute-mfcc-feats {arguments} ark:b")
    assert_same_tables(tmp_path, 2e-3)


def test_dither_is_as_loud_as_kaldis_and_repeatable(ours, kaldi, write_wav, tmp_path):
    write_wav("a.wav", 5)
    arguments = "--sample-frequency=8000 --dither=9000 'scp:echo u a.wav |'"
    ours(f"wav-to-feats {arguments} ark:a; wav-to-feats {arguments} ark:- | cmp - a")
    kaldi(f"compute-mfcc-feats {arguments} ark:b")
    energies = (dict(read_table(f"ark:{tmp_path}/{side}", STATS))["u"][:, 0] for side in "ab")
    assert next(energies).mean() == pytest.approx(next(energies).mean(), abs=0.03)


def test_segments_match_kaldi(ours, kaldi, write_wav, tmp_path):
    write_wav("long.wav", 2)
    (tmp_path / "wav.scp").write_text("r long.wav\n")
    (tmp_path / "segments").write_text("u1 r 0.25 0.75\nu2 r 1 -1\nu3 r 1.5 2.1\n")
    ours(f"{FEATS} --segments=segments scp:wav.scp ark:a")
    kaldi(
        "extract-segments scp:wav.scp segments ark:- |"
        "compute-mfcc-feats --sample-frequency=8000 --dither=0 ark:- ark:b"
    )
    assert_same_tables(tmp_path, 2e-3)


def test_typed_scp_and_streamed_wav_give_the_clean_result(ours, write_wav, tmp_path):
    data = write_wav("a.wav").read_bytes()
    (tmp_path / "streamed.wav").write_bytes(data[:40] + b"\xff\xff\xff\xff" + data[44:])
    ours(f"echo u a.wav | {FEATS} scp:- ark:a")
    ours(f"{FEATS} scp:- ark:b", stdin="\ufeff\r\nu\tcat streamed.wav |\r\n".encode())
    assert_same_tables(tmp_path, 0)


@pytest.mark.parametrize(
    ("line", "options", "words"),
    [
        ("u7 gone.wav", "", ["u7", "gone.wav"]),
        ("u7 fast.wav", "", ["u7", "16000", "8000"]),
        ("u7 stereo.wav", "", ["u7", "--channel"]),
        ("u7 head -c 900 a.wav |", "", ["u7"]),
        ("u7 echo this is no audio |", "", ["u7", "wav file"]),
        ("u7 a.wav", "--num-mel-bins=200", ["--num-mel-bins"]),
        ("u7 a.wav", "--num-ceps=24", ["--num-ceps"]),
        ("u7 a.wav", "--high-freq=7000", ["4000"]),
        ("u7 a.wav", "--frame-shift=0.01", ["milliseconds"]),
        ("u7 a.wav", "'--segments=echo s u7 3 4 |'", ["line 1", "u7"]),
    ],
)
def test_bad_audio_is_named(ours, write_wav, tmp_path, line, options, words):
    write_wav("a.wav"), write_wav("fast.wav", rate=16000), write_wav("stereo.wav", channels=2)
    error = ours.error(f"{FEATS} {options} scp:- ark:out", stdin=line.encode())
    assert all(word in error for word in words)
    assert not (tmp_path / "out").exists()


def test_audio_shorter_than_a_frame_is_skipped(ours, write_wav):
    write_wav("a.wav"), write_wav("short.wav", 0.01)
    result = ours(f"{FEATS} scp:- ark:out", stdin=b"u1 short.wav\nu2 a.wav\n")
    assert "u1" in result.lines("WARNING")[0] and "Done 1 utterances, failed for 1" in result.log


@pytest.mark.parametrize(
    ("stats_options", "stats", "options"),
    [
        ("", "ark:stats", "--norm-vars=true"),
        ("--spk2utt=ark:spk2utt", "ark,t:stats", "--utt2spk=ark:utt2spk --skip-dims=0:2"),
        ("--binary=false --weights=ark:weights", "stats", "--norm-vars=true --reverse=true"),
    ],
)
def test_cmvn_matches_kaldi(ours, kaldi, tmp_path, stats_options, stats, options):
    random = np.random.default_rng(1)
    rows = ["\n".join(f"{a} {b} {c}" for a, b, c in random.normal(5, 3, (4, 3))) for _ in "123"]
    (tmp_path / "feats").write_text("".join(f"u{i} [ {m} ]\n" for i, m in enumerate(rows)))
    (tmp_path / "spk2utt").write_text("s u0 u1\nt u2\n")
    (tmp_path / "utt2spk").write_text("u0 s\nu1 s\nu2 t\n")
    (tmp_path / "weights").write_text("u0 [ 1 0 2 0.5 ]\nu2 [ 1 1 1 3 ]\n")
    compute = f"compute-cmvn-stats {stats_options} ark:feats {stats}"
    apply = f"apply-cmvn {options} {stats} ark:feats"
    # Each side applies the other's statistics.
    kaldi(compute), ours(f"{apply} ark:a")
    ours(compute), kaldi(f"{apply} ark:b")
    assert_same_tables(tmp_path, 1e-4)


def test_cmvn_of_another_dimension_is_refused(ours):
    error = ours.error("apply-cmvn - ark:$D/test/feats.ark ark:out", stdin=b"[ 1 2 3\n 4 5 0 ]")
    assert "2 x 14" in error and "2 x 3" in error
