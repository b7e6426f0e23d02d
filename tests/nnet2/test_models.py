"""The model tools against Kaldi's, and on bad input."""

import re

import numpy as np
import pytest
from support import relative_error

from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.tables import read_table
from kaldi_py.nnet.model import read_model

SHAPES = ["pnorm", "tanh", "multisplice", "mixed_up"]
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?")


@pytest.fixture
def models(recipe_models, tmp_path):
    for file in recipe_models.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    return tmp_path


def assert_same_model(ours, theirs, tolerance=1e-5):
    a, b = read_model(str(ours)), read_model(str(theirs))
    np.testing.assert_allclose(a.priors, b.priors, rtol=tolerance)
    for x, y in zip(a.network.components, b.network.components, strict=True):
        assert (x.type, list(x.fields)) == (y.type, list(y.fields))
        for tag in x.fields:
            atol = tolerance * np.max(np.abs(y[tag]), initial=0)
            np.testing.assert_allclose(x[tag], y[tag], atol=atol, err_msg=f"{x.type} {tag}")


@pytest.mark.parametrize("shape", SHAPES)
def test_copies_have_the_same_bytes_in_both_forms(ours, kaldi, models, shape):
    kaldi(f"nnet-am-copy --binary=false {shape}.mdl text; nnet-am-copy text from_text")
    ours(f"""
        nnet-am-copy {shape}.mdl - | cmp - {shape}.mdl
        nnet-am-copy --binary=false text - | cmp - text
        nnet-am-copy --binary=false {shape}.mdl - | cmp - text
        nnet-am-copy text - | cmp - from_text
    """)


@pytest.mark.parametrize("shape", SHAPES)
def test_info_has_kaldis_words_and_numbers(ours, kaldi, models, shape):
    script = f"nnet-am-info {shape}.mdl; nnet-am-info --print-learning-rates {shape}.mdl"
    # Kaldi misplaces a bracket in the deviation of a fixed bias.
    mine, theirs = (re.sub(r"bias-stddev=.*", "", shell(script).text) for shell in (ours, kaldi))
    assert NUMBER.sub("#", mine) == NUMBER.sub("#", theirs)
    numbers = (np.array(NUMBER.findall(text), float) for text in (mine, theirs))
    np.testing.assert_allclose(*numbers, rtol=1e-4)


@pytest.mark.parametrize(
    "shape, options",
    [
        ("pnorm", "--divide-by-priors --apply-log"),
        ("tanh", "--chunk-size=50"),
        ("multisplice", "--apply-log"),
        ("multisplice", "--pad-input=false"),
        ("mixed_up", "--divide-by-priors"),
    ],
)
def test_compute_matches_kaldi(ours, kaldi, models, shape, options):
    outputs = []
    for shell in ours, kaldi:
        shell(f"nnet-am-compute {options} {shape}.mdl ark:feats.ark ark:out")
        outputs.append(dict(read_table(f"ark:{models}/out", MATRIX)))
    assert list(outputs[0]) == list(outputs[1])
    for key, expected in outputs[1].items():
        assert relative_error(outputs[0][key], expected) < 1e-5


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_init_gives_kaldis_network_but_for_the_random_numbers(ours, kaldi, models, shape):
    ours(f"nnet-init --srand=3 {shape}.config ours")
    kaldi(f"nnet-init {shape}.config theirs; raw-nnet-copy ours - | cmp - ours")
    mine, theirs = (read_model(str(models / name)) for name in ("ours", "theirs"))
    for a, b in zip(mine.network.updatable(), theirs.network.updatable(), strict=True):
        assert a["LinearParams"].std() == pytest.approx(b["LinearParams"].std(), rel=0.2)
        a.fields.update(LinearParams=b["LinearParams"], BiasParams=b["BiasParams"])
    mine.write(str(models / "ours"), binary=True)
    assert (models / "ours").read_bytes() == (models / "theirs").read_bytes()


