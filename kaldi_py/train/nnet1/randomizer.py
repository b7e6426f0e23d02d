"""Turns a stream of utterances into minibatches: of shuffled frames, or of parallel streams."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.backend.arrays import F32, array_module, to_host
from kaldi_py.io.posteriors import Posterior

STREAM_BUFFER_BYTES = 1 << 28


@dataclass(frozen=True)
class Frames:
    """Features, targets and weights, row for row, all on one device."""

    features: F32
    targets: Posterior
    weights: F32
    lengths: np.ndarray | None = None
    """If the rows are streams, with time varying slowest: the real frames of each, on the host."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def count(self) -> int:
        """The number of frames that are not padding."""
        return len(self) if self.lengths is None else int(self.lengths.sum())

    def window(self, start: int, stop: int) -> "Frames":
        """Return a view of some rows. Its targets still hold the entries of the others."""
        targets = replace(self.targets, frame_start=self.targets.frame_start[start : stop + 1])
        return Frames(self.features[start:stop], targets, self.weights[start:stop])

    def take(self, rows: np.ndarray) -> "Frames":
        """Return a copy of the rows that a host array lists."""
        xp, old = array_module(self.weights), self.targets
        rows = xp.asarray(rows)
        ends = xp.cumsum(xp.diff(old.frame_start)[rows], dtype=np.int32)
        places = xp.arange(int(ends[-1]))
        entries = (
            places + (old.frame_start[rows + 1] - ends)[xp.searchsorted(ends, places, "right")]
        )
        targets = Posterior(xp.pad(ends, (1, 0)), old.ids[entries], old.weights[entries])
        return Frames(self.features.take(rows, axis=0), targets, self.weights[rows])

    @staticmethod
    def join(parts: Sequence["Frames"]) -> "Frames":
        """Put the parts, none of which is a window, one after another."""
        xp = array_module(parts[0].weights)
        counts = xp.concatenate([xp.diff(part.targets.frame_start) for part in parts])
        targets = Posterior(
            xp.pad(xp.cumsum(counts, dtype=np.int32), (1, 0)),
            xp.concatenate([part.targets.ids for part in parts]),
            xp.concatenate([part.targets.weights for part in parts]),
        )
        features = xp.concatenate([part.features for part in parts])
        return Frames(features, targets, xp.concatenate([part.weights for part in parts]))


Prepare = Callable[[Frames], Frames]
"""Makes an utterance ready for the network, which may make it many times larger."""


def shuffled_frames(
    utterances: Iterable[Frames], prepare: Prepare, size: int, capacity: int, seed: int | None
) -> Iterator[Frames]:
    """Yield minibatches of `size` frames; only the last may be smaller. No seed, no shuffling.

    The buffer takes whole utterances until it is over its capacity. Frames that do not fill a
    minibatch join the next filling. Frames of weight 0 are left out.
    """
    rng = None if seed is None else np.random.default_rng(seed % 2**32)
    held: list[Frames] = []

    def drain(at_end: bool) -> Iterator[Frames]:
        buffer = Frames.join(held)
        held.clear()
        order = np.flatnonzero(to_host(buffer.weights))
        if rng:
            rng.shuffle(order)
        ready = len(order) if at_end else len(order) // size * size
        if ready < len(order):
            held.append(buffer.take(order[ready:]))
        if ready:
            buffer = buffer.take(order[:ready])
            yield from (buffer.window(start, start + size) for start in range(0, ready, size))

    count = 0
    for utterance in utterances:
        held.append(prepare(utterance))
        if (count := count + len(utterance)) > max(capacity, size):
            yield from drain(at_end=False)
            count = sum(map(len, held))
    if held:
        yield from drain(at_end=True)


def parallel_streams(
    utterances: Iterable[Frames],
    prepare: Prepare,
    max_streams: int,
    max_frames: float,
    seed: int | None,
) -> Iterator[Frames]:
    """Yield whole utterances of similar length side by side, padded with frames of weight 0.

    A minibatch has at most `max_frames`, padding included. With no seed, short ones come first.
    """
    rng = None if seed is None else np.random.default_rng(seed)
    for held in _fillings(utterances):
        groups: list[list[Frames]] = [[]]
        for utterance in sorted(held, key=len):
            streams = len(groups[-1]) + 1
            if streams > 1 and (streams > max_streams or streams * len(utterance) > max_frames):
                groups.append([])
            groups[-1].append(utterance)
        for number in rng.permutation(len(groups)) if rng else range(len(groups)):
            yield _side_by_side([prepare(utterance) for utterance in groups[number]])


def _fillings(utterances: Iterable[Frames]) -> Iterator[list[Frames]]:
    held, size = [], 0
    for utterance in utterances:
        held.append(utterance)
        size += utterance.features.nbytes + 2 * utterance.targets.ids.nbytes + 8 * len(utterance)
        if size > STREAM_BUFFER_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held


def _side_by_side(utterances: list[Frames]) -> Frames:
    lengths = np.array([len(utterance) for utterance in utterances])
    times = np.arange(lengths.max())[:, None]
    rows = np.cumsum(lengths) - lengths + np.minimum(times, lengths - 1)
    batch = Frames.join(utterances).take(rows.ravel())
    real = array_module(batch.weights).asarray((times < lengths).ravel())
    return replace(batch, weights=batch.weights * real, lengths=lengths)
