"""The softmax."""

from kaldi_py.backend.arrays import F32, array_module
from kaldi_py.nnet.components.base import Component, Step


class Softmax(Component):
    """Turn each row into probabilities, and raise those under `floor` to it."""

    def __init__(self, dim: int, floor: float = 0.0) -> None:
        self.input_dim = self.output_dim = dim
        self.floor = floor

    def propagate(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        y = x - x.max(axis=1, keepdims=True)
        xp.exp(y, out=y)
        y *= 1 / y.sum(axis=1, keepdims=True)
        return xp.maximum(y, self.floor, out=y) if self.floor else y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        y_deriv -= (y * y_deriv).sum(axis=1, keepdims=True)
        y_deriv *= y
        return y_deriv


def log_sum_exp(x: F32) -> F32:
    """Return the log of the softmax's normaliser for each row. `x` is overwritten."""
    xp = array_module(x)
    largest = x.max(axis=-1, keepdims=True)
    x -= largest
    return largest[..., 0] + xp.log(xp.exp(x, out=x).sum(axis=-1))
