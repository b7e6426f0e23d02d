"""The fused layer of inference, by each way of multiplying."""

import numpy as np
import pytest

from kaldi_py.backend import panels
from kaldi_py.nnet.components import fused
from kaldi_py.nnet.components.base import LinearForm, Run, Step


@pytest.mark.parametrize("way", ["numpy", "one panel", "narrow panels"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 30, 64), (401, 65, 130), (50, 1601, 70)])
def test_a_fused_layer_is_its_parts(shape, way, monkeypatch):
    monkeypatch.setattr(fused, "panels_pay", lambda: way != "numpy" and panels.link_blas())
    monkeypatch.setattr(panels, "_has_small_kernels", lambda: way == "narrow panels")
    (rows, inner, dim), random = shape, np.random.default_rng(0)
    x, matrix = np.float32(random.normal(size=(rows, inner))), random.normal(size=(dim, inner))
    a, b, c, d = random.normal(size=(4, dim))
    step = Step(Run(), "layer", np.arange(rows), None, False)
    for before, after, expected in (
        (LinearForm(matrix), None, x @ matrix.T),
        (LinearForm(matrix, a, b), LinearForm(None, c, d), (x @ matrix.T * a + b).clip(0) * c + d),
    ):
        y = fused.Fused(inner, dim, before, after).propagate(x, step)
        np.testing.assert_allclose(y, expected, atol=1e-5 * abs(expected).max())
