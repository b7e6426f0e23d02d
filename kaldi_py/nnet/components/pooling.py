"""The row-wise halves of statistics pooling. The graph sums rows over time between them."""

import numpy as np

from kaldi_py.backend.arrays import F32, array_module
from kaldi_py.nnet.components.base import Component, Step


class Moments(Component):
    """x -> (1, x), or (1, x, x^2) with `squares`."""

    def __init__(self, dim: int, squares: bool) -> None:
        self.input_dim, self.output_dim, self.squares = dim, 1 + dim * (1 + squares), squares

    def propagate(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        y = xp.empty((len(x), self.output_dim), np.float32)
        y[:, 0] = 1
        y[:, 1 : 1 + self.input_dim] = x
        if self.squares:
            xp.square(x, out=y[:, 1 + self.input_dim :])
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        x_deriv = y_deriv[:, 1 : 1 + self.input_dim].copy()
        if self.squares:
            x_deriv += 2 * x * y_deriv[:, 1 + self.input_dim :]
        return x_deriv


class MeanAndDeviation(Component):
    """Summed moments -> (`log_counts` copies of the log of the count, the means).

    Given a variance floor, the second half of the means, those of squares, become deviations.
    """

    def __init__(self, input_dim: int, log_counts: int, variance_floor: float | None) -> None:
        self.input_dim, self.output_dim = input_dim, log_counts + input_dim - 1
        self.log_counts, self.variance_floor = log_counts, variance_floor

    def _halves(self, y: F32) -> tuple[F32, F32]:
        middle = self.log_counts + self.input_dim // 2
        return y[:, self.log_counts : middle], y[:, middle:]

    def propagate(self, x: F32, step: Step) -> F32:
        xp, count = array_module(x), x[:, :1]
        y = xp.empty((len(x), self.output_dim), np.float32)
        y[:, : self.log_counts] = xp.log(count)
        y[:, self.log_counts :] = x[:, 1:] / count
        if self.variance_floor is not None:
            mean, square = self._halves(y)
            square[...] = xp.sqrt(xp.maximum(square - mean * mean, self.variance_floor))
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        if self.variance_floor is not None:
            mean, deviation = self._halves(y)
            mean_deriv, square_deriv = self._halves(y_deriv)
            is_free = deviation > np.sqrt(np.float32(self.variance_floor))
            square_deriv *= is_free / (2 * deviation)
            mean_deriv -= 2 * mean * square_deriv
        # The count is a sum of constants, so its derivative is never used.
        x_deriv = array_module(x).zeros_like(x)
        x_deriv[:, 1:] = y_deriv[:, self.log_counts :] / x[:, :1]
        return x_deriv
