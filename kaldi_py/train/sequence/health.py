"""Tells whether training made the model worse.

The objective that a trainer logs is measured while the weights move, and can rise from epoch to
epoch while a rate that is too high ruins the model. Scoring the same sample under the starting
and the final weights shows it. The lattices alone are not enough for that: they are fixed, so a
model can rank their paths well while it favours others. The reference's probability under the full
softmax, which sound sequence training barely moves, then collapses.
"""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from kaldi_py.train.sequence.step import SequenceStats

T = TypeVar("T")

SAMPLE_FRAMES = 2000
_CLEAR_DROP = 0.02
_STANDARD_ERRORS = 2
_COLLAPSE_NATS = 0.3


class Sample(Generic[T]):
    """About so many frames' worth of examples, spread evenly over a stream of any length."""

    def __init__(self, frames: float) -> None:
        self._frames = frames
        self._kept: list[tuple[float, int, T]] = []
        self._offered = 0

    def offer(self, example: T, frames: int) -> None:
        # Multiples of the golden ratio rank the examples evenly, and the same way on every run.
        self._offered += 1
        self._kept.append((self._offered * (math.sqrt(5) - 1) / 2 % 1, frames, example))
        self._kept.sort(key=lambda entry: entry[0])
        while sum(entry[1] for entry in self._kept[:-1]) >= self._frames:
            self._kept.pop()

    @property
    def examples(self) -> list[T]:
        return [entry[2] for entry in self._kept]


def is_clearly_worse(before: Sequence[SequenceStats], after: Sequence[SequenceStats]) -> bool:
    """Whether the reference collapsed, or the objective fell clearly and not by chance."""
    start, end = (sum(stats, SequenceStats()) for stats in (before, after))
    if start.frame_fit - end.frame_fit > _COLLAPSE_NATS:
        return True
    drop = start.objective - end.objective
    shares = np.array([stats.weighted_frames for stats in before]) / start.weighted_frames
    drops = np.array([b.objective - a.objective for b, a in zip(before, after, strict=True)])
    standard_error = np.linalg.norm(shares * (drops - drop))
    return bool(drop > max(_CLEAR_DROP * abs(start.objective), _STANDARD_ERRORS * standard_error))
