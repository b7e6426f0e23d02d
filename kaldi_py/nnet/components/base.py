"""What a component is, and what it is told about the pass that it is part of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kaldi_py.backend.arrays import F32, F64, I64
from kaldi_py.backend.sparse import SparseMatrix
from kaldi_py.nnet.parameters import Parameter

Update = Callable[[Parameter, F32, "F32 | SparseMatrix"], None]
"""Takes (parameter, inputs, derivatives), and may overwrite the last two.

The gradient, for ascent, is derivatives.T @ inputs. If the derivatives have fewer rows than the
inputs, the missing rows are zero.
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
    """What each row stands for; see `graph.index`."""
    lengths: I64 | None
    """The number of real frames in each sequence, if the request gave them."""
    wants_input_deriv: bool
    memo: Any = field(default=None, init=False)
    """Whatever `propagate` keeps for `backprop`."""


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

    @abstractmethod
    def propagate(self, x: F32, step: Step) -> F32:
        """Return the output in a new matrix, leaving `x` as it is."""

    @abstractmethod
    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        """Return the input's derivative if it is wanted, then hand on those of the parameters.

        `x`, `y` and `y_deriv` have the same rows: those of the forward pass, or the first few of
        them if the others have no derivative. `y_deriv` may be overwritten and returned.
        """
