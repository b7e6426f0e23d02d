"""Reading, writing, creating, describing and running networks, against Kaldi."""

import re

import kaldiio
import numpy as np
import pytest

from kaldi_py.nnet.model import read_model
from kaldi_py.nnet.nnet3.types import TYPES
from tests.nnet3.networks import CONFIGS

each_network = pytest.mark.parametrize("name", CONFIGS)
NUMBER = re.compile(r"(?<![\w.])-?\d[\d.]*(?:e[-+]\d+)?")


def assert_same_text(actual, expected, rtol=1e-5, atol=1e-7):
    """The words must be equal, and the numbers close."""
    # Kaldi gives equal values a deviation of nan.
    actual, expected = (re.sub(r"(?<=,)-?nan", "0", text) for text in (actual, expected))
    for ours, theirs in zip(actual.splitlines(), expected.splitlines(), strict=True):
        assert NUMBER.sub("#", ours).split() == NUMBER.sub("#", theirs).split()
        numbers = (np.array(NUMBER.findall(line), float) for line in (ours, theirs))
        np.testing.assert_allclose(*numbers, rtol=rtol, atol=atol, err_msg=f"{ours}\n{theirs}")


def test_the_networks_cover_every_type():
    assert set(re.findall(r"type=(\w+)", "".join(CONFIGS.values()))) == set(TYPES)


@each_network
def test_a_copy_is_exact_and_text_goes_both_ways(name, trained, ours, kaldi, tmp_path):
    ours(f"nnet3-copy {trained}/{name}.raw - | cmp - {trained}/{name}.raw")
    text = kaldi(f"nnet3-copy --binary=false {trained}/{name}.raw - | tee theirs.txt").text
    (tmp_path / "typed.txt").write_text("\ufeff" + text.replace("\n", "\r\n"), newline="")
    ours("nnet3-copy --binary=false typed.txt ours.txt")
    assert_same_text(kaldi("nnet3-copy --binary=false ours.txt -").text, text, atol=1e-4)


@each_network
def test_info_is_kaldis(name, trained, ours, kaldi):
    command = f"nnet3-info --verbose=2 {trained}/{name}.raw"
    assert_same_text(ours(command).text, kaldi(command).text, rtol=2e-3, atol=1e-5)


@each_network
def test_init_sets_what_kaldi_sets(name, trained, ours, kaldi, tmp_path):
    ours(f"nnet3-init {trained}/{name}.config ours.raw")
    kaldi("nnet3-copy ours.raw - | cmp - ours.raw")
    mine, theirs = (
        read_model(str(f)).network for f in (tmp_path / "ours.raw", trained / f"{name}.0")
    )
    assert list(map(str, mine.nodes.values())) == list(map(str, theirs.nodes.values()))
    for (_, a), (_, b) in zip(mine.records(), theirs.records(), strict=True):
        assert (a.type, list(a.fields)) == (b.type, list(b.fields))
        for field, value in b.fields.items():
            assert np.shape(a[field]) == np.shape(value)
            if "Params" in field or field in ("Bias", "Offsets"):
                both = np.concatenate([a[field], value])
                slack = 5 * both.std() / np.sqrt(value.size) if value.size else 0
                moments = [(v.mean(), v.std()) if v.size else 0 for v in (a[field], value)]
                np.testing.assert_allclose(*moments, atol=slack + 1e-7, err_msg=field)
            else:
                np.testing.assert_array_equal(a[field], value, err_msg=field)


@each_network
def test_the_forward_pass_is_kaldis(name, trained, ours, kaldi, tmp_path):
    options = "--use-gpu=no --frames-per-chunk=900"
    if name == "tdnnf":
        options += " --online-ivectors=scp:ivectors.scp --online-ivector-period=10"
    for shell, out in (ours, "ours"), (kaldi, "theirs"):
        shell(
            f"cd {trained}; nnet3-compute {options} {name}.raw ark:feats.ark ark:{tmp_path}/{out}"
        )
    mine, theirs = (dict(kaldiio.load_ark(str(tmp_path / f))) for f in ("ours", "theirs"))
    assert list(mine) == list(theirs)
    for key, expected in theirs.items():
        np.testing.assert_allclose(mine[key], expected, atol=1e-4, rtol=0)


def test_the_seed_decides_the_parameters(trained, ours):
    a, b, c = (ours(f"nnet3-init --srand={s} {trained}/cnn.config -").stdout for s in (-3, -3, 4))
    assert a == b != c


