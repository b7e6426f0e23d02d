"""Keeps a factored layer's weights semi-orthogonal.

The method is that of Povey et al., "Semi-orthogonal low-rank matrix factorization for deep neural
networks".
"""

from collections.abc import Iterable

import numpy as np

from kaldi_py.backend.arrays import F32, array_module
from kaldi_py.nnet.parameters import Parameter

_SHARE_OF_STEPS = 0.25
_LEAST_ENERGY = 1e-15
# The step is halved beyond each of these spreads of the singular values, so that it converges.
_WIDE_SPREADS = (1.02, 1.1)


def constrain_some(parameters: Iterable[Parameter], random: np.random.Generator) -> None:
    """Correct a random quarter of the constrained parameters; they drift slowly."""
    for parameter in parameters:
        learning = parameter.learning
        if learning and learning.orthonormal and random.random() < _SHARE_OF_STEPS:
            weights = parameter.values[:, :-1] if learning.has_bias else parameter.values
            move_towards_orthonormal(weights, learning.orthonormal)


def move_towards_orthonormal(weights: F32, scale: float) -> None:
    """Move the singular values towards `scale`; if it is negative, towards each other."""
    xp = array_module(weights)
    wide = weights if len(weights) <= weights.shape[1] else weights.T
    gram = wide @ wide.T
    target, speed = scale**2, 0.5
    if scale < 0:
        energy = xp.maximum(xp.trace(gram), _LEAST_ENERGY)
        target = xp.maximum(xp.vdot(gram, gram) / energy, _LEAST_ENERGY)
        spread = target * len(gram) / energy
        for limit in _WIDE_SPREADS:
            speed = xp.where(spread > limit, speed / 2, speed)
        speed = speed * (energy > _LEAST_ENERGY)
    error = gram / target - xp.eye(len(gram), dtype=np.float32)
    wide -= (speed * error).astype(np.float32) @ wide
