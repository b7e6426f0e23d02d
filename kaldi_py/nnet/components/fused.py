"""The one component that inference makes of a run of linear layers, a ReLU and a batch norm."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import compiled, kernel, lane, lanes
from kaldi_py.backend.panels import aligned, cut_into_panels, multiply, panels_pay
from kaldi_py.nnet.components.base import Component, LinearForm, Step
from kaldi_py.nnet.parameters import Parameter

_BLOCK_ROWS = 180


class Fused(Component):
    """A linear map; then, if there is an `after`, a ReLU and that scale and shift.

    That is at most one matrix product, and one pass over its result. It has no backward pass.
    """

    def __init__(
        self, input_dim: int, output_dim: int, before: LinearForm, after: LinearForm | None = None
    ) -> None:
        self.input_dim, self.output_dim = input_dim, output_dim
        self.rectifies, after = after is not None, after or LinearForm()
        self.weights = self.vectors = None
        if before.matrix is not None:
            self.weights = Parameter(np.array(before.matrix, np.float32).T)
        if self.rectifies or np.any(before.scale != 1) or np.any(before.shift):
            self.vectors = Parameter(np.empty((4, output_dim), np.float32))
            for row, values in enumerate((before.scale, before.shift, after.scale, after.shift)):
                self.vectors.stored[row] = values

    def parameters(self) -> Sequence[Parameter]:
        return [parameter for parameter in (self.weights, self.vectors) if parameter]

    def operations_per_row(self) -> int:
        product = 2 * self.input_dim if self.weights else 0
        return (product + bool(self.vectors) * (5 if self.rectifies else 2)) * self.output_dim

    @cached_property
    def panels(self) -> F32:
        assert self.weights
        return cut_into_panels(self.weights.stored)

    def propagate(self, x: F32, step: Step) -> F32:
        if self.weights and isinstance(x, np.ndarray) and panels_pay():
            x, panels = np.ascontiguousarray(x, np.float32), self.panels
            y = aligned(len(x) * self.output_dim).reshape(len(x), self.output_dim)
            _multiply_and_finish(
                len(x), self.input_dim, self.output_dim,
                x.ctypes.data, panels.ctypes.data, panels.shape[2], y.ctypes.data,
                y, self.vectors.values if self.vectors else y, bool(self.vectors), self.rectifies,
            )  # fmt: skip
            return y
        if self.weights:
            y = x @ self.weights.values
        else:
            y = x if step.may_overwrite else array_module(x).array(x)
        if self.vectors:
            _finish(len(y), y, self.output_dim, self.vectors.values, self.rectifies)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        raise TypeError("a frozen graph is for inference only")


def finish_row(y: F32, at: int, dim: int, vectors: F32, origin: int, rectify: int) -> None:
    """Do what follows the product to the row that starts at `at`."""
    for j in range(lane(), dim, lanes()):
        value = y[at + j] * vectors[origin + j] + vectors[origin + dim + j]
        if rectify != 0:
            value = float32(0) if value < 0 else value
            value = value * vectors[origin + 2 * dim + j] + vectors[origin + 3 * dim + j]
        y[at + j] = value


@kernel
def _finish(row: int, y: F32, dim: int, vectors: F32, rectify: Const) -> None:
    finish_row(y, row * dim, dim, vectors, 0, rectify)


@compiled
def _multiply_and_finish(
    rows: int,
    inner: int,
    dim: int,
    x_address: int,
    panels: int,
    width: int,
    y_address: int,
    y: F32,
    vectors: F32,
    finish: int,
    rectify: Const,
) -> int:
    """Finish each block of rows while it is in the cache."""
    for first in range(0, rows, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, rows - first)
        block = x_address + 4 * first * inner
        multiply(count, inner, dim, block, panels, width, y_address + 4 * first * dim)
        for row in range(first, first + count if finish else first):
            finish_row(y, row * dim, dim, vectors, 0, rectify)
    return 0
