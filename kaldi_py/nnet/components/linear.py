"""Components that are linear in their input."""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, I32, array_module, starts_of
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, Step
from kaldi_py.nnet.parameters import Parameter


class Affine(Component):
    """y = [x 1] @ weights.T. With the bias as the last column, each pass is one product."""

    def __init__(self, weights: Parameter) -> None:
        self.weights = weights
        self.output_dim, self.input_dim = len(weights.stored), weights.stored.shape[1] - 1

    def parameters(self) -> Sequence[Parameter]:
        return (self.weights,)

    def propagate(self, x: F32, step: Step) -> F32:
        step.memo = append_ones(x)
        return step.memo @ self.weights.values.T

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        x_deriv = y_deriv @ self.weights.values[:, :-1] if step.wants_input_deriv else None
        if self.weights.learning and step.run.update:
            step.run.update(self.weights, step.memo, y_deriv)
        return x_deriv


def append_ones(x: F32) -> F32:
    extended = array_module(x).empty((len(x), x.shape[1] + 1), np.float32)
    extended[:, :-1] = x
    extended[:, -1] = 1
    return extended


class _PerElement(Component):
    def __init__(self, vector: Parameter) -> None:
        self.vector = vector
        self.input_dim = self.output_dim = len(vector.stored)

    def parameters(self) -> Sequence[Parameter]:
        return (self.vector,)


class Scale(_PerElement):
    """Multiply each column by its own number."""

    def propagate(self, x: F32, step: Step) -> F32:
        return x * self.vector.values

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        y_deriv *= self.vector.values
        return y_deriv


class Shift(_PerElement):
    """Add its own number to each column."""

    def propagate(self, x: F32, step: Step) -> F32:
        return x + self.vector.values

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        return y_deriv


class SumGroup(Component):
    """Sum each group of adjacent columns; the groups have the given sizes."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes = sizes
        self.input_dim, self.output_dim = int(sizes.sum()), len(sizes)
        self.starts = Parameter(starts_of(sizes))
        self.group = Parameter(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))

    def parameters(self) -> Sequence[Parameter]:
        return self.starts, self.group

    def propagate(self, x: F32, step: Step) -> F32:
        y = array_module(x).empty((len(x), self.output_dim), np.float32)
        _sum_groups(len(x), x, self.input_dim, self.starts.values, y, self.output_dim)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        return y_deriv.take(self.group.values, axis=1)


@kernel
def _sum_groups(row: int, x: F32, width: int, starts: I32, y: F32, groups: int) -> None:
    for j in range(lane(), groups, lanes()):
        total = float32(0)
        for k in range(starts[j], starts[j + 1]):
            total += x[row * width + k]
        y[row * groups + j] = total
