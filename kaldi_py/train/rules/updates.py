"""Update rules: what is done with a layer's inputs and output derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from math import inf, sqrt

import numpy as np

from kaldi_py.backend.arrays import F32, F64, array_module
from kaldi_py.backend.blas import add_product
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.nnet.parameters import MinibatchFisher, OnlineFisher, Parameter
from kaldi_py.train.rules.natural_gradient import (
    Directions,
    MinibatchPreconditioner,
    OnlinePreconditioner,
    Rows,
    add_transposed_product,
)

Preconditioner = Callable[[Rows, int], Directions]


def preconditioners(
    fisher: OnlineFisher | MinibatchFisher,
) -> tuple[Preconditioner, Preconditioner]:
    """Return those for a layer's inputs and for its output derivatives."""
    if isinstance(fisher, MinibatchFisher):
        return (MinibatchPreconditioner(fisher.alpha),) * 2
    return OnlinePreconditioner(fisher, fisher.rank_in), OnlinePreconditioner(
        fisher, fisher.rank_out
    )


def _add_step(result: F32, x: Directions, d: Directions, rate: float, limit: float) -> None:
    """result += rate * d.T @ x, or less if the norms of the rows' steps add up to over `limit`."""
    sizes = array_module(result).empty(2, np.float32)
    _step_size(
        1, x.before, x.after, len(x.after), d.before, d.after, len(d.after), rate, limit, sizes
    )
    inputs: F32 = x.rows
    add_transposed_product(result, d.rows, inputs, sizes[0])
    if d.along is not None:
        add_product(result, d.basis, d.along.T @ inputs[: len(d.along)], sizes[1])


class UpdateRule(ABC):
    @abstractmethod
    def __call__(self, parameter: Parameter, inputs: F32, derivs: Rows) -> None:
        """Take one layer's gradient, as `components.base.Update` describes."""

    def end_step(self) -> None:  # noqa: B027
        """Called after each backward pass."""


class ImmediateUpdate(UpdateRule):
    """nnet2's rule: each layer steps at once. Workers share one of these, and take no lock."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self._preconditioners = {
            p: preconditioners(p.learning.fisher)
            for p in parameters
            if p.learning and p.learning.fisher
        }

    def __call__(self, parameter: Parameter, inputs: F32, derivs: Rows) -> None:
        learning = parameter.learning
        if not (learning and learning.rate):
            return
        if not learning.fisher:
            add_transposed_product(parameter.values, derivs, inputs, learning.rate)
            return
        for_inputs, for_derivs = self._preconditioners[parameter]
        count = len(inputs)
        x, d = for_inputs(inputs, count), for_derivs(derivs, count)
        limit = learning.max_change * (count if learning.max_change_is_per_row else 1)
        _add_step(parameter.values, x, d, learning.rate, limit if limit > 0 else inf)


class GradientSum(UpdateRule):
    """Adds up the plain gradient and leaves the parameters alone. Each worker has its own."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.sums = {
            p: array_module(p.values).zeros(p.values.shape, np.float32)
            for p in parameters
            if p.learning
        }

    def __call__(self, parameter: Parameter, inputs: F32, derivs: Rows) -> None:
        add_transposed_product(self.sums[parameter], derivs, inputs)


def _restoring_scale(before: F64, after: F64, rows: int) -> float:
    had = 0.0
    has = 0.0
    for i in range(lane(), rows, lanes()):
        had += before[i]
        has += after[i]
    had = block_sum(had)
    has = block_sum(has)
    return sqrt(had / has) if has > 0 else 1.0


@kernel
def _step_size(
    block: int,
    x_before: F64,
    x_after: F64,
    x_rows: int,
    d_before: F64,
    d_after: F64,
    d_rows: int,
    rate: float,
    limit: float,
    sizes: F32,
) -> None:
    """Write the factor of the step, and its negative. On a GPU this saves some twenty launches."""
    size = rate * _restoring_scale(x_before, x_after, x_rows)
    size *= _restoring_scale(d_before, d_after, d_rows)
    change = 0.0
    for i in range(lane(), d_rows, lanes()):
        change += sqrt(x_after[i] * d_after[i])
    change = size * block_sum(change)
    if change > limit:
        size *= limit / change
    if lane() == 0:
        sizes[0] = size
        sizes[1] = -size
