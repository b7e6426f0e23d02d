"""A component's numbers, and the settings that say how they are trained."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32


@dataclass(frozen=True)
class OnlineFisher:
    """Natural gradient from a low-rank Fisher estimate that is kept across minibatches."""

    rank_in: int
    rank_out: int
    update_period: int
    num_samples_history: float
    alpha: float


@dataclass(frozen=True)
class MinibatchFisher:
    """Natural gradient from the other rows of the same minibatch."""

    alpha: float


@dataclass(frozen=True)
class Learning:
    rate: float
    fisher: OnlineFisher | MinibatchFisher | None = None
    max_change: float = 0.0
    """Cap on the sum over rows of the norm of each row's step; 0 for none."""
    max_change_is_per_row: bool = False


class Parameter:
    """An array that a graph shares with the document that it was lowered from."""

    def __init__(self, stored: np.ndarray, learning: Learning | None = None) -> None:
        self.stored = stored
        self.values: F32 = stored
        """What computations use: `stored` itself on the CPU, a copy of it on a GPU."""
        self.learning = learning
        """None if the parameter is fixed."""
