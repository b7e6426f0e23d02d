"""Added silence arcs: a competitor for each stretch of speech, but never two in a row.

Each state becomes three. Ordinary arcs arrive in the first and added ones in the second. Both lead
on to the third, which ordinary arcs leave, while added arcs leave only the first. An empty arc
stays in its channel. So the rule is part of the lattice, and needs no sweep of its own.
"""

import numpy as np

from kaldi_py.backend.arrays import I32, starts_of
from kaldi_py.hmm.phone_graphs import GAP, PhoneGraphs
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.phones import ARC, FRAME, LENGTH, PHONE, REORDERED, TUPLES

NEW = -1
"""The origin of an arc that copies no other."""


def add_silence_arcs(
    lattice: Lattice, frame: I32, num_frames: int, phone: int, graphs: PhoneGraphs
) -> tuple[Lattice, I32, I32]:
    """Return a lattice without costs, the origin of each of its arcs, and the added phones.

    The old arcs keep their numbers. The strings of the added ones are still to be aligned.
    """
    n, source, target, length = lattice.num_states, lattice.source, lattice.target, lattice.lengths
    inner = np.flatnonzero((length > 0) & (frame > 0) & (frame + length < num_frames))
    inner = inner[lattice.tids[lattice.string_start[inner]] != GAP]
    pairs = source[inner].astype(np.int64) * n + target[inner]
    spans = inner[np.unique(pairs, return_index=True)[1]]
    in_channel = (length == 0) & (target != END)
    empty, states = np.flatnonzero(in_channel), np.arange(n)

    sources = source + 2 * n * ~in_channel, source[spans], source[empty] + n, states, states + n
    targets = target, target[spans] + n, target[empty] + n, states + 2 * n, states + 2 * n
    origins = np.arange(len(source)), np.full(len(spans), NEW), empty, np.full(2 * n, NEW)
    lengths = length, length[spans], np.zeros(len(empty) + 2 * n, np.int32)
    source, target, origin = (
        np.concatenate(x, dtype=np.int32) for x in (sources, targets, origins)
    )
    string_start = starts_of(np.concatenate(lengths))
    tids = np.concatenate([lattice.tids, np.ones(length[spans].sum(), np.int32)])
    words, costs = np.zeros_like(source), np.zeros(len(source), np.float32)

    phones = np.empty((len(spans), TUPLES + graphs.max_states), np.int32)
    phones[:, ARC] = lattice.num_arcs + np.arange(len(spans))
    phones[:, FRAME], phones[:, LENGTH] = frame[spans], length[spans]
    phones[:, PHONE], phones[:, REORDERED] = phone, True
    phones[:, TUPLES:] = _commonest_tuples(lattice.tids, phone, graphs)
    extended = Lattice(
        lattice.start, 3 * n, source, target, words, costs, costs, string_start, tids
    )
    return extended, origin, phones


def _commonest_tuples(tids: I32, phone: int, graphs: PhoneGraphs) -> I32:
    """A tree may split silence by context; take for each state what the lattice has most of."""
    tuples = np.zeros(graphs.max_states, np.int32)
    ids = np.unique(graphs.first_id[graphs.model.phone == phone])
    if len(ids) > np.count_nonzero(graphs.sole_id[phone]):
        counts = np.bincount(graphs.first_id[tids], minlength=len(graphs.first_id))
        ids = ids[np.argsort(counts[ids], kind="stable")]
    for first_id in ids:
        tuples[graphs.model.hmm_state[first_id]] = first_id
    return tuples