def test_init_follows_the_seed_and_not_the_typing(ours, tmp_path):
    lines = ["AffineComponent input-dim=3 output-dim=4", "SoftmaxComponent dim=4"]
    (tmp_path / "clean").write_text("\n".join(lines) + "\n")
    typed = "\ufeff# né\r\n\r\n" + "\r\n".join(lines).replace(" ", "\t ") + "\t# last"
    (tmp_path / "a b").write_bytes(typed.encode())
    ours("nnet-init clean a; cat 'a b' | nnet-init - b; nnet-init --srand=1 clean c")
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_init_takes_an_nnet1_proto(ours, tmp_path):
    ours("echo '<AffineTransform> <InputDim> 3 <OutputDim> 2' | nnet-init - net")
    assert read_model(str(tmp_path / "net")).network.dialect == "nnet1"
    assert "is an nnet1 network" in ours.error("nnet-am-info net")


@pytest.mark.parametrize(
    "line, expected",
    [
        ("TanhComponnet dim=4", "'TanhComponnet' is not one of the types"),
        ("TanhComponent dim=5", "takes 5 inputs, but gets 4"),
        ("TanhComponent dims=4", "dim= is missing"),
        ("TanhComponent dim=four", "dim must be an integer"),
        ("AffineComponent input-dim=4 output-dim=2 learn-rate=1", "but not 'learn-rate'"),
        ("AffineComponent input-dim=4000000 output-dim=4000000", "more than the limit"),
        ("FixedAffineComponent matrix=absent.mat", "absent.mat"),
        ("SpliceComponent input-dim=4 context=1:0", "rising offsets"),
    ],
)
def test_a_config_error_gives_the_line(ours, line, expected):
    error = ours.error("nnet-init - net", stdin=f"TanhComponent dim=4\n\n{line}\n".encode())
    assert "line 3" in error and expected in error


CHAIN_STATES = """<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5
<Transition> 1 0.5 </State> <State> 1 </State>"""
CHAIN_TREE = """ContextDependency 2 1 ToPdf TE 1 3 ( NULL
SE -1 [ 0 ] { SE 0 [ 1 ] { CE 0 CE 1 } SE 0 [ 0 1 ] { CE 2 CE 3 } } TE -1 2 ( CE 4 CE 5 ) )
EndContextDependency\n"""


@pytest.mark.parametrize("source", ["$D/tree $D/topo", "$D/final.mdl", "tree topo"])
def test_am_init_gives_kaldis_bytes(ours, kaldi, models, source):
    (models / "tree").write_text(CHAIN_TREE)
    (models / "topo").write_text(
        f"<Topology> <TopologyEntry> <ForPhones> 1 2 </ForPhones> {CHAIN_STATES} "
        "</TopologyEntry> </Topology>"
    )
    config = "tanh.config" if "$D" in source else "'echo SoftmaxComponent dim=6 |'"
    kaldi(f"nnet-init {config} raw; nnet-am-init {source} raw theirs")
    ours(f"nnet-am-init {source} raw - | cmp - theirs")


@pytest.mark.parametrize(
    "command",
    [
        "nnet-am-copy --learning-rate=0.5 --learning-rate-scales=AffineComponent=3 $M",
        "nnet-am-copy --learning-rate-factor=2 --scales=1:0:-2:3 $M",
        "nnet-am-copy --learning-rates=1:2:3:4 --remove-preconditioning $M",
        "nnet-am-copy --truncate=5 --remove-dropout $M",
        "nnet-am-copy --collapse $M",
        "nnet-am-copy --collapse --match-updatableness=false $M",
        "nnet-am-copy --stats-from=$M multisplice.0.mdl",
        "nnet-am-average multisplice.0.mdl $M $M",
        "nnet-am-average --weights=3:1 --skip-last-layer mixed_up.mdl mixed_up.0.mdl",
        "nnet-am-average --skip-layers=2:-1 pnorm.0.mdl pnorm.mdl",
        "nnet-am-switch-preconditioning --num-samples-history=50000 $M",
        "nnet-am-switch-preconditioning --rank-in=3 --rank-out=4 --alpha=2 tanh.mdl",
        "nnet-modify-learning-rates --last-layer-factor=0.1 tanh.0.mdl tanh.mdl",
        "nnet-modify-learning-rates --retroactive --first-layer-factor=2 "
        "--average-learning-rate=0.01 multisplice.0.mdl $M",
        "nnet-adjust-priors $M scales.vec",
    ],
)
def test_an_edit_matches_kaldis(ours, kaldi, models, command):
    ours(f"M=multisplice.mdl; {command} ours")
    kaldi(f"M=multisplice.mdl; {command} theirs")
    assert_same_model(models / "ours", models / "theirs")


