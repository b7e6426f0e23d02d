"""Batch normalisation."""

from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F32, F64, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Step
from kaldi_py.nnet.components.linear import ScaleShift, scale_and_shift
from kaldi_py.nnet.components.modes import TwoModes
from kaldi_py.nnet.components.statistics import accumulate, column_moments
from kaldi_py.nnet.parameters import Parameter


class BatchNorm(TwoModes):
    """Give each column of a block mean 0 and RMS `target_rms`, over all rows and blocks.

    Test mode takes `moments`, a mean and a variance, for those of the data.
    """

    def __init__(
        self, name: str, dim: int, epsilon: float, target_rms: float, moments: tuple[F64, F64]
    ) -> None:
        self.name, self.block_dim = name, len(moments[0])
        self.epsilon, self.target_rms = epsilon, target_rms
        scales, offsets = self._transform(*moments)
        super().__init__(ScaleShift(Parameter(scales), Parameter(offsets), dim))

    def _transform(self, mean: F64, variance: F64) -> Any:
        scales = self.target_rms * (variance.clip(0, None) + self.epsilon) ** -0.5
        return scales.astype(np.float32), (-mean * scales).astype(np.float32)

    def train_forward(self, x: F32, step: Step) -> F32:
        count = x.size // self.block_dim
        total, squares = column_moments(x, x, self.block_dim)
        if step.run.statistics is not None:
            accumulate(step.run.statistics, self.name, count=count, value=total, squares=squares)
        mean = total / count
        scales, offsets = self._transform(mean, squares / count - mean * mean)
        y = scale_and_shift(x, scales, offsets)
        step.memo = scales, y
        return y

    def train_backward(self, y_deriv: F32, step: Step) -> F32:
        scales, y = step.memo
        if len(y_deriv) < len(y):
            # Through the moments, rows with no derivative of their own still get one.
            y_deriv = array_module(y).pad(y_deriv, ((0, len(y) - len(y_deriv)), (0, 0)))
        count = y.size // self.block_dim
        means = (column_moments(y_deriv, y, self.block_dim) / count).astype(np.float32)
        means[1] /= self.target_rms**2
        _project(count, y, scales, means, self.block_dim, y_deriv)
        return y_deriv


@kernel
def _project(row: int, y: F32, scales: F32, means: F32, dim: int, deriv: F32) -> None:
    """Remove the parts of the derivative that would only move the mean or the variance."""
    for j in range(lane(), dim, lanes()):
        at = row * dim + j
        deriv[at] = scales[j] * (deriv[at] - means[j] - means[dim + j] * y[at])
