"""The backward pass through whole TDNN-F, CNN, x-vector and LSTM networks."""

import numpy as np
import pytest
from compiler.configs import graph_of
from nnet3.networks import CONFIGS
from support import relative_error

from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.checker import check
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.runtime.executor import Execution


def derivative_errors(graph):
    """Return the relative error of the slopes, and the difference that optimising makes."""
    random, (left, right) = np.random.default_rng(0), graph.context()
    times = {
        "input": np.arange(-left, 10 + right),
        "ivector": np.arange(1),
        "output": np.arange(10),
    }
    rows = {name: index(t[:, None], np.arange(2)).ravel() for name, t in times.items()}
    values = {
        name: np.float32(random.normal(size=(len(at), graph.nodes[name].dim)))
        for name, at in rows.items()
        if name in graph.nodes
    }
    # Small enough that no derivative is clipped.
    weights = values.pop("output") / 100
    request = Request(
        {name: rows[name] for name in values},
        {"output": rows["output"]},
        parameter_derivs=True,
        input_derivs=frozenset(["input"]),
    )
    plain, optimised = (compile_request(graph, request, optimize) for optimize in (False, True))

    def run(computation):
        check(computation)
        found = {}
        execution = Execution(computation, Run(lambda p, x, d: found.update({p: d.T @ x})))
        y = execution.forward(values)["output"].copy()
        return execution.backward({"output": weights.copy()}) | found | {"output": y}

    found = run(optimised)
    difference = max(relative_error(found[key], value) for key, value in run(plain).items())
    del found["output"]
    claimed, measured = [], []
    for key, gradient in found.items():
        array = values[key] if key == "input" else key.values
        original, ends = array.copy(), []
        direction = 2e-4 * array.std() * random.normal(size=array.shape)
        for sign in (1, -1):
            array[...] = original + sign * direction
            y = Execution(optimised, Run()).forward(values)["output"]
            ends.append(np.sum(y * weights.astype(float)))
        array[...] = original
        claimed.append(gradient.ravel() @ direction.ravel())
        measured.append((ends[0] - ends[1]) / 2)
    return relative_error(claimed, measured), difference


@pytest.mark.parametrize("name", CONFIGS)
def test_derivatives_match_finite_differences_and_the_plain_computation(name, ours):
    error, difference = derivative_errors(graph_of(name, ours))
    assert error < 0.02 and difference < 1e-5
