"""The compiler and the executor on random graphs, against the definitions."""

import numpy as np
import pytest
from compiler.random_graphs import DIM, GraphMaker, Reference, cells
from support import relative_error

from kaldi_py.errors import KaldiError
from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.checker import check
from kaldi_py.nnet.compiler.computation import Propagate, operations_of
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.indexes import index, time_of
from kaldi_py.nnet.inference.freeze import freeze
from kaldi_py.nnet.inference.stream import Horizon, Segments
from kaldi_py.nnet.runtime.executor import Execution


class Case:
    """A graph, with inputs for up to three sequences of unequal lengths and outputs to ask for."""

    def __init__(self, seed, longest=9, shuffle=True, **options):
        maker = GraphMaker(seed, **options)
        self.graph, self.random = maker.graph, maker.random
        random = self.random
        left, right = self.graph.context()
        if any(
            isinstance(p, d.Failover | d.WindowSum)
            for n in self.graph.nodes.values()
            for p in d.walk(*n.sources)
        ):
            # In a short input, all the choices may be missing at once.
            left, right = left + 6, right + 6
        self.stride = int(random.integers(1, 4))
        lengths = list(enumerate(random.integers(1, longest, size=random.integers(1, 4))))
        frames = np.concatenate([index(np.arange(-left, size + right), n) for n, size in lengths])
        wanted = np.concatenate([index(np.arange(0, size, self.stride), n) for n, size in lengths])
        if shuffle and seed % 2:
            frames, wanted = random.permutation(frames), random.permutation(wanted)
        self.rows = {"input": frames, "ivector": index(0, np.arange(len(lengths)))}
        self.inputs = {
            name: random.normal(size=(len(at), DIM)).astype(np.float32)
            for name, at in self.rows.items()
        }
        self.outputs = {"output": wanted}
        reference = self.reference()
        if shuffle and (second := [reference.exists("second", *cell) for cell in cells(wanted)])[0]:
            self.outputs["second"] = wanted[second]

    def reference(self):
        return Reference(self.graph, {n: (at, self.inputs[n]) for n, at in self.rows.items()})

    def run(self, graph=None, optimize=True, update=None, **options):
        request = Request(self.rows, self.outputs, **options)
        computation = compile_request(graph or self.graph, request, optimize)
        check(computation)
        execution = Execution(computation, Run(update))
        return execution, execution.forward(self.inputs)

    def gradients(self, weights, **options):
        """Return the derivatives of sum(weights * outputs) by each parameter and input."""
        found = {}

        def update(parameter, inputs, derivs):
            assert parameter not in found
            found[parameter] = derivs.T @ inputs

        execution, _ = self.run(
            update=update, parameter_derivs=True, input_derivs=frozenset(self.rows), **options
        )
        return execution.backward({name: w.copy() for name, w in weights.items()}) | found


@pytest.mark.parametrize("seed", range(120))
def test_forward_follows_the_definitions(seed):
    case = Case(seed, directions=(-1, 0, 1))
    before = {name: values.copy() for name, values in case.inputs.items()}
    reference = case.reference()
    for optimize in (True, False):
        for name, values in case.run(optimize=optimize)[1].items():
            np.testing.assert_allclose(values, reference(name, case.outputs[name]), atol=1e-5)
    case.outputs.pop("second", None)
    frozen = case.run(freeze(case.graph, "output"))[1]["output"]
    np.testing.assert_allclose(frozen, reference("output", case.outputs["output"]), atol=1e-5)
    np.testing.assert_equal(case.inputs, before)


@pytest.mark.parametrize("seed", range(200, 260))
def test_derivatives_match_finite_differences(seed):
    case = Case(seed, directions=(-1, 0, 1), smooth=True)
    weights = {
        name: case.random.normal(size=y.shape).astype(np.float32)
        for name, y in case.run()[1].items()
    }
    found = case.gradients(weights)
    for key, plain in case.gradients(weights, optimize=False).items():
        np.testing.assert_allclose(found[key], plain, atol=1e-5)

    def objective():
        reference = case.reference()
        return sum((reference(n, at) * weights[n]).sum() for n, at in case.outputs.items())

    base = objective()
    for key in [*case.inputs, *case.graph.parameters()]:
        holder, name = (case.inputs, key) if isinstance(key, str) else (vars(key), "stored")
        original = holder[name]
        direction = case.random.normal(size=original.shape)
        holder[name] = original + 1e-7 * direction
        slope = (objective() - base) / 1e-7
        holder[name] = original
        assert (found.get(key, 0) * direction).sum() == pytest.approx(slope, abs=1e-3, rel=1e-3)


@pytest.mark.parametrize("seed", range(300, 380))
def test_streaming_equals_the_whole_and_repeats_no_work(seed):
    case = Case(seed, longest=60, shuffle=False)
    wanted, frames = case.outputs["output"], case.rows["input"]
    whole = case.run()[1]["output"]
    horizon = Horizon(case.graph, ["output"], case.stride)
    segments, carried, done = Segments(case.graph, horizon), {}, set()
    result, supplied, end = np.zeros_like(whole), -np.inf, 0
    while end <= time_of(wanted.max()):
        begin, end = end, end + case.stride * int(case.random.choice([1, 1, 2, 5]))
        now = (begin <= time_of(wanted)) & (time_of(wanted) < end)
        ahead = end - 1 + horizon.reach["input"][1]
        new = (supplied < time_of(frames)) & (time_of(frames) <= ahead)
        rows, inputs = {"input": frames[new]}, {"input": case.inputs["input"][new]}
        if not begin:
            rows["ivector"], inputs["ivector"] = case.rows["ivector"], case.inputs["ivector"]
        computation = segments.compile(Request(rows, {"output": wanted[now]}))
        check(computation)
        execution = Execution(computation, Run())
        result[now] = execution.forward(inputs, carried)["output"]
        carried, supplied = execution.kept, ahead
        work = computed_cells(computation)
        assert not work & done
        done |= work
    np.testing.assert_allclose(result, whole, atol=1e-5)
    assert done == computed_cells(compile_request(case.graph, Request(case.rows, case.outputs)))


def computed_cells(computation):
    return {
        (operation.node.name, at)
        for command in computation.forward
        for operation in operations_of(command)
        if isinstance(operation, Propagate)
        for at in computation.matrices[operation.target].indexes.tolist()
    }


@pytest.mark.parametrize("seed", range(400, 440))
def test_a_request_is_refused_exactly_when_it_cannot_be_computed(seed):
    case = Case(seed, directions=(-1, 0, 1))
    keep = case.random.random(len(case.rows["input"])) > 0.1
    case.rows["input"], case.inputs["input"] = case.rows["input"][keep], case.inputs["input"][keep]
    case.outputs = {"output": (wanted := case.outputs["output"])}
    reference = case.reference()
    if missing := [cell for cell in cells(wanted) if not reference.exists("output", *cell)]:
        n, t, _ = missing[0]
        with pytest.raises(KaldiError, match=rf"output at \(n={n}, t={t}, x=0\): it needs input"):
            case.run()
    else:
        assert relative_error(case.run()[1]["output"] + 1, reference("output", wanted) + 1) < 1e-5
