"""Every criterion and option against path enumeration and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from lattice.enumeration import SILENCES, Case, evaluate, make_lattice

from kaldi_py.errors import BadItem
from kaldi_py.lattice.criteria import Criterion
from kaldi_py.lattice.lattice import END
from kaldi_py.lattice.marks import PADDING
from kaldi_py.lattice.options import CriterionOptions

ALL_OF_CNTK = {"realign": True, "realign_reference": True, "silence_arcs": True, "smoothing": 0.1}
SETTINGS = [
    {"criterion": "none", "word_penalty": 0.7},
    {"criterion": "mmi"},
    {"criterion": "mmi", "boost": 0.3, "drop_frames": True},
    {"criterion": "mmi", "boost": 0.3, "accuracy_class": "senone"},
    {"criterion": "mmi", "smoothing": 0.2, "drop_frames": True, "drop_threshold": 0.01},
    {"criterion": "mpfe"},
    {"criterion": "mpfe", "one_silence_class": True},
    {"criterion": "smbr", "boost": 0.3},
    {"criterion": "smbr", "one_silence_class": True, "boost": 0.3, "boost_any_criterion": True},
    {"criterion": "smbr", "accuracy_class": "monophone"},
    {"criterion": "smbr", "smoothing": 0.2},
    {"criterion": "none", "realign": True, "word_penalty": 0.7},
    {"criterion": "smbr", "realign": True, "transition_scale": 0.5, "self_loop_scale": 0.8},
    {"criterion": "smbr", "realign_reference": True},
    {"criterion": "mmi", "realign": True, "realign_reference": True, "drop_frames": True},
    {"criterion": "mmi", "silence_arcs": True, "word_penalty": 0.7},
    {"criterion": "mmi", "boost": 0.3, **ALL_OF_CNTK},
    {"criterion": "smbr", "one_silence_class": True, **ALL_OF_CNTK},
]


def options_of(settings):
    return CriterionOptions(acoustic_scale=0.6, lm_scale=0.8, silence_phones=SILENCES, **settings)


each_setting = pytest.mark.parametrize(
    "options", [*map(options_of, SETTINGS)], ids=[",".join(map(str, s.items())) for s in SETTINGS]
)


def solve(case, lattice, by_tid=False):
    criterion = Criterion(case.model, case.options, by_tid)
    outcome, signal = evaluate(criterion, criterion.prepare(lattice, case.alignment), case.loglikes)
    assert outcome.posteriors.disagreement[0] < 1e-10
    return outcome.objectives[0], signal


@each_setting
def test_matches_path_enumeration(options):
    for seed in range(12):
        case = Case(seed, options)
        objective, signal = case.expected()
        # Silence arcs rival the arcs as they are, so moving arcs' ends changes the result.
        lattices = [case.lattice()] + [case.smeared_lattice()] * (not options.silence_arcs)
        for lattice in lattices:
            actual = solve(case, lattice, by_tid=options.criterion == "none")
            assert actual[0] == pytest.approx(objective, abs=1e-5), seed
            np.testing.assert_allclose(actual[1], signal, atol=1e-5)


@each_setting
def test_signal_is_the_derivative(options):
    case = Case(20, replace(options, drop_frames=False))
    criterion = Criterion(case.model, case.options)
    supervision = criterion.prepare(case.smeared_lattice(), case.alignment)
    signal = evaluate(criterion, supervision, case.loglikes)[1]
    for step in 1e-6 * case.rng.standard_normal((4, *signal.shape)):
        up, down = (evaluate(criterion, supervision, case.loglikes + s)[0] for s in (step, -step))
        change = (up.objectives - down.objectives) / 2
        assert change == pytest.approx(options.acoustic_scale * (signal * step).sum(), abs=1e-12)


@each_setting
def test_batch_size_changes_nothing(options):
    model = Case(0, options).model
    criterion = Criterion(model, options)
    cases = [Case(seed, options, model) for seed in range(30, 34)]
    parts = [criterion.admit(case.smeared_lattice(), case.alignment) for case in cases]
    alone = [
        evaluate(criterion, criterion.combine([part]), case.loglikes)
        for part, case in zip(parts, cases, strict=True)
    ]
    whole = criterion.combine(parts)
    outcome, signal = evaluate(criterion, whole, np.vstack([c.loglikes for c in cases]))
    assert outcome.objectives.tolist() == [each.objectives[0] for each, _ in alone]
    np.testing.assert_array_equal(signal, np.vstack([each for _, each in alone]))


def test_the_rule_against_two_added_silences_is_exercised():
    cases = [Case(seed, options_of({"silence_arcs": True})) for seed in range(12)]
    assert sum(len(case.paths(allow_two_silences=True)) > len(case.paths()) for case in cases) > 5


def test_silence_arcs_that_cost_too_much_leave_a_smeared_lattice_as_it_was():
    for seed in range(6):
        case = Case(seed, options_of({"criterion": "mmi"}))
        objective, signal = case.expected()
        case.options = replace(case.options, silence_arcs=True, silence_arc_cost=1000.0)
        actual = solve(case, case.smeared_lattice())
        assert actual[0] == pytest.approx(objective, abs=1e-5)
        np.testing.assert_allclose(actual[1], signal, atol=1e-5)


@pytest.mark.parametrize("shift", [-1e5, 200])
def test_a_constant_in_the_scores_changes_no_signal(shift):
    case = Case(3, options_of({"criterion": "smbr", "realign": True, "silence_arcs": True}))
    objective, signal = case.expected()
    case.loglikes += shift
    actual = solve(case, case.lattice())
    assert actual[0] == pytest.approx(objective, abs=1e-5)
    np.testing.assert_allclose(actual[1], signal, atol=1e-5)


def test_a_pdf_with_no_likelihood_removes_its_paths():
    case = Case(1, options_of({"criterion": "none"}))
    occupancy = case.expected()[1]
    case.loglikes[(occupancy > 0) & (occupancy < 0.05)] = -np.inf
    objective, signal = case.expected()
    actual = solve(case, case.smeared_lattice())
    assert np.isinf(case.loglikes).any()
    assert actual[0] == pytest.approx(objective, abs=1e-5)
    np.testing.assert_allclose(actual[1], signal, atol=1e-5)


def test_one_phone_may_last_very_long():
    case = Case(0, options_of({"criterion": "none", "realign": True}))
    loop, leave = np.flatnonzero(case.model.phone == 5)[:2].tolist()
    frames = 70_000
    lattice = make_lattice([(0, END, 0, 0.0, (leave, *[loop] * (frames - 1)))])
    criterion = Criterion(case.model, case.options)
    loglikes = np.zeros((frames, case.model.num_pdfs))
    signal = evaluate(criterion, criterion.prepare(lattice), loglikes)[1]
    assert signal[0, case.model.pdf[leave]] == 1
    assert signal[1:, case.model.pdf[loop]].sum() == frames - 1


def test_strings_that_are_not_whole_phones_are_refused():
    case = Case(0, options_of({"realign": True, "realign_reference": True}))
    criterion = Criterion(case.model, case.options)
    loops = np.ones_like(case.alignment)
    with pytest.raises(BadItem, match="the lattice is not a row of whole phones"):
        criterion.prepare(make_lattice([(0, END, 0, 0.0, loops)]), case.alignment)
    with pytest.raises(BadItem, match="the alignment is not a row of whole phones"):
        criterion.prepare(case.lattice(), loops)


def test_a_lattice_that_would_explode_when_cut_is_refused():
    case = Case(0, options_of({"criterion": "none", "realign": True}))
    arcs = [(t, t + 1, 0, 0.0, (tid,)) for t in range(60) for tid in (2, 4)]
    with pytest.raises(BadItem, match="grows too large"):
        Criterion(case.model, case.options).prepare(make_lattice([*arcs, (60, END, 0, 0.0, ())]))


@pytest.mark.parametrize("settings", [{"smoothing": 0.2}, {**ALL_OF_CNTK, "silence_arcs": False}])
def test_padding_between_joined_examples_gets_no_signal(settings):
    case = Case(5, options_of({"criterion": "mmi", **settings}))
    arcs = [(e.source, e.target, 1, e.graph_cost, e.string) for e in case.edges]
    later, gap = case.end + 1, np.ones(3, np.int32)
    arcs += [(source + later, target + later, *rest) for source, target, *rest in arcs]
    arcs += [(case.end, later, PADDING, 0.0, gap), (case.end + later, END, 0, 0.0, ())]
    alignment = np.concatenate([case.alignment, gap, case.alignment])
    criterion = Criterion(case.model, case.options)
    supervision = criterion.prepare_example(make_lattice(arcs), alignment)
    loglikes = np.vstack([case.loglikes, case.loglikes[:3], case.loglikes])
    signal = case.expected()[1]
    expected = np.vstack([signal, 0 * signal[:3], signal])
    np.testing.assert_allclose(evaluate(criterion, supervision, loglikes)[1], expected, atol=1e-5)

    with pytest.raises(BadItem, match="whole phones"):
        criterion.prepare_example(make_lattice([(*a[:2], 1, *a[3:]) for a in arcs]), alignment)
    with pytest.raises(BadItem, match="--excise=false"):
        criterion.prepare_example(make_lattice([(*a[:2], 0, *a[3:]) for a in arcs]), alignment)
