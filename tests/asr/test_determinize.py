"""Determinization and best paths, against the enumeration of all paths."""

import numpy as np
import pytest

from kaldi_py.asr.determinize import determinize
from kaldi_py.asr.paths import Paths
from kaldi_py.backend.arrays import starts_of
from kaldi_py.lattice.lattice import END, Lattice


def random_lattice(random, frames=6, width=3):
    """One id an arc, with arcs that take no frame, in a shuffled order of states."""
    name = random.permutation((frames + 1) * width).reshape(frames + 1, width)
    arcs = [(name[frames, k], END, 0, 0) for k in range(width)]
    for t in range(frames):
        for k in range(width):
            for to in random.choice(width, 2, replace=False):
                word = random.choice([0, 0, 0, 1, 2])
                arcs.append((name[t, k], name[t + 1, to], word, random.integers(1, 4)))
        arcs.append((name[t, 0], name[t, 1], random.choice([0, 3]), 0))
    source, target, word, tid = np.array(arcs, np.int32).T.copy()
    costs = random.uniform(-1, 2, (2, len(arcs))).astype(np.float32)
    strings = starts_of(tid > 0), tid[tid > 0]
    return Lattice(name[0, 0], name.size, source, target, word, *costs, *strings)


def all_paths(lattice, state):
    """Yield (graph cost, acoustic cost, words, ids)."""
    if state == END:
        yield 0.0, 0.0, (), ()
        return
    for arc in np.flatnonzero(lattice.source == state):
        word = (lattice.word[arc],) if lattice.word[arc] else ()
        string = tuple(lattice.tids[lattice.string_start[arc] : lattice.string_start[arc + 1]])
        own_graph, own_acoustic = float(lattice.graph_cost[arc]), float(lattice.acoustic_cost[arc])
        for graph, acoustic, words, ids in all_paths(lattice, lattice.target[arc]):
            yield own_graph + graph, own_acoustic + acoustic, word + words, string + ids


@pytest.mark.parametrize("seed", range(30))
def test_each_sentence_in_the_beam_keeps_its_best_path(seed):
    random = np.random.default_rng(seed)
    raw, beam = random_lattice(random), random.choice([0.01, 2, 5, 100])
    ranked = sorted(all_paths(raw, raw.start), key=lambda path: path[0] + path[1])
    best = {path[2]: path for path in reversed(ranked)}
    lowest = sum(ranked[0][:2])

    lattice, _ = determinize(raw, beam, 0.5, 10**9)
    kept = list(all_paths(lattice, lattice.start))
    sentences = {path[2] for path in kept}
    assert len(sentences) == len(kept)
    assert sentences >= {words for words, p in best.items() if p[0] + p[1] < lowest + beam - 1e-3}
    for graph, acoustic, words, ids in kept:
        assert (graph, acoustic / 2) == pytest.approx(best[words][:2], abs=1e-3)
        assert ids == best[words][3]
    assert ((lattice.target == END) | (lattice.target > lattice.source)).all()

    path = Paths(lattice).best(0.5)
    assert (tuple(path.words), tuple(path.tids)) == ranked[0][2:]
    assert path.cost == pytest.approx(lowest, abs=1e-3)


@pytest.mark.parametrize("tied", [False, True])
def test_the_limit_on_memory_narrows_the_beam_and_leaves_no_dead_end(tied):
    raw = random_lattice(np.random.default_rng(0), frames=60)
    if tied:
        raw.graph_cost[:] = raw.acoustic_cost[:] = 0
    lattice, beam = determinize(raw, 100, 1, 10**6)
    assert beam < 100 and lattice.num_arcs < 2000
    assert set(lattice.source) == set(range(lattice.num_states))
    assert Paths(lattice).best().cost == pytest.approx(Paths(raw).best().cost, abs=1e-2)
