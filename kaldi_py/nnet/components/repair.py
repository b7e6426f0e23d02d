"""Nonlinearities that keep statistics, and use them to revive units that are stuck."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.nnet.components.activations import Relu, Sigmoid, Tanh, _Activation
from kaldi_py.nnet.components.base import Step
from kaldi_py.nnet.components.statistics import Statistics, accumulate, column_moments

# To save time, each of these is done on only a random share of the passes.
_GATHER_SHARE, _GATHER_DERIV_SHARE, _REPAIR_SHARE = 0.5, 0.25, 0.5


@dataclass(frozen=True)
class Repair:
    """A unit whose mean slope is outside the bounds gets `scale` added to its derivative, in
    the direction that leads back. Units that are `block_dim` apart are judged together."""

    scale: float
    lower: float
    upper: float
    block_dim: int


class _Repaired(_Activation):
    def __init__(self, name: str, dim: int, repair: Repair) -> None:
        super().__init__(dim)
        self.name, self.repair = name, repair

    def towards_centre(self, y: F32) -> F32 | float:
        """Return the direction in which the input should move if the slope is too low."""
        return 1.0

    def _is_due(self, count: str, share: float, statistics: Statistics, step: Step) -> bool:
        return not statistics.get(self.name, {}).get(count) or step.run.random.random() < share

    def propagate(self, x: F32, step: Step) -> F32:
        y, statistics = super().propagate(x, step), step.run.statistics
        if statistics is not None and self._is_due("count", _GATHER_SHARE, statistics, step):
            sums = self.sums(y)
            accumulate(
                statistics, self.name, count=len(y), value=sums.value_sum, slope=sums.slope_sum
            )
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        if (statistics := step.run.statistics) is None:
            return super().backprop(x, y, y_deriv, step)
        if self._is_due("deriv_count", _GATHER_DERIV_SHARE, statistics, step):
            squares = column_moments(y_deriv, y_deriv, self.output_dim)[1]
            accumulate(statistics, self.name, deriv_count=len(y), deriv_squares=squares)
        x_deriv = super().backprop(x, y, y_deriv, step)
        sums, repair = statistics[self.name], self.repair
        if repair.scale and "slope" in sums and step.run.random.random() < _REPAIR_SHARE:
            slope = sums["slope"].reshape(-1, repair.block_dim).mean(axis=0) / sums["count"]
            push = (slope <= repair.lower).astype(np.float32) - (slope > repair.upper)
            accumulate(statistics, self.name, repaired=abs(push).sum(), processed=len(push))
            push *= repair.scale / _REPAIR_SHARE
            blocks = x_deriv.reshape(-1, repair.block_dim)
            blocks += push * self.towards_centre(y.reshape(blocks.shape))
        return x_deriv


class RepairedRelu(_Repaired, Relu):
    pass


class RepairedTanh(_Repaired, Tanh):
    def towards_centre(self, y: F32) -> F32:
        return -y


class RepairedSigmoid(_Repaired, Sigmoid):
    def towards_centre(self, y: F32) -> F32:
        return 1 - 2 * y
