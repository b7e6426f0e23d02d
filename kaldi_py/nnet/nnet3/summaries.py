"""Numbers and arrays in the words of nnet3-info, which Kaldi's report scripts parse."""

import logging
from typing import Any

import numpy as np

from kaldi_py.nnet.document import Record
from kaldi_py.nnet.nnet3.layers import Layer

log = logging.getLogger(__name__)

_PERCENTILES = (0, 1, 2, 5), (10, 20, 50, 80, 90), (95, 98, 99, 100)


def settings(**values: Any) -> str:
    """Return ", name=value" for each value that is not None; _ in a name becomes -."""
    return "".join(
        f", {name.replace('_', '-')}={_show(value)}"
        for name, value in values.items()
        if value is not None
    )


def _show(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, np.ndarray):
        return _summary(value)
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def _brief(value: float) -> str:
    size = abs(value)
    layout = ".0f" if 10 <= size < 1e4 else ".1f" if size >= 0.995 else ".2f"
    return format(value, layout if size >= 0.01 else ".1g")


def _summary(vector: np.ndarray) -> str:
    if len(vector) < 10:
        return " ".join(["[", *map(_brief, vector), "]"])
    ranked = np.sort(vector)
    names = " ".join(",".join(map(str, group)) for group in _PERCENTILES)
    values = " ".join(
        ",".join(_brief(ranked[(len(ranked) - 1) * p // 100]) for p in group)
        for group in _PERCENTILES
    )
    return f"[percentiles({names})=({values}), mean={vector.mean():.3g}, stddev={vector.std():.3g}]"


def rms(name: str, values: np.ndarray) -> str:
    return f", {name}-rms={np.sqrt(np.mean(np.square(values), dtype=float)):.4g}"


def spread(name: str, values: np.ndarray) -> str:
    return f", {name}-{{mean,stddev}}={values.mean(dtype=float):.4g},{values.std(dtype=float):.4g}"


def norms(name: str, matrix: np.ndarray) -> str:
    """Summarise a matrix; with --verbose=2, also its singular values."""
    vectors = {
        "row-norms": np.linalg.norm(matrix, axis=1),
        "col-norms": np.linalg.norm(matrix, axis=0),
    }
    if log.isEnabledFor(logging.DEBUG - 1) and np.isfinite(matrix).all():
        vectors["singular-values"] = np.linalg.svd(matrix, compute_uv=False)
    return rms(name, matrix) + settings(**{f"{name}-{key}": v for key, v in vectors.items()})


def dims(record: Record, layer: Layer) -> str:
    return settings(input_dim=layer.input_dim, output_dim=layer.output_dim)


def training(record: Record, layer: Layer) -> str:
    fields = record.fields
    return dims(record, layer) + settings(
        learning_rate=record["LearningRate"],
        is_gradient=fields.get("IsGradient") or None,
        l2_regularize=fields.get("L2Regularize"),
        learning_rate_factor=fields.get("LearningRateFactor"),
        max_change=fields.get("MaxChange"),
    )


def share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0
