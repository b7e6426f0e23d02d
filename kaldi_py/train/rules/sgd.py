"""nnet1's update rule: summed gradients, with momentum, L1, L2, clipping and a cap on row norms."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.nnet.components.scalars import clipped
from kaldi_py.nnet.nnet1.lowering import Coefficients
from kaldi_py.nnet.parameters import Parameter
from kaldi_py.train.rules.natural_gradient import Rows, add_transposed_product
from kaldi_py.train.rules.updates import UpdateRule


@dataclass(frozen=True)
class SgdOptions:
    learn_rate: float = 0.008
    momentum: float = 0.0
    l2_penalty: float = 0.0
    l1_penalty: float = 0.0


class Sgd(UpdateRule):
    """v = momentum * v + gradient; w += rate * v. The penalties grow with the number of frames."""

    def __init__(self, options: SgdOptions) -> None:
        self.options = options
        self.gradients: dict[Parameter, F32] | None = None
        """If set, it is given each parameter's latest v."""
        self._velocities: dict[Parameter, F32] = {}

    def __call__(self, parameter: Parameter, inputs: F32, derivs: Rows) -> None:
        own, options = parameter.learning, self.options
        assert isinstance(own, Coefficients)
        weights = parameter.values.reshape(-1, parameter.values.shape[-1])
        rate, bias_rate = (options.learn_rate * c for c in (own.rate, own.bias_rate or 0))
        momentum = options.momentum * own.momentum
        penalty = options.learn_rate * own.penalty * len(inputs)
        l1, l2 = penalty * options.l1_penalty, penalty * options.l2_penalty
        width = weights.shape[1]
        columns = width - (own.bias_rate is not None)

        if rate and not (momentum or l1 or l2 or own.clip) and self.gradients is None:
            # The product goes straight into the weights. A bias's rate rides on its input of 1.
            if columns < width:
                inputs[:, -1] *= bias_rate / rate
            _add_gradient(parameter.values, inputs, derivs, rate)
        else:
            if (velocity := self._velocities.get(parameter)) is None:
                velocity = array_module(weights).zeros(parameter.values.shape, np.float32)
                self._velocities[parameter] = velocity
            _add_gradient(velocity, inputs, derivs, 1.0)
            cap = own.clip if own.clip > 0 else inf
            if self.gradients is not None:
                self.gradients[parameter] = velocity.clip(-cap, cap)
            _step(
                len(weights), weights, velocity, width, columns, rate, bias_rate, momentum, cap,
                1 - l2, l1, l1 > 0,
            )  # fmt: skip
        if own.max_norm > 0:
            _limit_norm(len(weights), weights, width, columns, own.max_norm)


def _add_gradient(result: F32, inputs: F32, derivs: Rows, scale: float) -> None:
    if result.ndim == 1:
        rows: F32 = derivs
        result += scale * (inputs[: len(rows), 0] @ rows)
    else:
        add_transposed_product(result, derivs, inputs, scale)


@kernel
def _step(
    row: int,
    weights: F32,
    velocity: F32,
    width: int,
    columns: int,
    rate: float,
    bias_rate: float,
    momentum: float,
    cap: float,
    shrink: float,
    l1: float,
    has_l1: Const,
) -> None:
    """Take the step, and leave in `velocity` the part that the next step keeps."""
    for j in range(lane(), columns, lanes()):
        v = clipped(velocity[row * width + j], float32(cap))
        w = weights[row * width + j] * float32(shrink)
        stepped = w + float32(rate) * v
        if has_l1 and w != 0:
            stepped -= float32(l1) if w > 0 else float32(-l1)
            # A weight that would cross zero stops there.
            if (stepped <= 0) if w > 0 else (stepped > 0):
                stepped, v = float32(0), float32(0)
        weights[row * width + j] = stepped
        velocity[row * width + j] = float32(momentum) * v
    if columns < width and lane() == 0:
        v = clipped(velocity[row * width + columns], float32(cap))
        weights[row * width + columns] += float32(bias_rate) * v
        velocity[row * width + columns] = float32(momentum) * v


@kernel
def _limit_norm(row: int, weights: F32, width: int, columns: int, limit: float) -> None:
    squares = float32(0)
    for j in range(lane(), columns, lanes()):
        squares += weights[row * width + j] * weights[row * width + j]
    norm = sqrt(block_sum(squares))
    if norm > limit:
        factor = float32(limit / norm)
        for j in range(lane(), columns, lanes()):
            weights[row * width + j] *= factor
