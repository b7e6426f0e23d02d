"""A component's numbers, and the settings that say how they are trained."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32


@dataclass(frozen=True)
class OnlineFisher:
    """Natural gradient from a low-rank Fisher estimate that is kept across minibatches."""

    rank_in: int
    rank_out: int
    """A rank of 0 leaves that side as it is."""
    update_period: int
    num_samples_history: float
    alpha: float
    alpha_out: float | None = None
    """For the output side, if it differs from `alpha`."""
    num_minibatches_history: float = 0.0
    """If positive, it replaces `num_samples_history`."""
    of_gradient: bool = False
    """The samples are the gradient's rows and then its columns, instead of the frames."""


@dataclass(frozen=True)
class MinibatchFisher:
    """Natural gradient from the other rows of the same minibatch."""

    alpha: float


@dataclass(frozen=True)
class Learning:
    rate: float
    fisher: OnlineFisher | MinibatchFisher | None = None
    max_change: float = 0.0
    """Cap on a step; 0 for none. nnet2 sums the norms of the rows' steps; nnet3 takes the norm
    of the whole component's step."""
    max_change_is_per_row: bool = False
    component: str = ""
    """The name in log lines. In nnet3, parameters with one name share one `max_change`."""
    l2: float = 0.0
    orthonormal: float = 0.0
    """The scale at which the weights are kept semi-orthogonal: negative for any, 0 for free."""
    has_bias: bool = False
    """Whether the last column is a bias, which the orthonormal constraint leaves alone."""


class Parameter:
    """An array that a graph shares with the document that it was lowered from."""

    def __init__(self, stored: np.ndarray, learning: Learning | None = None) -> None:
        self.stored = stored
        self.values: F32 = stored
        """What computations use: `stored` itself on the CPU, a copy of it on a GPU."""
        self.learning = learning
        """None if the parameter is fixed."""
