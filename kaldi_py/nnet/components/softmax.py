"""The softmax and its relatives."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import log

from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, Step
from kaldi_py.nnet.components.scalars import exp_of_negative


class Softmax(Component):
    """Turn each row into probabilities, and raise those under `floor` to it."""

    def __init__(self, dim: int, floor: float = 0.0) -> None:
        self.input_dim = self.output_dim = dim
        self.floor = floor

    def propagate(self, x: F32, step: Step) -> F32:
        y = x if step.may_overwrite else array_module(x).empty_like(x)
        _softmax(len(x), x, self.output_dim, x.max(axis=1), self.floor, step.may_overwrite, y)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        y_deriv -= (y * y_deriv).sum(axis=1, keepdims=True)
        y_deriv *= y
        return y_deriv


class OutputSoftmax(Softmax):
    """A softmax whose slope is already in the loss's derivative, which it hands on unchanged."""

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        return y_deriv


class BlockSoftmax(Component):
    """An `OutputSoftmax` on each block of columns. A block without a target gets no derivative."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.input_dim = self.output_dim = sum(sizes)
        self.blocks = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def propagate(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        parts = [xp.ascontiguousarray(x[:, block]) for block in self.blocks]
        return xp.concatenate([Softmax(p.shape[1]).propagate(p, step) for p in parts], axis=1)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        for block in self.blocks:
            # Only a target pulls an output up.
            y_deriv[:, block] *= y_deriv[:, block].max(axis=1, keepdims=True) > 0
        return y_deriv


class LogSoftmax(Component):
    """Turn each row into log-probabilities."""

    def __init__(self, dim: int) -> None:
        self.input_dim = self.output_dim = dim

    def propagate(self, x: F32, step: Step) -> F32:
        y = x if step.may_overwrite else x.copy()
        _log_softmax(len(y), self.output_dim, y.max(axis=1), y)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        y_deriv -= array_module(y).exp(y) * y_deriv.sum(axis=1, keepdims=True)
        return y_deriv


def log_sum_exp(x: F32) -> F32:
    """Return the log of the softmax's normaliser for each row. `x` is overwritten."""
    xp = array_module(x)
    largest = x.max(axis=-1, keepdims=True)
    x -= largest
    return largest[..., 0] + xp.log(xp.exp(x, out=x).sum(axis=-1))


@kernel
def _softmax(
    row: int, x: F32, dim: int, largest: F32, floor: float, in_place: Const, y: F32
) -> None:
    top = largest[row]
    total = float32(0)
    for j in range(lane(), dim, lanes()):
        term = exp_of_negative((y[row * dim + j] if in_place else x[row * dim + j]) - top)
        y[row * dim + j] = term
        total += term
    factor = float32(1) / block_sum(total)
    for j in range(lane(), dim, lanes()):
        share = y[row * dim + j] * factor
        y[row * dim + j] = float32(floor) if share < float32(floor) else share


@kernel
def _log_softmax(row: int, dim: int, largest: F32, y: F32) -> None:
    """Work in place."""
    top = largest[row]
    total = float32(0)
    for j in range(lane(), dim, lanes()):
        total += exp_of_negative(y[row * dim + j] - top)
    log_total = float32(log(block_sum(total)))
    for j in range(lane(), dim, lanes()):
        y[row * dim + j] = y[row * dim + j] - top - log_total
