"""What a caller supplies to a graph and wants of it."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Request:
    """Which rows are supplied and which are wanted, by node name, in the caller's row order."""

    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The frames in each sequence; needed by clamped edges and by sequence components."""
    parameter_derivs: bool = False
    input_derivs: frozenset[str] = frozenset()
    output_derivs: frozenset[str] | None = None
    """The outputs whose derivatives may be given; None for all."""
    deriv_times: tuple[int, int] | None = None
    """If given, rows before the first time or after the second have no derivative."""
    carried: dict[str, np.ndarray] = field(default_factory=dict)
    """Rows that an earlier segment of a stream has kept."""
    keep_from: dict[str, float] = field(default_factory=dict)
    """For each node that a later segment may read, the first time to keep."""
