"""Which strings of transition-ids make up a phone, and what a decoding graph charges for them.

A state's self-loops come before the transition that leaves it or, in the "reordered" graphs that
Kaldi makes by default, after it. Each HMM becomes one small graph for each order. A node emits one
transition-id, so one Viterbi search serves any topology, self-loops with their own pdfs included.
"""

from dataclasses import dataclass
from math import inf, log

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8, starts_of
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.topology import NO_PDF, Hmm
from kaldi_py.hmm.transitions import TransitionModel

GAP = 0
"""In place of a transition-id: a frame that lies between phones, and costs nothing."""
MAX_HMM_SIZE = 500
_MIN_PROBABILITY = 1e-10


@dataclass(frozen=True)
class NodeGraphs:
    """Graph 2 * hmm + reordered has the nodes from node_start[graph] up to the next graph's."""

    node_start: I32
    state: I32
    transition: I32
    """Which of its state's transitions the node takes."""
    entry: F64
    """The log-weight of starting in the node."""
    is_exit: U8
    edge_start: I32
    """The edges into node n are edge_start[n] up to edge_start[n + 1]."""
    edge_source: I32
    """Counted from the graph's first node."""
    edge_weight: F64


class PhoneGraphs:
    """The arrays are indexed by transition-id, except where they say otherwise."""

    def __init__(self, model: TransitionModel, transition_scale: float, loop_scale: float) -> None:
        _check(model)
        self.model = model
        hmms, tuples = model.topology.hmms, model.tuples
        sizes = np.array([len(hmm) for hmm in hmms], np.int32)
        self.max_states = int(sizes.max()) - 1
        self.hmm_of_phone = np.zeros(max(model.topology.hmm_of_phone) + 1, np.int32)
        for phone, index in model.topology.hmm_of_phone.items():
            self.hmm_of_phone[phone] = index
        hmm = self.hmm_of_phone[model.phone]

        self.is_loop = (model.next_state == model.hmm_state).view(np.uint8)
        self.is_final = (model.next_state == sizes[hmm] - 1).view(np.uint8)
        first_ids = starts_of(np.bincount(model.tuple_index[1:], minlength=len(tuples)))[:-1] + 1
        self.first_id = first_ids[model.tuple_index]
        """The first transition-id of the same tuple, which stands for that tuple."""
        self.log_weight = self._log_weights(transition_scale, loop_scale)
        self.is_loop[GAP], self.is_final[GAP], self.first_id[GAP], self.log_weight[GAP] = 0, 1, 0, 0

        passages = [_passages(each, transition_scale) for each in hmms]
        self.passage = np.concatenate([matrix.ravel() for matrix in passages])
        """Row plus state: the log-weight of going on in that state, or minus infinity."""
        self.entry_row = starts_of(sizes * sizes)[hmm]
        self.next_row = self.entry_row + model.next_state * sizes[hmm]
        self.nodes = _node_graphs(hmms, passages)

        counts, self.sole_id = np.zeros((2, len(self.hmm_of_phone), self.max_states), np.int32)
        """By phone and state, the tuple's first id if the tree has no other for it, else 0."""
        np.add.at(counts, (tuples[:, 0], tuples[:, 1]), 1)
        self.sole_id[tuples[:, 0], tuples[:, 1]] = first_ids
        self.sole_id *= counts == 1

    def _log_weights(self, transition_scale: float, loop_scale: float) -> F64:
        """Staying in a state or leaving it has one scale, and the choice of the way out another."""
        log_probs, owner = np.append(0.0, self.model.log_probs[1:]), self.model.tuple_index
        staying = np.bincount(owner[1:], (np.exp(log_probs) * self.is_loop)[1:])
        leaving = np.log(np.maximum(1 - staying, _MIN_PROBABILITY))[owner]
        forward = loop_scale * leaving + transition_scale * (log_probs - leaving)
        return np.where(self.is_loop, loop_scale * log_probs, forward)


def _check(model: TransitionModel) -> None:
    if not ((model.log_probs[1:] > -inf) & (model.log_probs[1:] < 1e-3)).all():
        raise KaldiError("The model has a transition probability that is 0, above 1 or NaN.")
    for hmm in model.topology.hmms:
        if len(hmm) + sum(len(state.transitions) for state in hmm) > MAX_HMM_SIZE:
            raise KaldiError(f"The model has an HMM of over {MAX_HMM_SIZE} states and transitions.")
        if not any(to == len(hmm) - 1 for _, _, to, _ in _nodes(hmm, False)):
            raise KaldiError("The model has an HMM in which no emitting state leads to the end.")


def _passages(hmm: Hmm, scale: float) -> F64:
    """Return the best log-weight from arriving in state i to next emitting in state j."""
    best = np.full((len(hmm), len(hmm)), -inf)
    silent = [i for i, state in enumerate(hmm) if state.forward_pdf_class == NO_PDF]
    np.fill_diagonal(best, 0)
    best[silent, silent] = -inf
    for i in silent * len(silent):
        for to, probability in hmm[i].transitions:
            step = scale * log(max(probability, _MIN_PROBABILITY))
            best[i] = np.maximum(best[i], step + best[to])
    return best


def _nodes(hmm: Hmm, reordered: bool) -> list[tuple[int, int, int, bool]]:
    """Return (state, transition, the state that comes next, whether it trails) for each node.

    A trailing self-loop must remember where its state was left for, so it has a node for each way
    out, directly after that way's own.
    """
    nodes = []
    for i, state in enumerate(hmm):
        ways = list(enumerate(to for to, _ in state.transitions))
        loop = [number for number, to in ways if to == i][:1] if reordered else []
        for number, to in ways if state.forward_pdf_class != NO_PDF else ():
            if not (reordered and to == i):
                nodes += [(i, number, to, False), *((i, n, to, True) for n in loop)]
    return nodes


def _node_graphs(hmms: tuple[Hmm, ...], passages: list[F64]) -> NodeGraphs:
    sizes, rows, edges = [], [], []
    for hmm, passage in zip(hmms, passages, strict=True):
        for nodes in _nodes(hmm, False), _nodes(hmm, True):
            sizes.append(len(nodes))
            for n, (state, transition, to, trails) in enumerate(nodes):
                ways_in = [(m, passage[node[2], state]) for m, node in enumerate(nodes)]
                ways_in = [(n - 1, 0), (n, 0)] if trails else [w for w in ways_in if w[1] > -inf]
                entry = -inf if trails else passage[0, state]
                rows.append((state, transition, entry, to == len(hmm) - 1, len(ways_in)))
                edges += ways_in
    states, transitions, entries, exits, fan_in = np.array(rows).reshape(-1, 5).T.copy()
    sources, weights = np.array(edges, float).reshape(-1, 2).T.copy()
    return NodeGraphs(
        starts_of(np.array(sizes)), states.astype(np.int32), transitions.astype(np.int32), entries,
        exits.astype(np.uint8), starts_of(fan_in.astype(int)), sources.astype(np.int32), weights,
    )  # fmt: skip
