"""The compiled sigmoid and softmax against float64."""

import numpy as np
import pytest

from kaldi_py.nnet.components.activations import Relu, Sigmoid, Tanh
from kaldi_py.nnet.components.base import Run, Step
from kaldi_py.nnet.components.softmax import Softmax


def softmax(x):
    terms = np.exp(x - x.max(axis=1, keepdims=True))
    return terms / terms.sum(axis=1, keepdims=True)


def propagate(component, x, in_place):
    given = x.copy()
    y = component.propagate(given, Step(Run(), "", None, None, False, in_place))
    assert in_place or np.array_equal(given, x, equal_nan=True)
    return y


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("component", "exact"),
    [
        (Sigmoid(67), lambda x: np.exp(-np.logaddexp(0, -x))),
        (Softmax(67), softmax),
        (Softmax(67, floor=1e-20), lambda x: np.maximum(softmax(x), 1e-20)),
        (Relu(67), lambda x: np.maximum(x, 0)),
        (Tanh(67), np.tanh),
    ],
)
def test_tiny_outputs_keep_their_precision_and_a_nan_shows(component, exact, in_place):
    scales = np.array([[0], [0.01], [1], [10], [40], [1e4], [1e30]])
    x = (scales * np.random.default_rng(0).standard_normal((7, 67))).astype(np.float32)
    expected = exact(x.astype(float))
    np.testing.assert_allclose(propagate(component, x, in_place), expected, rtol=1e-5, atol=1e-35)
    x[:, 3] = np.nan
    assert np.isnan(propagate(component, x, in_place)[:, 3]).all()
