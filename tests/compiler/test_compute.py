"""nnet3-compute against Kaldi's, and on bad input."""

import re

import kaldiio
import numpy as np
import pytest
from compiler.configs import assert_same, config_of, read
from compiler.random_graphs import DIM, GraphMaker
from nnet3.networks import affine

from kaldi_py.nnet.inference.chunks import Chunking
from kaldi_py.nnet.inference.forward import Forward, Utterance
from kaldi_py.nnet.model import read_model

COMPUTE = "nnet3-compute --use-gpu=no"
WHOLE = "--frames-per-chunk=9996"
ONLINE = "--online-ivectors=ark:online.ark --online-ivector-period=10"
EDGES = "--extra-left-context-initial=0 --extra-right-context-final=1"


def compare(ours, kaldi, arguments, only_kaldi=""):
    mine = ours(f"{COMPUTE} {arguments} ark:feats.ark ark:ours")
    theirs = kaldi(f"{COMPUTE} {only_kaldi} {arguments} ark:feats.ark ark:theirs")
    assert_same(read(ours.folder / "ours"), read(ours.folder / "theirs"))
    assert mine.lines("LOG")[-1].split(") ", 1)[1] in theirs.log


@pytest.mark.parametrize(
    "arguments",
    [
        "rnn.raw",
        "--frame-subsampling-factor=3 --apply-exp=true --acoustic-scale=0.5 two_way.raw",
        "--ivectors=ark:speakers.ark --utt2spk=ark:utt2spk ivector_rnn.raw",
        f"{ONLINE} ivector_rnn.raw",
    ],
)
def test_the_default_is_the_whole_utterance(arguments, linked, ours, kaldi):
    compare(ours, kaldi, arguments, WHOLE)


@pytest.mark.parametrize(
    "arguments",
    [
        "--frames-per-chunk=10 --frame-subsampling-factor=3 --extra-left-context=2 tdnn.raw",
        "--frames-per-chunk=1 rnn.raw",
        "--frames-per-chunk=20 first_frame.raw",
        "--extra-left-context=7 rnn.raw",
        f"--frames-per-chunk=8 --frame-subsampling-factor=3 --extra-left-context=9 {EDGES} rnn.raw",
        f"--frames-per-chunk=17 --extra-left-context=4 --extra-right-context=5 {EDGES} two_way.raw",
        "--ivectors=ark:vectors.ark ivector.raw",
        f"{ONLINE} ivector.raw",
        f"{ONLINE} --frames-per-chunk=21 --frame-subsampling-factor=3 ivector_rnn.raw",
    ],
)
def test_chunks_and_ivectors_are_kaldis(arguments, linked, ours, kaldi):
    compare(ours, kaldi, arguments)


def test_priors_are_subtracted_before_the_scale(linked, ours, kaldi):
    config = "input-node name=input dim=13\noutput-node name=output input=a\n"
    (linked / "config").write_text(config + affine("a", "input", 13, 104))
    kaldi(
        "nnet3-init config - | nnet3-am-init $D/final.mdl - - |"
        " nnet3-am-adjust-priors - $D/pdf.counts am.mdl"
    )
    compare(ours, kaldi, "--use-priors=true --acoustic-scale=0.1 am.mdl")


@pytest.mark.parametrize("seed", range(500, 532))
def test_a_random_graph_gives_kaldis_output(seed, kaldi, tmp_path):
    maker = GraphMaker(seed, directions=(-1, 0, 1), for_kaldi=True)
    (tmp_path / "config").write_text(config_of(maker.graph))
    sizes = {"feats": (41, DIM), "vectors": DIM}
    x, vector = (np.float32(maker.random.normal(size=size)) for size in sizes.values())
    for name, values in zip(sizes, (x, vector), strict=True):
        kaldiio.save_ark(str(tmp_path / name), {"u": values})
    options = "--frames-per-chunk=18 --extra-left-context=6 --extra-right-context=6"
    info = kaldi(
        "nnet3-init config raw; nnet3-info raw\n"
        f"{COMPUTE} {options} --ivectors=ark:vectors raw ark:feats ark:out"
    )
    graph = read_model(str(tmp_path / "raw")).network.lower()
    context = np.array(re.findall(r"^\w+-context: (\d+)", info.text, re.MULTILINE), int)
    # Kaldi takes a lone computable frame before a gap for all there is in its window of 40.
    assert tuple(context) == graph.context() or context[1] > 30
    forward = Forward(graph, chunking=Chunking(18, *(context + 6 - graph.context())))
    assert_same(dict(forward.map([Utterance("u", x, {"ivector": vector})])), read(tmp_path / "out"))


def test_a_hidden_node_can_be_the_output(linked, ours):
    ours(f"{COMPUTE} --output-node=final rnn.raw ark:feats.ark ark,t:hidden")
    ours(f"{COMPUTE} rnn.raw ark:feats.ark ark:out")
    hidden = read(linked / "hidden")
    normalised = {k: y - np.log(np.exp(y).sum(axis=1, keepdims=True)) for k, y in hidden.items()}
    assert_same(normalised, read(linked / "out"))


def test_a_bad_utterance_is_skipped_and_counted(linked, ours):
    features = read(linked / "feats.ark")
    features |= {"a2": features["a2"] * np.nan, "b2": np.zeros((0, 0), np.float32)}
    kaldiio.save_ark(str(linked / "bad.ark"), features | {"d1": features["a1"]})
    result = ours(f"{COMPUTE} --ivectors=ark:vectors.ark ivector.raw ark:bad.ark ark:out")
    assert list(read(linked / "out")) == ["a1", "b1", "c1"]
    assert "Done 3 utterances, failed for 3" in result.log
    for key, line in zip(("a2", "b2", "d1"), result.lines("WARNING"), strict=True):
        assert key in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tdnn.raw ark:online.ark", "a1: it has 3-dimensional features, but the network takes 13"),
        ("ivector.raw ark:feats.ark", "a1: it has 0 values for the input ivector"),
        ("--ivectors=ark:vectors.ark tdnn.raw ark:feats.ark", "but the network takes 0"),
        (f"{ONLINE} --online-ivector-period=1 ivector.raw ark:feats.ark", "a1 has 131 frames"),
        ("--online-ivectors=ark:online.ark ivector.raw ark:feats.ark", "--online-ivector-period"),
        ("--use-priors=true tdnn.raw ark:feats.ark", "tdnn.raw is raw"),
        ("--output-node=other tdnn.raw ark:feats.ark", "tdnn.raw has no node named other"),
    ],
)
def test_a_mismatch_is_named(arguments, cause, linked, ours):
    assert cause in ours.error(f"{COMPUTE} {arguments} ark:out")
