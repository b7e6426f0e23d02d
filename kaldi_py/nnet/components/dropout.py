"""Components that multiply by random masks in train mode, and by a constant in test mode."""

from abc import abstractmethod

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, I32, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Step
from kaldi_py.nnet.components.linear import Multiply
from kaldi_py.nnet.components.modes import TwoModes
from kaldi_py.nnet.indexes import index, sequence_of, time_of


def _keep(rng: "np.random.Generator", shape: tuple[int, ...], proportion: float) -> F32:
    return (rng.random(shape, np.float32) >= proportion).astype(np.float32)


def _around_one(rng: "np.random.Generator", shape: tuple[int, ...], proportion: float) -> F32:
    """Draw uniformly from within twice the proportion of 1."""
    return 1 + np.float32(4 * proportion) * (rng.random(shape, np.float32) - np.float32(0.5))


class _Masked(TwoModes):
    @abstractmethod
    def draw(self, x: F32, step: Step) -> F32:
        """Return a factor for each element, or one for each row, on either device."""

    def train_forward(self, x: F32, step: Step) -> F32:
        step.memo = array_module(x).asarray(self.draw(x, step))
        return x * step.memo

    def train_backward(self, y_deriv: F32, step: Step) -> F32:
        y_deriv *= step.memo[: len(y_deriv)]
        return y_deriv


class Dropout(_Masked):
    """Zero a proportion of the elements or of the rows, and scale the others by `kept_scale`."""

    def __init__(
        self, dim: int, proportion: float, kept_scale: float = 1.0, per_frame: bool = False
    ) -> None:
        super().__init__(Multiply(dim, (1 - proportion) * kept_scale))
        self.proportion, self.kept_scale, self.per_frame = proportion, kept_scale, per_frame

    def draw(self, x: F32, step: Step) -> F32:
        mask = array_module(x).empty((len(x), 1 if self.per_frame else x.shape[1]), np.float32)
        seeds, least = step.run.random.integers(1 << 32, size=2), round(self.proportion * 2**32)
        _draw(len(x), mask, mask.shape[1], int(seeds[0]), int(seeds[1]), least, self.kept_scale)
        return mask


class TimeMask(_Masked):
    """SpecAugment in time: zero runs of up to `max_frames`, about `proportion` of all frames."""

    def __init__(self, dim: int, proportion: float, max_frames: int) -> None:
        super().__init__(Multiply(dim, 1.0))
        self.proportion, self.max_frames = proportion, max_frames

    def draw(self, x: F32, step: Step) -> F32:
        rng, n = step.run.random, sequence_of(step.indexes)
        longest_kept = np.clip(self.max_frames * (1 - self.proportion) / self.proportion, 1, 1e9)
        order = np.lexsort((time_of(step.indexes), n))
        mask = np.empty((len(x), 1), np.float32)
        for frames in np.split(order, np.flatnonzero(np.diff(n[order])) + 1):
            # Kept and zeroed runs take turns.
            runs = rng.integers(1, [int(longest_kept) + 1, self.max_frames + 1], (len(frames), 2))
            runs[0, 0] *= rng.random() >= self.proportion
            run = np.searchsorted(runs.cumsum(), np.arange(len(frames)), side="right")
            mask[frames, 0] = run % 2 == 0
        return mask


class SharedDropout(TwoModes):
    """Dropout with mean 1, whose mask is shared by all blocks of columns, and by the frames of a
    sequence: all of them, or `period` at a time."""

    def __init__(
        self, dim: int, block_dim: int, period: int, proportion: float, continuous: bool = False
    ) -> None:
        super().__init__(Multiply(dim, 1.0))
        self.block_dim, self.period = block_dim, period
        self.proportion, self.continuous = proportion, continuous

    def draw(self, count: int, rng: "np.random.Generator") -> F32:
        shape = count, self.block_dim
        if self.continuous:
            return _around_one(rng, shape, self.proportion)
        return _keep(rng, shape, self.proportion) / np.float32(1 - self.proportion or 1)

    def train_forward(self, x: F32, step: Step) -> F32:
        xp = array_module(x)
        stretch = time_of(step.indexes) // self.period if self.period else 0
        groups, group = np.unique(index(stretch, sequence_of(step.indexes)), return_inverse=True)
        masks = self.draw(len(groups), step.run.random)
        step.memo = xp.asarray(masks), xp.asarray(group, np.int32)
        return self._apply(x, step, xp.empty_like(x))

    def train_backward(self, y_deriv: F32, step: Step) -> F32:
        return self._apply(y_deriv, step, y_deriv)

    def _apply(self, x: F32, step: Step, y: F32) -> F32:
        blocks, (masks, group) = self.input_dim // self.block_dim, step.memo
        _times_mask(len(x) * blocks, x, masks, group, blocks, self.block_dim, y)
        return y


class FrequencyMask(SharedDropout):
    """SpecAugment in frequency: zero up to `proportion` of the bins, in up to `regions` bands."""

    def __init__(
        self, dim: int, block_dim: int, period: int, proportion: float, regions: int
    ) -> None:
        super().__init__(dim, block_dim, period, proportion)
        self.regions = regions

    def draw(self, count: int, rng: "np.random.Generator") -> F32:
        bins = self.block_dim

        def from_random_start() -> np.ndarray:
            return (np.arange(bins) - rng.integers(bins, size=(count, 1))) % bins

        width = rng.integers(int(bins * self.proportion + 0.5) + 1, size=(count, 1))
        masks = (from_random_start() >= width).astype(np.float32)
        for _ in range(1, min(self.regions, bins)):
            # Reversing half of the circle of bins splits at most one band.
            place = from_random_start()
            mirrored = np.arange(bins) + np.where(place <= bins // 2, bins // 2 - 2 * place, 0)
            masks = np.take_along_axis(masks, mirrored % bins, axis=1)
        return masks


class GateMask(_Masked):
    """Multiply by dropout masks for an LSTM's gates.

    With two or three columns, the first two (the input and forget gates) are not both dropped
    unless the proportion is over a half.
    """

    def __init__(self, dim: int, proportion: float, continuous: bool) -> None:
        super().__init__(Multiply(dim, 1.0 if continuous else 1 - proportion))
        self.proportion, self.continuous = proportion, continuous

    def draw(self, x: F32, step: Step) -> F32:
        rng, shape = step.run.random, x.shape
        mask = (_around_one if self.continuous else _keep)(rng, shape, self.proportion)
        if not self.continuous and self.input_dim in (2, 3):
            draw = rng.random(len(x))
            mask[:, 0], mask[:, 1] = draw >= self.proportion, draw < 1 - self.proportion
        return mask


@kernel
def _times_mask(row: int, x: F32, masks: F32, group: I32, blocks: int, dim: int, y: F32) -> None:
    mask = group[row // blocks] * dim
    for j in range(lane(), dim, lanes()):
        y[row * dim + j] = x[row * dim + j] * masks[mask + j]


def _scrambled(x: int) -> int:
    """Hash the low 32 bits. No product overflows 63."""
    x = x & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)


@kernel
def _draw(
    row: int, mask: F32, dim: int, row_seed: int, column_seed: int, least: int, kept: float
) -> None:
    """Each element is a hash of its place, so the CPU and the GPU draw the same mask."""
    key = _scrambled(row + row_seed)
    for j in range(lane(), dim, lanes()):
        value = _scrambled(_scrambled(j + column_seed) + key)
        mask[row * dim + j] = float32(kept) if value >= least else float32(0)
