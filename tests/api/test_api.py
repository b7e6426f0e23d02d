"""The Python interface against path enumeration and real Kaldi."""

import pickle
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from lattice.enumeration import SILENCES, Case
from support import DIGITS, ROOT

from kaldi_py import api
from kaldi_py.lattice.lattice import EMPTY
from kaldi_py.lattice.options import CriterionOptions

SETTINGS = {"acoustic_scale": 0.5, "boost": 0.2, "silence_phones": SILENCES, "realign": True}


@pytest.fixture(scope="module")
def cases():
    options = CriterionOptions("smbr", boost_any_criterion=True, **SETTINGS)
    first = Case(0, options)
    return [first, Case(1, options, first.model)]


@pytest.fixture(scope="module")
def objective(cases):
    return api.SequenceObjective(cases[0].model, "smbr", **SETTINGS)


def test_objective_and_gradient_of_a_padded_batch(cases, objective):
    batch = objective.prepare([c.lattice() for c in cases], [c.alignment.tolist() for c in cases])
    loglikes = np.pad([c.loglikes for c in cases], [(0, 0), (0, 2), (0, 0)], constant_values=np.nan)
    values, gradient = objective(loglikes.astype(np.float32), pickle.loads(pickle.dumps(batch)))
    expected, signals = zip(*(case.expected() for case in cases), strict=True)
    assert gradient.dtype == np.float32 and not gradient[:, -2:].any()
    np.testing.assert_allclose(values, expected, atol=1e-5)
    np.testing.assert_allclose(gradient[:, :-2], 0.5 * np.array(signals), atol=1e-5)


def test_inputs_that_do_not_fit_are_named(cases, objective):
    lattice, alignment, loglikes = cases[0].lattice(), cases[0].alignment, cases[0].loglikes
    with pytest.raises(api.BadItem, match="Utterance 1 of the batch: the lattice is empty"):
        objective.prepare([lattice, EMPTY], [alignment, alignment])
    with pytest.raises(api.BadItem, match="alignment is not a vector of 32-bit integers"):
        objective.prepare([lattice], [alignment + 0.5])
    with pytest.raises(api.KaldiError, match="1 lattices and 0 alignments"):
        objective.prepare([lattice], [])
    batch = objective.prepare([lattice], [alignment])
    for wrong in loglikes, loglikes[None, :, 1:], loglikes[None, 1:]:
        with pytest.raises(api.KaldiError, match="log-likelihoods"):
            objective(wrong, batch)
    with pytest.raises(api.KaldiError, match="prepared by another"):
        api.SequenceObjective(cases[0].model, "mmi")(loglikes[None], batch)


def test_a_lattice_built_by_hand_is_checked(cases, objective):
    lattice, alignment, loglikes = cases[0].lattice(), cases[0].alignment, cases[0].loglikes
    lists = {name: x.tolist() for name, x in vars(lattice).items() if isinstance(x, np.ndarray)}
    values, _ = objective(
        loglikes[None], objective.prepare([replace(lattice, **lists)], [alignment])
    )
    assert values[0] == pytest.approx(cases[0].expected()[0], abs=1e-5)
    for cause, changes in [
        ("state that it lacks", {"target": lattice.target + 1000}),
        ("state that it lacks", {"source": lattice.source - 1}),
        ("state that it lacks", {"start": lattice.num_states}),
        ("number of arcs", {"graph_cost": lattice.graph_cost[1:]}),
        ("does not rise", {"tids": lattice.tids[1:]}),
    ]:
        with pytest.raises(api.BadItem, match=cause):
            objective.prepare([replace(lattice, **changes)], [alignment])


def test_an_objective_can_be_sent_to_another_process(cases, objective):
    batch = pickle.loads(pickle.dumps(objective)).prepare(
        [cases[0].lattice()], [cases[0].alignment]
    )
    values, _ = objective(cases[0].loglikes[None], batch)
    assert values[0] == pytest.approx(cases[0].expected()[0], abs=1e-5)


def test_a_network_computes_what_kaldi_does(kaldi, tmp_path):
    kaldi("subset-feats --n=1 ark:$D/test/feats.ark ark:in")
    kaldi("nnet-am-compute $D/final.mdl ark:in ark:out")
    [(_, features)], [(_, expected)] = (
        api.read_table(f"ark:{tmp_path}/{name}", api.MATRIX) for name in ("in", "out")
    )
    network = api.Network(str(DIGITS / "final.mdl"))
    np.testing.assert_allclose(network(features), expected, atol=1e-4)
    assert len(network.priors) == network.transitions.num_pdfs == expected.shape[1]


def test_the_first_example_in_the_docs_runs_without_torch():
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.S)[1]
    code += "\nimport sys; assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 0.5 < float(done.stdout) < 1
