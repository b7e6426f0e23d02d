"""The forward pass and the model tools against real Kaldi's."""

import re

import numpy as np
import pytest
from support import ROOT

from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.tables import read_table
from kaldi_py.nnet.nnet1.info import describe
from kaldi_py.nnet.nnet1.network import read_nnet1

pytestmark = pytest.mark.usefixtures("nets")

NETS = ["dnn", "nested", "lstm", "blstm", "context", "blocks", "fixed"]
NUMBER = r"-?(?:\d[\d.]*(?:e[-+]\d+)?|nan|inf)"


@pytest.mark.parametrize(
    ("net", "options"),
    [
        *((net, "--no-softmax=true") for net in NETS),
        ("blocks", ""),
        ("dnn", "--apply-log=true --class-frame-counts=$D/pdf.counts --prior-scale=0.5"),
        ("dnn", "--class-frame-counts=$D/pdf.counts --prior-floor=0.002"),
    ],
)
def test_forward_matches_kaldi(ours, kaldi, make_data, tmp_path, net, options):
    make_data([1, 70, 3, 25])
    command = f"nnet-forward --feature-transform=splice.nnet {options} {net}.nnet ark:feats.ark"
    kaldi(f"{command} ark:kaldi.ark"), ours(f"{command} ark:ours.ark")
    actual, expected = (
        dict(read_table(f"ark:{tmp_path}/{n}.ark", MATRIX)) for n in ("ours", "kaldi")
    )
    assert list(actual) == list(expected)
    for key in expected:
        np.testing.assert_allclose(actual[key], expected[key], atol=2e-5, rtol=1e-6)


@pytest.mark.parametrize("net", NETS)
def test_files_and_info_are_kaldis(kaldi, tmp_path, net):
    path = tmp_path / f"{net}.nnet"
    assert kaldi(f"nnet-copy {path.name} -").stdout == path.read_bytes()
    read_nnet1(str(path)).save(f"{tmp_path}/ours.txt", binary=False)
    kaldi(f"nnet-copy --binary=false {path.name} kaldi.txt")
    assert (tmp_path / "ours.txt").read_text().split() == (
        tmp_path / "kaldi.txt"
    ).read_text().split()

    actual, expected = (
        describe(read_nnet1(f"{tmp_path}/kaldi.txt")),
        kaldi(f"nnet-info {path}").text,
    )
    assert re.sub(NUMBER, "", actual).split() == re.sub(NUMBER, "", expected).split()
    # The shape of a constant vector's distribution is rounding noise.
    mine, theirs = (re.sub("skewness.*?[)]", "", text) for text in (actual, expected))
    np.testing.assert_allclose(
        *(np.array(re.findall(NUMBER, text), float) for text in (mine, theirs)), 1e-4, 1e-6
    )


@pytest.mark.parametrize(
    "command",
    [
        "nnet-concat splice.nnet 'cat nested.nnet |' -",
        "nnet-copy --remove-first-components=1 --remove-last-layers=1 --dropout-rate=0.1 "
        "fixed.nnet -",
        "nnet-copy --remove-last-components=1 splice.nnet -",
        "nnet-set-learnrate --coef=0.5 --bias-coef=0.1 blstm.nnet -",
        "nnet-set-learnrate --components=1:3 --weight-coef=0 nested.nnet -",
        "echo '<splice> 4 2 [ 0 1 ] <Dropout> 4 4 <DropoutRetention> 0.75' | nnet-copy - -",
    ],
)
def test_a_tool_writes_kaldis_bytes(ours, kaldi, command):
    assert ours(command).stdout == kaldi(command).stdout


def test_cmvn_to_nnet_matches_kaldi(ours, kaldi, tmp_path):
    (tmp_path / "stats").write_text("[ 10 -30 0 20\n 70 90 0 0 ]")
    command = "cmvn-to-nnet --std-dev=2 --var-floor=0.01 --learn-rate-coef=0.5 stats -"
    assert ours(command).text == kaldi(command).text


def test_a_nested_network_can_be_taken_out(ours, tmp_path):
    ours(
        "echo '<ParallelComponent> <InputDim> 18 <OutputDim> 19 <NestedNnet> leaf.nnet "
        "middle.nnet' | nnet-initialize - - | nnet-copy --from-parallel-component=2 - second.nnet"
    )
    assert (tmp_path / "second.nnet").read_bytes() == (tmp_path / "middle.nnet").read_bytes()
    result = ours("nnet-copy --from-parallel-component=2:1 middle.nnet - | nnet-info -")
    assert result.text.startswith("num-components 2\ninput-dim 5\noutput-dim 6\n")


def test_the_dropout_rate_reaches_nested_networks(ours):
    result = ours(
        "echo '<ParallelComponent> <InputDim> 39 <OutputDim> 104 <NestedNnet> fixed.nnet' |"
        "nnet-initialize - - | nnet-copy --dropout-rate=0.125 - - | nnet-info -"
    )
    assert "<DropoutRate> 0.125" in result.text


def test_both_initialisers_agree_and_kaldi_takes_the_example_protos(ours, kaldi):
    proto = ROOT / "conf/nnet1/parallel.proto"
    first = ours(f"nnet-init --srand=3 '{proto}' -").stdout
    assert first == ours(f"nnet-initialize --seed=3 '{proto}' -").stdout
    assert first != ours(f"nnet-initialize --seed=4 '{proto}' -").stdout
    kaldi(f"cd '{proto.parent}'; for p in *.proto; do nnet-initialize $p - > /dev/null; done")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("nnet-concat dnn.nnet leaf.nnet out", "dnn.nnet gives 104 outputs, but leaf.nnet takes 5"),
        ("nnet-copy --remove-last-components=5 dnn.nnet out", "5 of the 4 components"),
        ("nnet-copy --from-parallel-component=3 nested.nnet out", "no nested network 3"),
        ("nnet-copy --from-parallel-component=1 dnn.nnet out", "no <ParallelComponent>"),
        ("nnet-set-learnrate --components=0 dnn.nnet out", "no component 0"),
        ("nnet-info $D/final.mdl", "found an acoustic model"),
        ("nnet-info dnn.proto", "a prototype"),
        ("echo '<Nnet> <Rbm> 3 3 ' | nnet-info -", "'<Rbm>' is not a supported component"),
        ("echo '[ 1 0 ; 1 0 ]' | cmvn-to-nnet - out", "frame count"),
        ("nnet-forward splice.nnet ark:/dev/null ark:out", "it is empty"),
        ("echo 'u [ 1 2 3 4 inf ]' | nnet-forward leaf.nnet ark:- ark:out", "features of u hold"),
        ("echo u [ $(seq -13 -1) ] | nnet-forward --apply-log splice.nnet ark:- ark:out", "for u"),
        ("nnet-forward --class-frame-counts=$D/pdf.counts leaf.nnet ark:- ark:out", "104 counts"),
    ],
)
def test_bad_input_is_one_error(ours, tmp_path, command, message):
    assert message in ours.error(command)
    assert not (tmp_path / "out").exists()
