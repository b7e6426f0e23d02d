"""The one lattice form: compact arcs in flat arrays, with their transition-id strings."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32, I32

END = -1
"""The target of the arc that stands for a final weight."""


@dataclass(frozen=True)
class Lattice:
    """A lattice as its file has it: any state order, and no promise that it is usable.

    Arc a has the string tids[string_start[a] : string_start[a + 1]], one id for each frame.
    """

    start: int
    """The start state, or -1 in an empty lattice."""
    num_states: int
    source: I32
    target: I32
    word: I32
    graph_cost: F32
    acoustic_cost: F32
    string_start: I32
    tids: I32

    @property
    def num_arcs(self) -> int:
        return len(self.source)

    @property
    def lengths(self) -> I32:
        """The number of frames on each arc."""
        return np.diff(self.string_start)


_INTS, _COSTS = np.zeros(0, np.int32), np.zeros(0, np.float32)
EMPTY = Lattice(-1, 0, _INTS, _INTS, _INTS, _COSTS, _COSTS, np.zeros(1, np.int32), _INTS)
