"""Examples made from small random lattices, against enumeration of the whole lattice's paths."""

from collections import Counter

import numpy as np
import pytest
from support import DIGITS

from kaldi_py.io.matrices import StoredMatrix, stacked_values
from kaldi_py.io.matrix_parts import STORED_MATRIX, take
from kaldi_py.io.tables import read_table
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.marks import frame_corrections, is_whole
from kaldi_py.lattice.stored import Layout, StoredLattice
from kaldi_py.nnet.model import read_model
from kaldi_py.train.sequence.combine_examples import combine
from kaldi_py.train.sequence.examples import Example
from kaldi_py.train.sequence.make_examples import ExampleMaker

TRANSITIONS = read_model(str(DIGITS / "final.mdl")).transitions
PDF, PHONE = TRANSITIONS.pdf, TRANSITIONS.phone


def random_utterance(random):
    """A chain of sausages in shuffled state order, with empty arcs, homophones and long finals."""
    stretches = random.integers(0, 7, random.integers(2, 7))
    stretches[0] += 1
    alignment = random.integers(1, TRANSITIONS.num_ids + 1, stretches.sum()).astype(np.int32)
    name = random.permutation(2 * len(stretches))
    arcs = []
    for i, reference in enumerate(np.split(alignment, np.cumsum(stretches)[:-1])):
        after = name[i + 1] if i + 1 < len(stretches) else END
        for copy in range(random.choice([1, 1, 2, 3]) if after != END else 1):
            wrong = random.random(len(reference)) < 0.2
            string = np.where(wrong, random.integers(1, 60, len(reference)), reference)
            if copy == 2:
                middle, cut = name[len(stretches) + i], random.integers(len(string) + 1)
                arcs += [(name[i], middle, string[:cut]), (middle, after, string[cut:])]
            else:
                arcs.append((name[i], after, string))
    source, target, strings = zip(*arcs, strict=True)
    lattice = Lattice(
        int(name[0]),
        len(name),
        np.int32(source),
        np.int32(target),
        np.ones(len(arcs), np.int32),
        *random.normal(0, 1, (2, len(arcs))).astype(np.float32),
        np.cumsum([0, *map(len, strings)], dtype=np.int32),
        np.concatenate(strings).astype(np.int32),
    )
    features = np.arange(len(alignment), dtype=np.float32)[:, None]
    return StoredMatrix.of(features), alignment, lattice


def paths(lattice, state):
    if state == END:
        yield [], 0.0
    for a in np.flatnonzero(lattice.source == state):
        string = lattice.tids[lattice.string_start[a] : lattice.string_start[a + 1]].tolist()
        own = lattice.graph_cost[a]
        for rest, cost in paths(lattice, lattice.target[a]):
            yield string + rest, float(own) + cost


def statistics(example, context):
    """Return the boosted MMI and sMBR signals by (window of features, pdf), and the objectives."""
    rows = example.features.values()[:, 0].astype(int).tolist()
    windows = [tuple(rows[t : t + sum(context) + 1]) for t in range(len(example.alignment))]
    seeds = np.array([hash(window) % 1000 for window in windows])
    strings, costs = map(np.array, zip(*paths(example.lattice, example.lattice.start), strict=True))
    reference = example.alignment
    wrong_phones = (PHONE[strings] != PHONE[reference]).sum(axis=1)
    weights = np.exp(np.sin(seeds * PDF[strings]).sum(axis=1) - costs + 0.3 * wrong_phones)
    posteriors = weights / weights.sum()
    accuracy = ((PDF[strings] == PDF[reference]) & (PHONE[strings] != 1)).sum(axis=1)
    result = Counter()
    for string, posterior, correct in zip(strings, posteriors, accuracy, strict=True):
        for window, pdf, wanted in zip(windows, PDF[string], PDF[reference], strict=True):
            result["mmi", window, pdf] -= posterior
            result["mmi", window, wanted] += posterior
            result["smbr", window, pdf] += posterior * (correct - posteriors @ accuracy)
    phones, counts = frame_corrections(example.lattice, TRANSITIONS)
    result["mmi"] = np.sin(seeds * PDF[reference]).sum() - np.log(weights.sum())
    result["smbr"] = posteriors @ accuracy + counts[phones != 1].sum()
    result["frames"] = len(reference) + counts.sum()
    return result


