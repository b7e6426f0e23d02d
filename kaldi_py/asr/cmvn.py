"""Cepstral mean and variance normalisation.

Statistics are a float64 matrix. Row 0 has the sum of each feature and then the count of frames;
row 1 has the sums of squares and then 0.
"""

import logging
from collections.abc import Sequence

import numpy as np

from kaldi_py.backend.arrays import F32, F64
from kaldi_py.errors import KaldiError
from kaldi_py.io.codecs import Codec
from kaldi_py.io.matrices import read_matrix, write_array
from kaldi_py.io.tokens import Reader

log = logging.getLogger(__name__)

_VARIANCE_FLOOR = 1e-20


def read_stats(reader: Reader) -> F64:
    return read_matrix(reader, np.float64).astype(np.float64, copy=False)


STATS = Codec(read_stats, write_array)


def accumulate(total: F64 | None, key: str, feats: F32, weights: F32 | None) -> F64:
    """Return the total, if any, plus the statistics of one utterance."""
    values = feats.astype(np.float64)
    shares = np.ones(len(feats)) if weights is None else weights.astype(np.float64)
    stats = np.zeros((2, feats.shape[1] + 1))
    with np.errstate(all="ignore"):
        stats[:, :-1] = shares @ values, shares @ (values * values)
    stats[0, -1] = shares.sum()
    if not np.isfinite(stats).all():
        raise KaldiError(f"Utterance {key} has features or weights that are NaN or infinite.")
    if total is not None and total.shape != stats.shape:
        raise KaldiError(
            f"Utterance {key} has {feats.shape[1]}-dimensional features, but those before it "
            f"have {total.shape[1] - 1}."
        )
    return stats if total is None else total + stats


def normalise(
    key: str, feats: F32, stats: F64, norm_vars: bool, reverse: bool, skip_dims: Sequence[int]
) -> F32:
    if not len(feats):
        return feats
    dim = feats.shape[1]
    if stats.shape[1] != dim + 1 or not 1 + norm_vars <= len(stats) <= 2:
        raise KaldiError(
            f"Utterance {key} has {dim}-dimensional features, so its statistics should be "
            f"2 x {dim + 1}, but they are {len(stats)} x {stats.shape[1]}."
        )
    if not all(0 <= d < dim for d in skip_dims):
        raise KaldiError(f"--skip-dims must be within 0 to {dim - 1}.")
    if not (stats[0, -1] >= 1 and np.isfinite(stats).all()):
        raise KaldiError(f"The statistics for {key} count less than a frame, or are not finite.")
    moments = stats[:, :-1] / stats[0, -1]
    mean = moments[0]
    variance = moments[1] - mean * mean if norm_vars else np.ones(dim)
    mean[list(skip_dims)], variance[list(skip_dims)] = 0, 1
    if variance.min() < _VARIANCE_FLOOR:
        log.warning("Flooring a variance of %g for %s.", variance.min(), key)
    deviation = np.sqrt(np.maximum(variance, _VARIANCE_FLOOR))
    return (feats * deviation + mean if reverse else (feats - mean) / deviation).astype(np.float32)
