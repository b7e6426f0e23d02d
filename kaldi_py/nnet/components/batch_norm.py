"""Batch normalisation."""

import logging

import numpy as np

from kaldi_py.backend.arrays import F32, F64, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import LinearForm, Step
from kaldi_py.nnet.components.linear import ScaleShift, scale_and_shift
from kaldi_py.nnet.components.modes import TwoModes
from kaldi_py.nnet.components.statistics import accumulate, column_moments
from kaldi_py.nnet.parameters import Parameter

log = logging.getLogger(__name__)


class BatchNorm(TwoModes):
    """Give each column of a block mean 0 and RMS `target_rms`, over all rows and blocks.

    Test mode takes `moments`, a mean and a variance, for those of the data; with none, 0 and 1.
    """

    def __init__(
        self,
        name: str,
        dim: int,
        block_dim: int,
        epsilon: float,
        target_rms: float,
        moments: tuple[F64, F64] | None,
    ) -> None:
        self.name, self.block_dim = name, block_dim
        self.has_moments = moments is not None
        self.epsilon, self.target_rms = epsilon, target_rms
        scales, offsets = self._transform(*moments or (np.zeros(block_dim), np.ones(block_dim)))
        super().__init__(ScaleShift(Parameter(scales), Parameter(offsets), dim))

    def _transform(self, mean: F64, variance: F64) -> tuple[F32, F32]:
        scales = self.target_rms * (variance.clip(0, None) + self.epsilon) ** -0.5
        return scales.astype(np.float32), (-mean * scales).astype(np.float32)

    def linear_form(self) -> LinearForm | None:
        if not self.has_moments:
            log.warning("%s has seen no data, so it assumes mean 0 and variance 1.", self.name)
        return super().linear_form()

    def train_forward(self, x: F32, step: Step) -> F32:
        count = x.size // self.block_dim
        total, squares = sums = column_moments(x, x, self.block_dim)
        if step.run.statistics is not None:
            accumulate(step.run.statistics, self.name, count=count, value=total, squares=squares)
        mean, mean_square = step.run.mean(sums, count)
        scales, offsets = self._transform(mean, mean_square - mean * mean)
        y = scale_and_shift(x, scales, offsets)
        step.memo = scales, y
        return y

    def train_backward(self, y_deriv: F32, step: Step) -> F32:
        scales, y = step.memo
        if len(y_deriv) < len(y):
            # Through the moments, rows with no derivative of their own still get one.
            y_deriv = array_module(y).pad(y_deriv, ((0, len(y) - len(y_deriv)), (0, 0)))
        count = y.size // self.block_dim
        means = step.run.mean(column_moments(y_deriv, y, self.block_dim), count).astype(np.float32)
        means[1] /= self.target_rms**2
        _project(count, y, scales, means, self.block_dim, y_deriv)
        return y_deriv


@kernel
def _project(row: int, y: F32, scales: F32, means: F32, dim: int, deriv: F32) -> None:
    """Remove the parts of the derivative that would only move the mean or the variance."""
    for j in range(lane(), dim, lanes()):
        at = row * dim + j
        deriv[at] = scales[j] * (deriv[at] - means[j] - means[dim + j] * y[at])