def stored(example):
    return Example(**vars(example) | {"lattice": StoredLattice.of(example.lattice)})


@pytest.mark.parametrize("split, excise", [(True, True), (True, False), (False, True)])
def test_pieces_keep_signals_and_objectives_alone_and_joined(split, excise):
    random = np.random.default_rng(1)
    cuts = removed = 0
    for _ in range(120):
        features, alignment, lattice = random_utterance(random)
        context = tuple(random.integers(0, 3, 2).tolist())
        padded = StoredMatrix.of(np.pad(features.values(), (context, (0, 0)), "edge"))
        expected = statistics(Example(1, alignment, lattice, padded, context[0], None), context)
        maker = ExampleMaker(TRANSITIONS, context, split, excise, None, 0.1)
        examples = [piece.example for piece in maker(features, alignment, lattice)]
        parts = [stored(example) for example in examples]
        joined = combine(parts, [Layout.of(part.lattice) for part in parts])
        joined = Example(**vars(joined) | {"lattice": joined.lattice.decode()})
        for group in examples, [joined]:
            difference = Counter(expected)
            for example in group:
                difference.subtract(statistics(example, context))
                assert is_whole(example.lattice) == (not excise)
                assert not example.lattice.acoustic_cost.any()
            assert max(map(abs, difference.values())) < 1e-4
        cuts += len(examples) - 1
        removed += len(alignment) - sum(len(example.alignment) for example in examples)
    assert (cuts > 10, removed > 100) == (split, excise)


@pytest.mark.parametrize("excise", [True, False])
def test_forced_cuts_keep_the_limit_and_the_stored_occupancies(excise):
    def occupancies(lattice, frames):
        strings, costs = zip(*paths(lattice, lattice.start), strict=True)
        weights = np.exp(-np.array(costs))
        result = Counter()
        for string, weight in zip(strings, weights / weights.sum(), strict=True):
            result.update(dict.fromkeys(zip(frames, PDF[string], strict=True), weight))
        return result

    random = np.random.default_rng(2)
    inexact = 0
    for _ in range(80):
        features, alignment, lattice = random_utterance(random)
        limit = int(random.integers(3, 8))
        pieces = ExampleMaker(TRANSITIONS, (1, 1), True, excise, limit, 0.0)(
            features, alignment, lattice
        )
        expected = occupancies(lattice, range(len(alignment)))
        for piece in pieces:
            assert piece.example.features.shape[0] <= limit
            for cell, value in occupancies(piece.example.lattice, piece.frames).items():
                assert value == pytest.approx(expected.pop(cell), abs=1e-5)
            inexact += not piece.is_exact
        assert all(pdf == PDF[alignment[t]] for t, pdf in expected)
    assert inexact > 20


@pytest.mark.parametrize("method", [1, 2, 3, 5])
def test_taking_part_of_a_compressed_matrix_and_stacking_change_no_value(kaldi, tmp_path, method):
    kaldi(f"copy-feats --compress --compression-method={method} ark:$D/test/feats.ark ark:feats")
    (_, matrix), (_, other), *_ = read_table(f"ark:{tmp_path}/feats", STORED_MATRIX)
    expected = np.concatenate([matrix.values(), other.values()])
    np.testing.assert_array_equal(stacked_values([matrix, other]), expected)
    rows = np.array([0, 0, 7, 3])
    part = take(matrix, rows, 5)
    assert part.data[:3] == matrix.data[:3]
    np.testing.assert_array_equal(part.values(), matrix.values()[rows, :5])
