"""Nonlinearities that act on each element alone."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Activations, Component, Step
from kaldi_py.nnet.components.scalars import exp_of_negative
from kaldi_py.nnet.parameters import Parameter

_RELU, _TANH, _SIGMOID = range(3)
_ROWS_PER_BLOCK = 64


class _Activation(Component):
    """One whose slope follows from its output."""

    kind: int

    def __init__(self, dim: int) -> None:
        self.input_dim = self.output_dim = dim

    @abstractmethod
    def apply(self, x: F32, in_place: bool) -> F32: ...

    def propagate(self, x: F32, step: Step) -> F32:
        y = self.apply(x, step.may_overwrite)
        if step.run.activations is not None:
            step.run.count(step.node, self.sums(y))
        return y

    def sums(self, y: F32) -> Activations:
        xp, dim = array_module(y), self.output_dim
        sums = xp.zeros((-(-len(y) // _ROWS_PER_BLOCK), 2, dim), np.float32)
        _sum_rows(len(sums), y, len(y), dim, self.kind, sums)
        return Activations(len(y), *sums.sum(axis=0, dtype=np.float64))

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        _times_slope(len(y), y, self.output_dim, self.kind, y_deriv)
        return y_deriv


class Relu(_Activation):
    kind = _RELU

    def apply(self, x: F32, in_place: bool) -> F32:
        y = x if in_place else array_module(x).empty_like(x)
        _rectify(len(x), x, self.output_dim, in_place, y)
        return y


class Tanh(_Activation):
    kind = _TANH

    def apply(self, x: F32, in_place: bool) -> F32:
        return array_module(x).tanh(x, out=x if in_place else None)


class Sigmoid(_Activation):
    kind = _SIGMOID

    def apply(self, x: F32, in_place: bool) -> F32:
        y = x if in_place else array_module(x).empty_like(x)
        _sigmoid(len(x), x, self.output_dim, in_place, y)
        return y


class ParametricRelu(Component):
    """Each column has one slope for positive inputs, and another for the rest."""

    def __init__(self, above: Parameter, below: Parameter) -> None:
        self.above, self.below = above, below
        self.input_dim = self.output_dim = len(above.stored)

    def parameters(self) -> Sequence[Parameter]:
        return self.above, self.below

    def propagate(self, x: F32, step: Step) -> F32:
        y = x.copy()
        _times_either(len(x), x, self.input_dim, self.above.values, self.below.values, y)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        xp = array_module(x)
        sides = (self.above, xp.maximum), (self.below, xp.minimum)
        gradients = [(slopes, part(x, 0) * y_deriv) for slopes, part in sides if slopes.learning]
        _times_either(len(x), x, self.input_dim, self.above.values, self.below.values, y_deriv)
        if step.run.update:
            for slopes, rows in gradients:
                step.run.update(slopes, xp.ones((len(x), 1), np.float32), rows)
        return y_deriv


def _slope(y: float32, kind: int) -> float32:
    if kind == _RELU:
        return float32(1) if y > 0 else float32(0)
    if kind == _TANH:
        return float32(1) - y * y
    return y * (float32(1) - y)


@kernel
def _rectify(row: int, x: F32, dim: int, in_place: Const, y: F32) -> None:
    for j in range(lane(), dim, lanes()):
        # A loop that reads and writes the same memory by two names is not vectorised.
        value = y[row * dim + j] if in_place else x[row * dim + j]
        y[row * dim + j] = float32(0) if value < 0 else value


@kernel
def _sigmoid(row: int, x: F32, dim: int, in_place: Const, y: F32) -> None:
    for j in range(lane(), dim, lanes()):
        value = y[row * dim + j] if in_place else x[row * dim + j]
        odds = exp_of_negative(value if value < 0 else -value)
        y[row * dim + j] = (odds if value < 0 else float32(1)) / (float32(1) + odds)


@kernel
def _times_slope(row: int, y: F32, dim: int, kind: Const, deriv: F32) -> None:
    for j in range(lane(), dim, lanes()):
        deriv[row * dim + j] *= _slope(y[row * dim + j], kind)


@kernel
def _sum_rows(block: int, y: F32, rows: int, dim: int, kind: Const, sums: F32) -> None:
    for row in range(block * _ROWS_PER_BLOCK, min(rows, (block + 1) * _ROWS_PER_BLOCK)):
        for j in range(lane(), dim, lanes()):
            value = y[row * dim + j]
            sums[2 * block * dim + j] += value
            sums[(2 * block + 1) * dim + j] += _slope(value, kind)


@kernel
def _times_either(row: int, x: F32, dim: int, above: F32, below: F32, values: F32) -> None:
    for j in range(lane(), dim, lanes()):
        up, down = above[j], below[j]
        values[row * dim + j] *= up if x[row * dim + j] > 0 else down
