"""What a component is, and what it is told about the pass that it is part of."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F32, F64, I64
from kaldi_py.backend.sparse import SparseMatrix
from kaldi_py.nnet.parameters import Parameter

Update = Callable[[Parameter, F32, "F32 | SparseMatrix"], None]
"""Takes (parameter, inputs, derivatives), and may overwrite the last two.

The gradient, for ascent, is derivatives.T @ inputs. If the derivatives have fewer rows than the
inputs, the missing rows are zero. Where a recurrence or a shared component uses a parameter more
than once in a pass, the executor stacks the rows of all its calls and makes one.
"""


@dataclass
class Activations:
    """Sums over rows of a nonlinearity's outputs and slopes."""

    count: float
    value_sum: F64
    slope_sum: F64


@dataclass
class Run:
    """What one worker's passes share. Nothing in it belongs to the model."""

    update: Update | None = None
    activations: dict[str, Activations] | None = None
    """If given, nonlinearities add to the entry under their node's name."""
    training: bool = False
    """Train mode: dropout drops, and batch norm uses the statistics of the minibatch."""
    seed: int = 0
    statistics: dict[str, dict[str, Any]] | None = None
    """If given, components keep their other statistics here, under their node's name."""
    watch: Callable[[str, str, F32], None] | None = None
    """If given, sees (node, "value" or "deriv", matrix) at the output of each component."""
    mean: Callable[[F64, int], F64] = field(default=operator.truediv)
    """Takes (sums, count). Where threads share a minibatch, it pools those of all of them."""
    update_only_reads: bool = False
    """Whether `update` leaves its inputs as they are, so that it needs no copy of them."""

    @cached_property
    def random(self) -> "np.random.Generator":
        """The source of all randomness. It is on the host, and may be replaced."""
        return np.random.default_rng(self.seed)

    def count(self, node: str, more: Activations) -> None:
        assert self.activations is not None
        if (total := self.activations.setdefault(node, more)) is not more:
            total.count += more.count
            total.value_sum += more.value_sum
            total.slope_sum += more.slope_sum


@dataclass
class Step:
    """One use of a component, from its forward pass to its backward pass."""

    run: Run
    node: str
    indexes: I64
    """What each row stands for, on the host; see `indexes.index`."""
    lengths: I64 | None
    """The number of real frames in each sequence, if the request gave them."""
    wants_input_deriv: bool
    may_overwrite: bool = False
    """Whether `propagate` may overwrite its input and return it. No backward pass follows."""
    memo: Any = field(default=None, init=False)
    """Whatever `propagate` keeps for `backprop`."""


@dataclass(frozen=True)
class LinearForm:
    """y = (x @ matrix.T) * scale + shift, in host arrays. With no matrix, y = x * scale + shift."""

    matrix: F32 | None = None
    scale: F32 | float = 1.0
    shift: F32 | float = 0.0


class Component(ABC):
    """Mathematics only: no file format, no learning rate, no device branch.

    Matrices are C-contiguous float32, one row a frame.
    """

    input_dim: int
    output_dim: int
    sees_sequences = False
    """Whether rows depend on each other. Such a component gets every frame of every sequence,
    padded to the longest, with time varying slowest."""

    def parameters(self) -> Sequence[Parameter]:
        return ()

    def operations_per_row(self) -> int:
        """Estimate the forward pass's arithmetic: two for each weight, or one for each value."""
        weights = sum(p.stored.size for p in self.parameters() if p.stored.dtype.kind == "f")
        return max(2 * weights, self.input_dim, self.output_dim)

    def linear_form(self) -> LinearForm | None:
        """Return what the component does in test mode, if that is linear. Inference folds these."""
        return None

    @abstractmethod
    def propagate(self, x: F32, step: Step) -> F32:
        """Return the output in a new matrix, leaving `x` as it is."""

    @abstractmethod
    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        """Return the input's derivative if it is wanted, then hand on those of the parameters.

        `x`, `y` and `y_deriv` have the same rows: those of the forward pass, or the first few of
        them if the others have no derivative. `y_deriv` may be overwritten and returned.
        """
