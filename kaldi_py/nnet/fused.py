"""The one component that inference makes of a run of linear layers, a ReLU and a batch norm."""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, LinearForm, Step
from kaldi_py.nnet.parameters import Parameter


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
            self.weights = Parameter(np.array(before.matrix.T, np.float32, order="C"))
        if self.rectifies or np.any(before.scale != 1) or np.any(before.shift):
            self.vectors = Parameter(np.empty((4, output_dim), np.float32))
            for row, values in enumerate((before.scale, before.shift, after.scale, after.shift)):
                self.vectors.stored[row] = values

    def parameters(self) -> Sequence[Parameter]:
        return [parameter for parameter in (self.weights, self.vectors) if parameter]

    def operations_per_row(self) -> int:
        product = 2 * self.input_dim if self.weights else 0
        return (product + bool(self.vectors) * (5 if self.rectifies else 2)) * self.output_dim

    def propagate(self, x: F32, step: Step) -> F32:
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
