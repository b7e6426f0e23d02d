"""Components made of norms of a row or of its parts."""

from math import sqrt

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, Step

MEAN_SQUARE_FLOOR = 2.0**-66


class Pnorm(Component):
    """Reduce each group of K adjacent columns to its p-norm: (N, G*K) -> (N, G)."""

    def __init__(self, input_dim: int, output_dim: int, p: float) -> None:
        self.input_dim, self.output_dim, self.p = input_dim, output_dim, p
        self.group = input_dim // output_dim

    def propagate(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        if self.p == 2:
            y = xp.empty((len(x), self.output_dim), np.float32)
            _two_norm(len(x), x, self.output_dim, self.group, y)
            return y
        groups = abs(x).reshape(len(x), self.output_dim, self.group)
        # Dividing by the largest member first keeps a high power from overflowing.
        largest = groups.max(axis=2)
        groups /= xp.where(largest > 0, largest, 1)[..., None]
        return largest * (groups**self.p).sum(axis=2) ** (1 / self.p)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        xp = array_module(x)
        if self.p == 2:
            x_deriv = xp.empty_like(x)
            _two_norm_backprop(len(x), x, y, y_deriv, self.output_dim, self.group, x_deriv)
            return x_deriv
        groups = x.reshape(*y.shape, self.group)
        # A member that is 0 gets slope 0, whatever the power.
        ratio = xp.where(groups != 0, abs(groups) / xp.where(y > 0, y, 1)[..., None], 1)
        return (xp.sign(groups) * ratio ** (self.p - 1) * y_deriv[..., None]).reshape(x.shape)


class Normalize(Component):
    """Scale each row so that its root mean square is `target_rms`."""

    def __init__(self, dim: int, target_rms: float = 1.0) -> None:
        self.input_dim = self.output_dim = dim
        self.target_rms = target_rms

    def propagate(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        y, step.memo = xp.empty_like(x), xp.empty(len(x), np.float32)
        _normalize(len(x), x, self.input_dim, self.target_rms, y, step.memo)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        _normalize_backprop(len(y), y, step.memo, self.input_dim, self.target_rms, y_deriv)
        return y_deriv


class BlockNormalize(Component):
    """`Normalize` each block of columns, and optionally follow it with the log of its RMS."""

    def __init__(self, dim: int, block_dim: int, target_rms: float, add_log_rms: bool) -> None:
        self.block = Normalize(block_dim, target_rms)
        self.add_log_rms = add_log_rms
        self.input_dim, self.output_dim = dim, dim + dim // block_dim * add_log_rms

    def propagate(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        y = self.block.propagate(x.reshape(-1, self.block.input_dim), step)
        if self.add_log_rms:
            y = xp.concatenate([y, xp.log(self.block.target_rms / step.memo)[:, None]], axis=1)
        return y.reshape(len(x), self.output_dim)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        xp, dim = array_module(y), self.block.input_dim
        y, y_deriv = (matrix.reshape(-1, dim + self.add_log_rms) for matrix in (y, y_deriv))
        unit, unit_deriv = xp.ascontiguousarray(y[:, :dim]), xp.ascontiguousarray(y_deriv[:, :dim])
        x_deriv = self.block.backprop(x, unit, unit_deriv, step)
        if self.add_log_rms:
            slope = step.memo[: len(y), None] / (dim * self.block.target_rms**2)
            x_deriv += unit * (slope * y_deriv[:, dim:])
        return x_deriv.reshape(-1, self.input_dim)


@kernel
def _two_norm(row: int, x: F32, groups: int, size: Const, y: F32) -> None:
    for j in range(lane(), groups, lanes()):
        total = float32(0)
        for k in range(size):
            value = x[(row * groups + j) * size + k]
            total += value * value
        y[row * groups + j] = sqrt(total)


@kernel
def _two_norm_backprop(
    row: int, x: F32, y: F32, y_deriv: F32, groups: int, size: Const, x_deriv: F32
) -> None:
    for j in range(lane(), groups, lanes()):
        norm = y[row * groups + j]
        factor = y_deriv[row * groups + j] / (norm if norm > 0 else float32(1))
        for k in range(size):
            x_deriv[(row * groups + j) * size + k] = factor * x[(row * groups + j) * size + k]


@kernel
def _normalize(row: int, x: F32, dim: int, rms: float, y: F32, scales: F32) -> None:
    squares = float32(0)
    for j in range(lane(), dim, lanes()):
        squares += x[row * dim + j] * x[row * dim + j]
    relative = block_sum(squares) / (dim * rms * rms)
    scale = float32(1 / sqrt(MEAN_SQUARE_FLOOR if relative < MEAN_SQUARE_FLOOR else relative))
    for j in range(lane(), dim, lanes()):
        y[row * dim + j] = scale * x[row * dim + j]
    if lane() == 0:
        scales[row] = scale


@kernel
def _normalize_backprop(row: int, y: F32, scales: F32, dim: int, rms: float, deriv: F32) -> None:
    dot = float32(0)
    for j in range(lane(), dim, lanes()):
        dot += y[row * dim + j] * deriv[row * dim + j]
    along = float32(block_sum(dot) / (dim * rms * rms))
    scale = scales[row]
    for j in range(lane(), dim, lanes()):
        deriv[row * dim + j] = scale * (deriv[row * dim + j] - along * y[row * dim + j])
