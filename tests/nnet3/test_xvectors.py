"""nnet3-xvector-compute, against Kaldi's."""

import kaldiio
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def inputs(trained, kaldi):
    kaldi(
        "nnet3-copy --nnet-config=<(echo output-node name=output input='Round(all, 1)') "
        f"{trained}/xvector.raw raw; cp {trained}/feats.ark ."
    )


@pytest.mark.parametrize(
    "options", ["", "--chunk-size=70 --min-chunk-size=41", "--chunk-size=240 --pad-input=false"]
)
def test_the_vectors_are_kaldis(options, ours, kaldi, tmp_path):
    for shell, out in (ours, "ours"), (kaldi, "theirs"):
        shell(f"nnet3-xvector-compute {options} raw ark:feats.ark ark:{out}")
    mine, theirs = (dict(kaldiio.load_ark(str(tmp_path / f))) for f in ("ours", "theirs"))
    assert list(mine) == list(theirs)
    np.testing.assert_allclose(list(mine.values()), list(theirs.values()), atol=1e-4, rtol=0)


def test_bad_utterances_are_named_and_the_others_kept(ours, tmp_path):
    good = np.random.default_rng(0).standard_normal((5, 13), np.float32)
    table = {"nan": good * np.nan, "short": good[:4], "good": good, "narrow": good[:, :3]}
    kaldiio.save_ark(str(tmp_path / "odd.ark"), table)
    result = ours.run(
        "nnet3-xvector-compute --min-chunk-size=0 --pad-input=false raw ark:odd.ark ark:- > out"
    )
    nan, short = result.lines("WARNING")
    assert "nan: its features hold a NaN" in nan
    assert "short: it has no chunk of at least 5 frames" in short
    assert result.status and "narrow has 3-dimensional" in result.lines("ERROR")[0]
    assert [key for key, _ in kaldiio.load_ark(str(tmp_path / "out"))] == ["good"]


def test_a_frame_level_network_is_refused(trained, ours):
    error = ours.error(f"nnet3-xvector-compute {trained}/cnn.raw ark:feats.ark ark:out")
    assert "is not an x-vector network" in error
