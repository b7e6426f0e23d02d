"""Update rules: what is done with a layer's inputs and output derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import numpy as np

from kaldi_py.backend.arrays import F32, array_module
from kaldi_py.backend.blas import add_product
from kaldi_py.nnet.parameters import MinibatchFisher, OnlineFisher, Parameter
from kaldi_py.train.natural_gradient import (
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


def add_step(result: F32, inputs: Directions, derivs: Directions, rate: float) -> None:
    """result += rate * derivs.T @ inputs, for preconditioned rows. The inputs are dense."""
    scale = rate * inputs.scale * derivs.scale
    add_transposed_product(result, derivs.rows, inputs.rows, scale)
    if derivs.along is not None:
        dense: F32 = inputs.rows
        add_product(result, derivs.basis, derivs.along.T @ dense[: len(derivs.along)], -scale)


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
        rate = learning.rate
        if learning.max_change > 0:
            xp = array_module(inputs)
            row_steps = xp.sqrt(x.squared_norms[: len(derivs)] * d.squared_norms)
            change = rate * x.scale * d.scale * row_steps.sum()
            limit = learning.max_change * (count if learning.max_change_is_per_row else 1)
            rate = rate * limit / xp.maximum(change, limit)
        add_step(parameter.values, x, d, rate)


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
