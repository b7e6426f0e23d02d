"""Convolution along the columns of a row, as one matrix product with its patches."""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, I32, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, Step
from kaldi_py.nnet.components.linear import learns
from kaldi_py.nnet.parameters import Parameter

_CACHED_VALUES = 1 << 18


class Convolution(Component):
    """Apply one affine map to several patches of each row; the results stand side by side.

    A row is a series of positions with `channels` columns each. Patch h is made of the positions
    taps[h], where -1 stands for zeros. Frames that are appended to each other become positions
    too, which makes this a convolution in time as well.
    """

    def __init__(self, weights: Parameter, taps: np.ndarray, channels: int, input_dim: int) -> None:
        self.weights, self.channels = weights, channels
        self.taps = Parameter(np.ascontiguousarray(taps, np.int32))
        self.input_dim, self.output_dim = input_dim, len(taps) * len(weights.stored)

    def parameters(self) -> Sequence[Parameter]:
        return self.weights, self.taps

    def propagate(self, x: F32, step: Step) -> F32:
        xp, weights, taps = array_module(x), self.weights.values, self.taps.values
        y = xp.empty((len(x), self.output_dim), np.float32)
        keep = learns(self.weights, step)
        # Patches that are not needed again are made a few rows at a time, to stay in the cache.
        rows = len(x) if keep or xp is not np else _CACHED_VALUES // (taps.size * self.channels)
        for start in range(0, len(x), rows := max(rows, 8)):
            part = x[start : start + rows]
            patches = xp.empty((len(part) * len(taps), weights.shape[1]), np.float32)
            _unfold(len(patches), part, self.input_dim, taps, *taps.shape, self.channels, patches)
            xp.matmul(patches, weights.T, out=y[start : start + rows].reshape(len(patches), -1))
            step.memo = patches if keep else None
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        taps, x_deriv = self.taps.values, None
        derivs = y_deriv.reshape(-1, len(self.weights.stored))
        if step.wants_input_deriv:
            patches = derivs @ self.weights.values[:, :-1]
            x_deriv = array_module(y_deriv).zeros((len(y_deriv), self.input_dim), np.float32)
            _fold(len(x_deriv), patches, taps, *taps.shape, self.channels, x_deriv, self.input_dim)
        if self.weights.learning and step.run.update:
            step.run.update(self.weights, step.memo, derivs)
        return x_deriv


@kernel
def _unfold(
    patch: int, x: F32, width: int, taps: I32, count: int, size: int, channels: int, patches: F32
) -> None:
    start = patch * (size * channels + 1)
    for k in range(size):
        tap = taps[patch % count * size + k]
        origin = patch // count * width + tap * channels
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
    row: int, patches: F32, taps: I32, count: int, size: int, channels: int, x: F32, width: int
) -> None:
    for k in range(count * size):
        if taps[k] >= 0:
            target = row * width + taps[k] * channels
            origin = (row * count * size + k) * channels
            for j in range(lane(), channels, lanes()):
                x[target + j] += patches[origin + j]
