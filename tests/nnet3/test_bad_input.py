"""Bad configs and damaged files give one error that says where and why."""

import contextlib
import io
import random
import re

import pytest

from kaldi_py.errors import KaldiError
from kaldi_py.io.tokens import Reader, Writer
from kaldi_py.nnet.model import read_network
from kaldi_py.nnet.nnet3.config import parse_config
from kaldi_py.nnet.nnet3.descriptors import format_descriptor, node_names, parse_descriptor
from kaldi_py.nnet.nnet3.info import describe
from kaldi_py.nnet.nnet3.network import Nnet3, seeded
from tests.nnet3.networks import CONFIGS

START = """input-node name=input dim=4
component name=relu type=RectifiedLinearComponent dim=4
output-node name=output input=input
"""
NODE = "component-node name=bad component=relu input="


def build(text):
    network = Nnet3("config")
    network.configure(parse_config(enumerate(text.splitlines(), 1), "config"), seeded(0))
    return network


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("component name=bad type=GruNonlinearityComponent", "'GruNonlinearityComponent' is not"),
        ("component name=bad type=AffineComponent input-dim=3", "output-dim= is missing"),
        ("component name=bad type=TanhComponent dim=3 dimm=4", "dimm= has no meaning"),
        ("component name=bad type=TanhComponent dim=3.5", "in dim=, expected an integer"),
        ("component name=bad type=BatchNormComponent dim=6 block-dim=4", "blocks of 4"),
        ("component name=bad type=FixedAffineComponent matrix=missing.mat", "missing.mat"),
        ("component name=bad type=LinearComponent input-dim=999999 output-dim=999999", "more than"),
        ("component name=bad type=PermuteComponent column-map=0,0", "each of 0 to 1 once"),
        ("component name=bad type=DropoutComponent dim=1 dropout-proportion=2", "outside 0 to 1"),
        ("node name=bad", "expected component, input-node"),
        ("component-node name=bad component=rule input=input", "no component 'rule'"),
        ("dim-range-node name=bad input-node=input dim-offset=2 dim=3", "not 2 to 4"),
        ("output-node name=bad input=input objective=cubic", "linear or quadratic"),
        (NODE + "inptu", "not 'inptu'"),
        (NODE + "output", "not 'output'"),
        (NODE + "Append(input, input)", "takes 4 inputs, but gets 8"),
        (NODE + "Sum(input, Const(1, 3))", "dimensions 4 and 3"),
        (NODE + "Offset(input, 1", "expected ')'"),
        (NODE + "Offset(input, 1) input", "follows the end"),
        (NODE + "Offset(input, 2000000)", "outside"),
        (NODE + "Splice(input)", "'Splice' is not a descriptor function"),
        (NODE + "IfDefined(" * 5000 + "input" + ")" * 5000, "nested more than 100 deep"),
        (NODE + "Sum(input, bad)", "delay"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_config_error_gives_the_line_and_the_name(line, cause):
    with pytest.raises(KaldiError, match=rf"^config, line 4 \([a-z-]+ bad\): .*{re.escape(cause)}"):
        build(START + line)


def test_a_name_is_used_once_and_ends_are_needed():
    with pytest.raises(KaldiError, match=r"line 4 .* already used at config, line 1"):
        build(START + "input-node name=input dim=5")
    with pytest.raises(KaldiError, match="config has no output-node"):
        build(START.splitlines()[0])


def test_the_slips_of_the_xconfig_scripts_are_read(caplog):
    network = build(START + "component name=c type=TanhComponent dim=28.0 dim=4")
    assert network.components["c"]["Dim"] == 28
    assert "config, line 4: dim= is given twice" in caplog.text


def test_the_deepest_descriptor_works():
    deep = "Sum(input, " * 99 + "Offset(input, 2)" + ")" * 99
    assert "right-context: 2" in describe(build(START.replace("input=input", f"input={deep}")))


def test_descriptors_are_normalised_as_in_kaldi(kaldi, tmp_path):
    texts = [
        "Offset(Append(t, Offset(x, 1, 2)), -1)",
        "Scale(0.5, Sum(Offset(Scale(4, t), 1), Round(x, 3)))",
        "Offset(Failover(ReplaceIndex(t, t, 0), IfDefined(ReplaceIndex(x, x, 1))), 2)",
        "IfDefined(Append(Offset(t, 0), Switch(x, Offset(t, 1))))",
        "Sum(Append(t, x), Append(Const(0.25, 2), Sum(t)))",
    ]
    lines = [f"input-node name={name} dim=2" for name in "tx"]
    lines += [f"output-node name=o{i} input={text}" for i, text in enumerate(texts)]
    (tmp_path / "config").write_text("\n".join(lines))
    theirs = re.findall("input=(.*) objective", kaldi("nnet3-init --binary=false config -").text)
    assert [format_descriptor(parse_descriptor(text, {"t": 2, "x": 2})) for text in texts] == theirs
    assert node_names(theirs[2]) == ["t", "x"]


def test_an_unsupported_component_in_a_file_is_named(ours, kaldi, tmp_path):
    (tmp_path / "config").write_text(START + "component name=clip type=ClipGradientComponent dim=4")
    kaldi("nnet3-init config raw")
    assert "component clip, type 'ClipGradientComponent'" in ours.error("nnet3-info raw")


def test_a_failed_edit_leaves_the_model(ours, tmp_path):
    (tmp_path / "config").write_text(START)
    before = ours("nnet3-init config - | tee raw").stdout
    error = ours.error("nnet3-copy --edits='remove-orphans; remove-output-nodes name=*' raw raw")
    assert "--edits, line 2" in error and "no output-node" in error
    assert (tmp_path / "raw").read_bytes() == before


ROUNDS = 60
WORDS = ["0", "-1", "1", "2", "7", "nan", "1e39", "99999999999", "", "(", "x", "[ ]", "\n", "\0"]


def damaged(data, rng):
    """Replace a word, or cut out or change a few bytes."""
    if rng.random() < 0.7:
        word = rng.choice(list(re.finditer(rb"(?<=[=>] )[^\s]+|(?<==)[^\s]+|<\w+>", data)))
        return data[: word.start()] + rng.choice(WORDS).encode() + data[word.end() :]
    at = rng.choice([match.end() for match in re.finditer(rb"[>=]", data)]) + rng.randrange(6)
    return data[:at] + rng.randbytes(rng.randrange(2)) + data[at + rng.choice([1, 1, 9, 10**6]) :]


@pytest.mark.parametrize("form", ["config", "text", "binary"])
@pytest.mark.parametrize("name", CONFIGS)
def test_damage_gives_a_result_or_an_error(name, form):
    data, rng, refused = CONFIGS[name].encode(), random.Random(name + form), 0
    if form != "config":
        file = io.BytesIO()
        build(CONFIGS[name]).write(Writer(file.write, form == "binary"))
        data = file.getvalue()
    for _ in range(ROUNDS):
        refused += 1
        with contextlib.suppress(KaldiError):
            if form == "config":
                network = build(damaged(data, rng).decode(errors="replace"))
            else:
                reader = Reader(io.BytesIO(damaged(data, rng)).read, "file")
                reader.binary = form == "binary"
                network = read_network(reader)
            describe(network)
            network.set_statistics(network.statistics())
            refused -= 1
    assert refused > ROUNDS / 3
