"""Comparing, scaling and averaging networks, and setting priors, for every dialect."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.nnet.document import Document, Record
from kaldi_py.nnet.graph import OUTPUT
from kaldi_py.nnet.model import Model, read_model

log = logging.getLogger(__name__)

_BLOCK = 1 << 16
_SHAPE_FIELDS = ("Dim", "InputDim", "OutputDim", "ConstComponentDim")


def check_same_shape(first: Document, first_name: str, other: Document, other_name: str) -> None:
    """Raise an error that names the first difference in structure."""
    if difference := _first_difference(first, other):
        what, mine, theirs = difference
        raise KaldiError(
            f"The models differ in shape: {what} is {mine} in {first_name}, "
            f"but {theirs} in {other_name}."
        )


def _first_difference(first: Document, other: Document) -> tuple[str, object, object] | None:
    if first.dialect != other.dialect:
        return "the format", first.dialect, other.dialect
    mine, theirs = list(first.records()), list(other.records())
    for (name, a), (other_name, b) in zip(mine, theirs, strict=False):
        if name != other_name:
            return "the name of a component", name, other_name
        weights = first.weight_fields(a)
        # Affine layers that differ only in their update rule hold the same kind of numbers.
        if a.type != b.type and not (weights and weights == other.weight_fields(b)):
            return name, a.type, b.type
        for tag in a.fields:
            if tag not in b.fields and tag not in weights:
                continue
            shapes = [_shape(tag, record.fields.get(tag, ()), tag in weights) for record in (a, b)]
            if None not in shapes and shapes[0] != shapes[1]:
                return f"<{tag}> of {name} ({a.type})", shapes[0], shapes[1]
    return (
        None if len(mine) == len(theirs) else ("the number of components", len(mine), len(theirs))
    )


def _shape(tag: str, value: Any, is_weight: bool) -> str | None:
    """Return what a field says about its component's structure; empty statistics say nothing."""
    if tag in _SHAPE_FIELDS or (isinstance(value, np.ndarray) and value.dtype.kind == "i"):
        return np.array2string(np.asarray(value), threshold=1 << 30, max_line_width=1 << 30)
    if is_weight or (isinstance(value, np.ndarray) and value.size):
        return " x ".join(map(str, np.shape(value)))
    return None


def scale(network: Document, record: Record, factor: float, statistics: bool = False) -> None:
    """Multiply one component's weights, and its statistics if asked."""
    for name in network.weight_fields(record):
        record.fields[name] = factor * record[name]
    if statistics:
        network.blend_statistics(record, factor, record, 0.0)


def norm(network: Document, record: Record, minus: Record | None = None) -> float:
    """Return the norm of a component's weights, or of their difference from another's."""
    parts = (record[n] - minus[n] if minus else record[n] for n in network.weight_fields(record))
    return float(np.sqrt(sum(map(sum_of_squares, parts))))


def sum_of_squares(values: np.ndarray) -> float:
    """Sum in float64, without a float64 copy."""
    rows = np.atleast_2d(values)
    return float(np.einsum("ij,ij->", rows, rows, dtype=float))


def average_weights(given: Sequence[float], count: int, normalise: bool = True) -> list[float]:
    """Return the given weights or `count` equal ones, normalised to sum to one if asked."""
    if given and len(given) != count:
        raise KaldiError(f"--weights has {len(given)} values, but there are {count} models.")
    if not normalise:
        return list(given) or [1.0] * count
    total = sum(given) if given else 1.0
    if not total:
        raise KaldiError("--weights add up to zero, so they cannot be normalised.")
    if abs(total - 1) > 0.01:
        log.warning("Normalizing weights to sum to one, sum was %g", total)
    return [weight / total for weight in given] or [1 / count] * count


def add_models(
    model: Model, rxfilenames: Sequence[str], weights: Sequence[float], skip: Collection[int] = ()
) -> None:
    """Turn `model`, read from the first file, into the weighted sum of all the files.

    Weights and statistics are summed, but for the components numbered in `skip`. The other files
    are read one at a time.
    """
    network, first = model.network, rxfilenames[0]
    records = [(i, record) for i, (_, record) in enumerate(network.records()) if i not in skip]

    def add(rxfilename: str, weight: float) -> None:
        other = read_model(rxfilename).network
        check_same_shape(network, first, other, rxfilename)
        other.check_finite(rxfilename)
        theirs = [record for _, record in other.records()]
        for i, record in records:
            for name in network.weight_fields(record):
                _add_scaled(record[name], weight, theirs[i][name])
            network.blend_statistics(record, 1.0, theirs[i], weight)

    network.check_finite(first)
    for _, record in records:
        scale(network, record, weights[0], statistics=True)
    for rxfilename, weight in zip(rxfilenames[1:], weights[1:], strict=True):
        add(rxfilename, weight)


def _add_scaled(total: np.ndarray, weight: float, values: np.ndarray) -> None:
    """Work in blocks, so that the products stay in the cache."""
    step = 1 + _BLOCK * len(total) // max(total.size, 1)
    for first in range(0, len(total), step):
        total[first : first + step] += weight * values[first : first + step]


def output_dim(network: Document) -> int:
    return network.lower().nodes[OUTPUT].dim


def set_priors(model: Model, counts: np.ndarray, origin: str, floor: float) -> None:
    """Make the priors proportional to the counts, which were read from `origin`."""
    if len(counts) != (dim := output_dim(model.network)):
        raise KaldiError(f"{origin} has {len(counts)} values, but the network has {dim} outputs.")
    total = counts.sum(dtype=float)
    if not (counts.min() >= 0 and 0 < total < np.inf):
        raise KaldiError(f"{origin} must hold finite counts that are not negative or all zero.")
    old, new = model.priors.astype(float), np.maximum(counts / total, floor)
    if len(old) == len(new) and old.min() > 0 < new.min() and old.max() < np.inf:
        pdf = abs(new - old).argmax()
        log.info(
            "Adjusting priors: largest absolute difference was for pdf %d, %g -> %g",
            *(pdf, old[pdf], new[pdf]),
        )
        divergence = old @ np.log(old / old.sum() / new) / old.sum()
        log.info("Adjusting priors: K-L divergence from old to new is %g", divergence)
    elif not len(old):
        log.info("Model did not previously have priors attached.")
    model.priors = new.astype(np.float32)
