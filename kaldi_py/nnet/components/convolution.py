"""Convolution along the columns of a row, as matrix products with its patches."""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, I32, Const, array_module
from kaldi_py.backend.blas import add_product
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, Step
from kaldi_py.nnet.components.linear import learns, update_by_gradient
from kaldi_py.nnet.parameters import Parameter

_CPU_VALUES, _GPU_VALUES = 1 << 17, 1 << 26
_LEAST_PRODUCT_ROWS = 256


def row_blocks(x: F32, patches: int, width: int) -> list[slice]:
    """Split the rows, each of which has so many patches, so that a block's stay in the cache."""
    values = _CPU_VALUES if array_module(x) is np else _GPU_VALUES
    size = -(-max(values // width, _LEAST_PRODUCT_ROWS) // patches)
    return [slice(start, start + size) for start in range(0, len(x), size)]


class Convolution(Component):
    """Apply one affine map to several patches of each row; the results stand side by side.

    A row is a series of positions with `channels` columns each. Patch h is made of the positions
    taps[h], where -1 stands for zeros. Frames that are appended to each other become positions
    too, which makes this a convolution in time as well.
    """

    def __init__(self, weights: Parameter, taps: np.ndarray, channels: int, input_dim: int) -> None:
        self.weights, self.channels, self.filters = weights, channels, len(weights.stored)
        self.taps = Parameter(np.ascontiguousarray(taps, np.int32))
        self.input_dim, self.output_dim = input_dim, len(taps) * self.filters

    def parameters(self) -> Sequence[Parameter]:
        return self.weights, self.taps

    def operations_per_row(self) -> int:
        return 2 * self.weights.stored.size * len(self.taps.stored)

    def propagate(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        y = xp.empty((len(x), self.output_dim), np.float32)
        matrix = xp.ascontiguousarray(self.weights.values.T)
        for rows in row_blocks(x, len(self.taps.stored), len(matrix)):
            xp.matmul(self._patches(x[rows]), matrix, out=y[rows].reshape(-1, self.filters))
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        xp, weights, taps = array_module(x), self.weights.values, self.taps.values
        x_deriv = xp.empty_like(x) if step.wants_input_deriv else None
        gradient = xp.zeros_like(weights) if learns(self.weights, step) else None
        for rows in row_blocks(x, len(taps), weights.shape[1]):
            derivs = y_deriv[rows].reshape(-1, self.filters)
            if gradient is not None:
                add_product(gradient, derivs.T, self._patches(x[rows]))
            if x_deriv is not None:
                part, patches = x_deriv[rows], derivs @ weights[:, :-1]
                part.fill(0)
                _fold(len(part), patches, taps, taps.size, self.channels, part, self.input_dim)
        if gradient is not None:
            update_by_gradient(self.weights, gradient, step)
        return x_deriv

    def _patches(self, x: F32) -> F32:
        """Each ends in a 1, for the bias."""
        taps = self.taps.values
        count, size = taps.shape
        shape = len(x) * count, self.weights.stored.shape[1]
        patches = array_module(x).empty(shape, np.float32)
        _unfold(len(patches), x, self.input_dim, taps, count, size, self.channels, patches)
        return patches


@kernel
def _unfold(
    patch: int, x: F32, width: int, taps: I32, count: int, size: int, channels: Const, patches: F32
) -> None:
    start, row, first = patch * (size * channels + 1), patch // count, patch % count * size
    for k in range(size):
        tap = taps[first + k]
        origin = row * width + tap * channels
        if tap < 0:
            for j in range(lane(), channels, lanes()):
                patches[start + k * channels + j] = float32(0)
        else:
            for j in range(lane(), channels, lanes()):
                patches[start + k * channels + j] = x[origin + j]
    if lane() == 0:
        patches[start + size * channels] = float32(1)


@kernel
def _fold(
    row: int, patches: F32, taps: I32, count: int, channels: Const, x: F32, width: int
) -> None:
    for k in range(count):
        if taps[k] >= 0:
            target, origin = row * width + taps[k] * channels, (row * count + k) * channels
            for j in range(lane(), channels, lanes()):
                x[target + j] += patches[origin + j]
