"""Segments, batches and the compiled loop change neither the output nor the memory needed."""

import tracemalloc

import numpy as np
import pytest
from compiler.configs import ALL, assert_same, graph_of, read

from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.descriptors import Edge, Source
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.inference import forward as forward_module
from kaldi_py.nnet.inference.forward import Forward, Utterance
from kaldi_py.nnet.runtime import native_loop
from kaldi_py.nnet.runtime.executor import Execution


def utterance_for(graph, frames):
    random = np.random.default_rng(frames)
    vectors = {n: random.normal(size=node.dim) for n, node in graph.nodes.items() if n == "ivector"}
    return Utterance(str(frames), np.float32(random.normal(size=(frames, 13))), vectors)


def in_one_request(graph, utterance, stride, monkeypatch):
    """With no fusing, no optimisation and no compiled loop."""
    (left, right), frames = graph.context(), len(utterance.features)
    inputs = {name: np.float32([vector]) for name, vector in utterance.vectors.items()}
    rows = dict.fromkeys(inputs, index([0]))
    wanted = np.arange(0, frames, stride)
    times = np.arange(-left, wanted[-1] + right + 1)
    rows["input"], inputs["input"] = index(times), utterance.features.take(times, 0, mode="clip")
    computation = compile_request(graph, Request(rows, {"output": index(wanted)}), optimize=False)
    with monkeypatch.context() as patch:
        patch.setattr(native_loop, "can_run", lambda nodes: False)
        return Execution(computation, Run()).forward(inputs)["output"]


@pytest.mark.parametrize("name", ALL)
def test_any_segment_size_gives_the_whole_utterance(name, ours, monkeypatch):
    graph = graph_of(name, ours)
    utterances = [utterance_for(graph, frames) for frames in (43, 1, 20)]
    monkeypatch.setattr(forward_module, "_SHORTEST_SEGMENT", 1)
    for stride, sizes in (1, (1, 7, 30, 1000)), (3, (3, 20)):
        whole = {u.key: in_one_request(graph, u, stride, monkeypatch) for u in utterances}
        forward = Forward(graph, subsampling=stride)
        for forward._segment_rows in sizes:
            assert_same(dict(forward.map(utterances)), whole)


@pytest.mark.parametrize("size", [1, 4, 1000])
def test_clamped_edges_are_those_of_the_utterance_not_of_a_segment(size, monkeypatch):
    monkeypatch.setattr(forward_module, "_SHORTEST_SEGMENT", 1)
    graph = Graph()
    graph.add_input("input", 1)
    graph.add("ahead", None, Source("input", 0, 1, (2,), Edge.CLAMP))
    graph.add("output", None, Source("ahead", 0, 1, (-3, 1), Edge.CLAMP))
    forward = Forward(graph)
    forward._segment_rows = size
    utterances = [Utterance(str(n), np.arange(n, dtype=np.float32)[:, None]) for n in (17, 1, 6)]
    for key, y in forward.map(utterances):
        last = int(key) - 1
        expected = ((np.arange(last + 1)[:, None] + (-3, 1)).clip(0, last) + 2).clip(0, last)
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("name", ["tdnnf", "cnn", "ivector_rnn"])
def test_memory_does_not_grow_with_the_utterance(name, ours):
    graph = graph_of(name, ours)
    forward, peaks = Forward(graph), []
    forward._segment_rows = 2000
    for frames in (9, 8000, 80_000):
        utterance = utterance_for(graph, frames)
        tracemalloc.start()
        assert sum(map(len, forward.blocks(utterance))) == frames
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_long_output_is_written_in_blocks(ours, tmp_path):

    config = (
        "input-node name=input dim=1\n"
        "output-node name=output input=Append(Offset(input, -1), Const(2, 2999))\n"
    )
    frames = "\n".join(map(str, range(6000)))
    (tmp_path / "feats").write_text(f"a [ 5 ]\nb [ {frames} ]\nc [ 7 ]\n")
    ours("nnet3-init - - | nnet3-compute --use-gpu=no - ark:feats ark:out", stdin=config.encode())
    found = read(tmp_path / "out")
    assert [(key, y[-1, 0]) for key, y in found.items()] == [("a", 5), ("b", 5998), ("c", 7)]
    np.testing.assert_array_equal(found["b"][1:, 0], np.arange(5999))
    assert (found["b"][:, 1:] == 2).all()