def test_init_adds_layers_to_a_model(trained, ours, kaldi, tmp_path):
    (tmp_path / "more.config").write_text(
        "\ufeff# A new last layer.\r\n\r\n"
        "component name=final type=FixedAffineComponent matrix='a b.mat'\t# Replaces the old.\r\n"
        "component-node\tname=final component=final input=Offset( Append(m,  r) , -1)\r\n"
        "output-node name=other input=Scale(2, Sum(r, Const(1, 3))) objective=quadratic",
        newline="",
    )
    (tmp_path / "plain.config").write_text(
        "component name=final type=FixedAffineComponent matrix='a b.mat'\n"
        "component-node name=final component=final input=Offset(Append(m, r), -1)\n"
        "output-node name=other input=Sum(Scale(2, r), Const(2, 3)) objective=quadratic\n"
    )
    kaldiio.save_mat(str(tmp_path / "a b.mat"), np.arange(90, dtype=np.float32).reshape(9, 10))
    ours(f"nnet3-init {trained}/lstm.raw more.config ours.raw")
    kaldi(f"nnet3-init {trained}/lstm.raw plain.config theirs.raw")
    assert_same_text(*(kaldi(f"nnet3-info {f}.raw").text for f in ("ours", "theirs")), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        "--learning-rate=0.25 --scale=0.5",
        "--batchnorm-test-mode=true",
        "--edits='set-dropout-proportion name=d* proportion=0.25; set-learning-rate name=f* "
        "learning-rate=2;set-learning-rate-factor name=a2 learning-rate-factor=3'",
        "--edits='rename-node old-name=d1 new-name=t; convert-to-fixed-affine name=a*'",
        "--nnet-config=<(echo output-node name=early input=b1) "
        "--edits='remove-output-nodes name=out*; remove-orphans'",
        "--edits='reduce-rank name=a1 rank=5'",
    ],
)
def test_edits_are_kaldis(options, trained, ours, kaldi):
    for shell, out in (ours, "ours"), (kaldi, "theirs"):
        shell(f"nnet3-copy {options} {trained}/tdnnf.raw {out}")
    texts = (kaldi(f"nnet3-copy --binary=false {f} -").text for f in ("ours", "theirs"))
    assert_same_text(*texts, rtol=1e-4, atol=1e-4)
    ours_mode, their_mode = (
        kaldi(f"nnet3-info {f}").text.count("mode=t") for f in ("ours", "theirs")
    )
    assert ours_mode == their_mode


@pytest.mark.parametrize("size", ["bottleneck-dim=5", "energy-threshold=0.6"])
def test_apply_svd_is_kaldis_up_to_signs(size, trained, ours, kaldi):
    edits = f"--edits='apply-svd name=a1 {size} shrinkage-threshold=0.9'"
    ours(f"nnet3-copy {edits} {trained}/tdnnf.raw ours")
    kaldi(f"nnet3-copy {edits} {trained}/tdnnf.raw theirs")
    mine, theirs = (kaldi(f"nnet3-info {f} | LC_ALL=C sort").text for f in ("ours", "theirs"))
    assert "a1_b" in mine
    assert_same_text(mine, theirs, rtol=1e-3)


@each_network
def test_averaging_covers_the_statistics(name, trained, ours, kaldi):
    kaldi(f"nnet3-copy --scale=0.3 {trained}/{name}.raw small")
    for shell, out in (ours, "ours"), (kaldi, "theirs"):
        shell(f"nnet3-average --weights=1:2:5 {trained}/{name}.0 small {trained}/{name}.raw {out}")
    texts = (kaldi(f"nnet3-copy --binary=false {f} -").text for f in ("ours", "theirs"))
    assert_same_text(*texts, rtol=1e-4, atol=1e-4)


def test_acoustic_models(trained, ours, kaldi, tmp_path):
    pdfs = len(kaldi("cat $D/pdf.counts").text.split()) - 2
    (tmp_path / "config").write_text(CONFIGS["tdnnf"].replace("dim=9", f"dim={pdfs}"))
    ours("nnet3-init config raw; nnet3-am-init $D/tree $D/topo raw ours.mdl")
    kaldi("nnet3-am-init $D/tree $D/topo raw - | cmp - ours.mdl")
    kaldi("nnet3-am-adjust-priors ours.mdl $D/pdf.counts 1.mdl")
    ours("nnet3-am-copy --set-raw-nnet=raw 1.mdl - | cmp - 1.mdl")
    ours("nnet3-am-copy --raw=true 1.mdl - | cmp - raw; nnet3-am-copy --binary=false 1.mdl 1.txt")
    assert_same_text(ours("nnet3-am-info 1.txt").text, kaldi("nnet3-am-info 1.txt").text, 2e-3)
    result = ours(f"nnet3-am-copy --set-raw-nnet={trained}/cnn.raw --prepare-for-test 1.mdl 2.mdl")
    assert "Removing the" in result.lines("WARNING")[0]
    info = kaldi("nnet3-am-info 2.mdl").text
    assert "prior-dimension: 0" in info and "test-mode=true" in info
    assert "is a raw network" in ours.error("nnet3-am-info raw")
