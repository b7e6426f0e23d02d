"""nnet3-compile, and what the compiler and the checker refuse."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from compiler.random_graphs import affine
from nnet3.networks import layer

from kaldi_py.errors import KaldiError
from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.checker import BadComputation, check
from kaldi_py.nnet.compiler.computation import Gather, Loop, Propagate, Release, Span
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.compiler.listing import draw_graph
from kaldi_py.nnet.components.activations import Tanh
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.indexes import index

# One network in each dialect: three frames of 4 columns, then a 5 x 12 affine layer.
GENERATIONS = {
    "nnet-initialize - -": (
        "<Splice> <InputDim> 4 <OutputDim> 12 <BuildVector> -1:1 </BuildVector>\n"
        "<AffineTransform> <InputDim> 12 <OutputDim> 5\n"
    ),
    "nnet-init - -": (
        "SpliceComponent input-dim=4 left-context=1 right-context=1\n"
        "AffineComponent input-dim=12 output-dim=5\n"
    ),
    "nnet3-init - -": (
        "input-node name=input dim=4\noutput-node name=output input=a\n"
        + layer(
            "a",
            "Affine",
            "Append(Offset(input, -1), input, Offset(input, 1))",
            "input-dim=12 output-dim=5",
        )
    ),
}


def totals(result):
    return {name: int(value) for name, value in re.findall(r"(?m)^(\S+): (\d+)$", result.text)}


@pytest.mark.parametrize("init", GENERATIONS)
def test_each_generation_is_counted_and_drawn(init, ours, tmp_path):
    options = "--frames=10 --sequences=2 --derivatives=parameters --graphviz=net.dot"
    result = ours(f"{init} | nnet3-compile {options} -", stdin=GENERATIONS[init].encode())
    work = 20 * 2 * 5 * 13
    assert totals(result)["forward-operations"] in (work, work + 2 * 2 * 4)  # nnet1 adds its edges
    assert totals(result)["backward-operations"] == work
    assert 4 * 20 * (12 + 5 + 5) <= totals(result)["peak-bytes"] <= 4 * 24 * (4 + 12 + 5 + 5)
    drawing = (tmp_path / "net.dot").read_text()
    assert "Affine, dim 5" in drawing and re.search(r'n0 -> n\d \[label="t-1.*t\+1"', drawing)


def test_a_stream_repeats_no_work_and_needs_less_memory(linked, ours):
    whole = totals(ours("nnet3-compile --frames=600 ivector_rnn.raw"))
    stream = totals(ours("nnet3-compile --frames=30 --segments=20 ivector_rnn.raw"))
    plain = totals(ours("nnet3-compile --frames=600 --optimize=false ivector_rnn.raw"))
    assert stream["forward-operations"] == pytest.approx(whole["forward-operations"], rel=0.01)
    assert 10 * stream["peak-bytes"] < whole["peak-bytes"] < plain["peak-bytes"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--right-context=0", "output at (n=0, t=47, x=0): it needs input at (n=0, t=50, x=0)"),
        ("--output-nodes=output,other", "rnn.raw has no node named other"),
        ("--fuse --derivatives=all", "take no --derivatives"),
        ("--frames=9000 --sequences=9000", "the limit is"),
    ],
)
def test_a_bad_request_is_named(options, cause, linked, ours):
    assert cause in ours.error(f"nnet3-compile {options} rnn.raw")


def test_a_name_in_a_drawing_stays_text():
    graph, name = Graph(), '"];\\N <b>&amp;</b> é'
    graph.add("output", None, graph.add_input(name, 2))
    label = re.fullmatch(r"  n0 \[label=<(.*)>, shape=ellipse\];", list(draw_graph(graph))[2])[1]
    text = ElementTree.fromstring(f"<label>{label}</label>").text
    assert text.replace("\\\\", "\\") == name


def cyclic(*delays):
    graph = Graph()
    x = graph.add_input("input", 2)
    graph.add("h", Tanh(2), d.Sum((x, *(delay(d.Source("h", 0, 2)) for delay in delays))))
    graph.add("output", affine(np.random.default_rng(0), 2, 3), d.Offset(d.Source("h", 0, 2), -1))
    return graph


def delayed(t):
    return lambda part: d.IfDefined(d.Offset(part, t))


def request(**options):
    return Request({"input": index(np.arange(9))}, {"output": index(np.arange(1, 9))}, **options)


@pytest.mark.parametrize(
    ("delays", "cause"),
    [
        ([d.IfDefined], "h is on a cycle with no delay"),
        ([delayed(-1), delayed(1)], "h is on a cycle with no delay"),
        ([lambda part: d.Offset(part, -1)], "Cannot compute output at"),
    ],
)
def test_a_cycle_that_cannot_start_is_refused(delays, cause):
    with pytest.raises(KaldiError, match=cause):
        compile_request(cyclic(*delays), request())


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        (lambda part, k: d.Offset(part, 600_000), "reach over more than 1000000 frames"),
        (lambda part, k: d.Offset(part, 0, 2000), "moves the index x by more than 2047"),
        (lambda part, k: d.Round(part, 97 + k), "period over 1000 frames"),
        (lambda part, k: d.Offset(d.Round(part, 1000), 9000), "reach over more than 10000 frames"),
    ],
)
def test_limits_apply_to_a_whole_path(move, cause):
    graph = Graph()
    first = graph.add("first", None, move(graph.add_input("input", 2), 0))
    graph.check()
    graph.add("output", None, move(first, 1))
    with pytest.raises(KaldiError, match=f"Node output .*{cause}"):
        graph.check()


def test_derivatives_go_no_further_than_needed():
    def with_deriv(**options):
        matrices = compile_request(cyclic(delayed(-1)), request(**options)).matrices
        return {matrix.name for matrix in matrices if matrix.has_deriv} & {"input", "h", "output"}

    assert with_deriv() == set()
    assert with_deriv(parameter_derivs=True) == {"output"}
    assert with_deriv(input_derivs=frozenset(["input"])) == {"input", "h", "output"}


def _first_gather(computation):
    loop = next(command for command in computation.forward if isinstance(command, Loop))
    return next(op for op in loop.stages[0].operations if isinstance(op, Gather))


def _read_ahead(computation):
    _first_gather(computation).terms[1].rows = Span(0, 7, 1)


def _read_outside(computation):
    _first_gather(computation).terms[0].rows = Span(0, 8, 5)


def _set_twice(computation):
    _first_gather(computation).terms[1].add = False


def _release_early(computation):
    computation.forward.insert(0, Release(computation.inputs["input"]))


def _overwrite(computation):
    next(op for op in computation.forward if isinstance(op, Propagate)).in_place = True


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_read_ahead, "not ready"),
        (_read_outside, "out of bounds"),
        (_set_twice, "sets twice"),
        (_release_early, "is not there"),
        (_overwrite, "overwrites what must be kept"),
        (lambda computation: computation.backward.pop(), "do not mirror"),
    ],
)
def test_the_checker_finds_damage(damage, cause):
    computation = compile_request(cyclic(delayed(-1)), request(parameter_derivs=True))
    check(computation)
    damage(computation)
    with pytest.raises(BadComputation, match=cause):
        check(computation)