def test_sum_really_sums(ours, models):
    ours("nnet-am-average --sum --weights=3:-1 tanh.mdl tanh.mdl sum")
    ours("nnet-am-copy --scales=2:2 tanh.mdl twice")
    total, twice = (read_model(str(models / n)).network.updatable() for n in ("sum", "twice"))
    for a, b in zip(total, twice, strict=True):
        assert relative_error(a["LinearParams"], b["LinearParams"]) < 1e-6


def test_a_frozen_layer_stays_frozen_and_unchanged_models_keep_their_rates(ours, models):
    ours("nnet-am-copy --learning-rates=0:0.25 tanh.mdl a; nnet-modify-learning-rates a a a")
    assert ours("nnet-am-info --print-learning-rates a").text == "0:0.25\n"


def test_priors_are_floored(ours, models):
    pdfs = len(read_model(str(models / "tanh.mdl")).priors)
    ours("nnet-adjust-priors tanh.mdl - tanh.mdl", stdin=f"[ 1 {'0 ' * (pdfs - 1)}]".encode())
    priors = read_model(str(models / "tanh.mdl")).priors
    np.testing.assert_allclose(priors[:2], [1, 1e-15])


@pytest.mark.parametrize(
    "command, expected",
    [
        (
            "nnet-am-average pnorm.mdl tanh.mdl",
            "<Context> of component 0 (SpliceComponent) is [-1  0  1] in pnorm.mdl, but [-2 -1  0]",
        ),
        ("nnet-am-average tanh.mdl mixed_up.mdl", "<LinearParams> of component 3"),
        ("nnet-am-average --weights=1:2 tanh.mdl", "2 values, but there are 1 models"),
        ("nnet-am-average tanh.mdl 'head -c 9000 tanh.mdl |'", "cut short"),
        ("nnet-am-copy --learning-rates=1 tanh.mdl", "1 values, but tanh.mdl has 2 trainable"),
        (
            "nnet-am-copy --binary=false tanh.mdl - | sed 's/<Alpha> 4/&e300/' > t; nnet-am-copy t",
            "4e+300 is too large",
        ),
        ("nnet-am-copy --truncate=9 tanh.mdl", "has 5 components"),
        ("nnet-adjust-priors tanh.mdl 'echo [ 1 2 ] |'", "has 2 values, but the network has"),
        ("nnet-am-init $D/final.mdl 'echo TanhComponent dim=4 | nnet-init - - |'", "has 4 outputs"),
    ],
)
def test_a_failure_names_the_cause_and_leaves_the_output(ours, models, command, expected):
    before = (models / "tanh.mdl").read_bytes()
    assert expected in ours.error(f"{command} tanh.mdl")
    assert (models / "tanh.mdl").read_bytes() == before


def test_averaging_refuses_a_diverged_job(ours, digits, tmp_path):
    model = read_model(str(digits / "final.mdl"))
    layer = model.network.updatable()[0]
    layer.fields["BiasParams"] = layer["BiasParams"] * np.float32("nan")
    model.write(str(tmp_path / "bad.mdl"), binary=True)
    assert "bad.mdl holds a NaN" in ours.error("nnet-am-average $D/final.mdl bad.mdl out")
