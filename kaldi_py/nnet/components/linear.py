"""Components that are linear in their input."""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, I32, array_module, group_by, starts_of
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, LinearForm, Step
from kaldi_py.nnet.parameters import Parameter

_FEW_ROWS, _MANY_WEIGHTS = 48, 1 << 16


def learns(parameter: Parameter, step: Step) -> bool:
    return bool(parameter.learning and step.run.update)


def update_vector(vector: Parameter, row_gradients: F32, step: Step) -> None:
    """Hand on a vector's gradient as that of a one-column matrix whose input is always 1."""
    assert step.run.update
    ones = array_module(row_gradients).ones((len(row_gradients), 1), np.float32)
    step.run.update(vector, ones, row_gradients)


def update_by_gradient(matrix: Parameter, gradient: F32, step: Step) -> None:
    """Hand on a gradient that is already summed over the frames."""
    assert step.run.update
    step.run.update(matrix, gradient, array_module(gradient).eye(len(gradient), dtype=np.float32))


def _product(x: F32, weights: F32) -> F32:
    """Return x @ weights.T. For a few rows, OpenBLAS makes its transpose twice as fast."""
    if len(x) <= _FEW_ROWS and weights.size >= _MANY_WEIGHTS and array_module(x) is np:
        return np.ascontiguousarray((weights @ x.T).T)
    return x @ weights.T


class Linear(Component):
    """y = x @ weights.T."""

    def __init__(self, weights: Parameter) -> None:
        self.weights = weights
        self.output_dim, self.input_dim = weights.stored.shape

    def parameters(self) -> Sequence[Parameter]:
        return (self.weights,)

    def linear_form(self) -> LinearForm:
        return LinearForm(self.weights.stored)

    def propagate(self, x: F32, step: Step) -> F32:
        if learns(self.weights, step):
            step.memo = x if step.run.update_only_reads else x.copy()
        return _product(x, self.weights.values)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        x_deriv = y_deriv @ self.weights.values if step.wants_input_deriv else None
        if self.weights.learning and step.run.update:
            step.run.update(self.weights, step.memo, y_deriv)
        return x_deriv


class Affine(Component):
    """y = [x 1] @ weights.T. With the bias as the last column, each pass is one product."""

    def __init__(self, weights: Parameter) -> None:
        self.weights = weights
        self.output_dim, self.input_dim = len(weights.stored), weights.stored.shape[1] - 1

    def parameters(self) -> Sequence[Parameter]:
        return (self.weights,)

    def linear_form(self) -> LinearForm:
        return LinearForm(self.weights.stored[:, :-1], shift=self.weights.stored[:, -1])

    def propagate(self, x: F32, step: Step) -> F32:
        weights = self.weights.values
        if learns(self.weights, step):
            step.memo = append_ones(x)
            return _product(step.memo, weights)
        if self.input_dim < self.output_dim:
            return _product(append_ones(x), weights)
        y = _product(x, weights[:, :-1])
        y += array_module(x).ascontiguousarray(weights[:, -1])
        return y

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
    """Given a `dim` that is a multiple of the vector's, each block of columns uses the vector."""

    def __init__(self, vector: Parameter, dim: int = 0) -> None:
        self.vector = vector
        self.input_dim = self.output_dim = dim or len(vector.stored)

    def parameters(self) -> Sequence[Parameter]:
        return (self.vector,)

    def repeated(self) -> F32:
        return np.resize(self.vector.stored, self.input_dim)

    def blocks(self, x: F32) -> F32:
        return x.reshape(-1, len(self.vector.stored))


class Scale(_PerElement):
    """Multiply each column by its own number."""

    def linear_form(self) -> LinearForm:
        return LinearForm(scale=self.repeated())

    def propagate(self, x: F32, step: Step) -> F32:
        return (self.blocks(x) * self.vector.values).reshape(x.shape)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        row_gradients = self.blocks(x * y_deriv) if learns(self.vector, step) else None
        self.blocks(y_deriv)[...] *= self.vector.values
        if row_gradients is not None:
            update_vector(self.vector, row_gradients, step)
        return y_deriv


