"""Best paths through a lattice."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F64, I32, ranges
from kaldi_py.backend.kernel import compiled
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.schedule import schedule


@dataclass(frozen=True)
class Path:
    words: I32
    tids: I32
    cost: float


class Paths:
    """A lattice whose states are in topological order, and whose arcs are sorted by source.

    State 0 is the start. Final weights are arcs into the last state.
    """

    def __init__(self, lattice: Lattice) -> None:
        plan = schedule(lattice)
        order = plan.out_arcs
        self.out_start, self.num_frames = plan.out_start, plan.num_frames
        self.num_states = len(plan.out_start) - 1
        self.source, self.target = plan.source[order], plan.target[order]
        self.word = lattice.word[plan.arc_map[order]]
        self.graph_cost, self.acoustic_cost = plan.graph_cost[order], plan.acoustic_cost[order]
        self.string_start, self.length = plan.string_start[order], plan.length[order]
        self.tids = plan.tids

    def costs_to_end(self, arc_costs: F64) -> tuple[F64, I32]:
        """Return the lowest cost from each state to the end, and the arcs of the best path."""
        to_end, best = np.zeros(self.num_states), np.empty(self.num_states, np.int32)
        count = _sweep(self.num_states, self.out_start, self.target, arc_costs, to_end, best)
        return to_end, best[:count]

    def best(self, acoustic_scale: float = 1.0, word_penalty: float = 0.0) -> Path:
        costs = self.graph_cost + acoustic_scale * self.acoustic_cost
        to_end, arcs = self.costs_to_end(costs + word_penalty * (self.word != 0))
        words = self.word[arcs]
        tids = self.tids[ranges(self.string_start[arcs], self.length[arcs])]
        return Path(words[words != 0], tids, float(to_end[0]))


@compiled
def _sweep(num_states: int, out_start: I32, target: I32, cost: F64, to_end: F64, best: I32) -> int:
    for state in range(num_states - 2, -1, -1):
        for arc in range(out_start[state], out_start[state + 1]):
            total = cost[arc] + to_end[target[arc]]
            if arc == out_start[state] or total < to_end[state]:
                to_end[state], best[state] = total, arc
    # The path's k-th state is numbered k or more, so its arcs can overwrite the choices.
    state = count = 0
    while state < num_states - 1:
        best[count] = best[state]
        state = target[best[count]]
        count += 1
    return count