class Shift(_PerElement):
    """Add its own number to each column."""

    def linear_form(self) -> LinearForm:
        return LinearForm(shift=self.repeated())

    def propagate(self, x: F32, step: Step) -> F32:
        return (self.blocks(x) + self.vector.values).reshape(x.shape)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        if learns(self.vector, step):
            update_vector(self.vector, self.blocks(y_deriv).copy(), step)
        return y_deriv


class ScaleShift(Component):
    """`Scale` and then `Shift`, in one pass."""

    def __init__(self, scales: Parameter, offsets: Parameter, dim: int) -> None:
        self.scale, self.shift = Scale(scales, dim), Shift(offsets, dim)
        self.input_dim = self.output_dim = dim

    def parameters(self) -> Sequence[Parameter]:
        return self.scale.vector, self.shift.vector

    def linear_form(self) -> LinearForm:
        return LinearForm(scale=self.scale.repeated(), shift=self.shift.repeated())

    def propagate(self, x: F32, step: Step) -> F32:
        return scale_and_shift(x, self.scale.vector.values, self.shift.vector.values)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        return self.scale.backprop(x, y, self.shift.backprop(x, y, y_deriv, step), step)


def scale_and_shift(x: F32, scales: F32, offsets: F32) -> F32:
    """Return x * scales + offsets, with the vectors repeated along each row."""
    y = array_module(x).empty_like(x)
    _scale_and_shift(x.size // len(scales), x, scales, offsets, len(scales), y)
    return y


@kernel
def _scale_and_shift(row: int, x: F32, scales: F32, offsets: F32, dim: int, y: F32) -> None:
    for j in range(lane(), dim, lanes()):
        y[row * dim + j] = x[row * dim + j] * scales[j] + offsets[j]


class Multiply(Component):
    """Multiply by one number. The derivative may be given a factor of its own."""

    def __init__(self, dim: int, factor: float, deriv_factor: float | None = None) -> None:
        self.input_dim = self.output_dim = dim
        self.factor = factor
        self.deriv_factor = factor if deriv_factor is None else deriv_factor

    def linear_form(self) -> LinearForm:
        return LinearForm(scale=self.factor)

    def propagate(self, x: F32, step: Step) -> F32:
        return x * float32(self.factor)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        y_deriv *= float32(self.deriv_factor)
        return y_deriv


class Permute(Component):
    """y = x[:, columns]. A column may be taken any number of times."""

    def __init__(self, columns: np.ndarray, input_dim: int) -> None:
        self.input_dim, self.output_dim = input_dim, len(columns)
        self.columns = Parameter(columns.astype(np.int32))
        self.starts, self.uses = map(Parameter, group_by(columns, input_dim))

    def parameters(self) -> Sequence[Parameter]:
        return self.columns, self.starts, self.uses

    def propagate(self, x: F32, step: Step) -> F32:
        return x.take(self.columns.values, axis=1)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        grouped = y_deriv.take(self.uses.values, axis=1)
        x_deriv = array_module(y_deriv).empty((len(grouped), self.input_dim), np.float32)
        _sum_groups(
            len(grouped), grouped, self.output_dim, self.starts.values, x_deriv, self.input_dim
        )
        return x_deriv


class SumBlocks(Component):
    """Add up the blocks of `output_dim` columns, and scale the sum."""

    def __init__(self, input_dim: int, output_dim: int, scale: float) -> None:
        self.input_dim, self.output_dim, self.scale = input_dim, output_dim, scale

    def propagate(self, x: F32, step: Step) -> F32:
        return x.reshape(len(x), -1, self.output_dim).sum(axis=1) * float32(self.scale)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        y_deriv *= float32(self.scale)
        return array_module(y_deriv).tile(y_deriv, (1, self.input_dim // self.output_dim))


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
