"""Cutting a lattice in time, and removing frames from it, on its compact arcs.

A cut at frame t goes through the arcs that cover t; each path has one of them. If there is only
one such arc, the paths before and after are independent, and the cut changes no posterior.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kaldi_py.backend.arrays import F64, I32, I64, U8, starts_of
from kaldi_py.backend.kernel import compiled
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.schedule import Schedule, schedule
from kaldi_py.lattice.sweeps import forward_backward


class Cutter:
    """Raises BadItem if the lattice is unusable."""

    def __init__(self, lattice: Lattice, acoustic_scale: float) -> None:
        self.batch: Schedule = schedule(lattice)
        self._word = lattice.word[self.batch.arc_map]
        self._acoustic = acoustic_scale * self.batch.acoustic_cost
        self._stop = self.batch.frame + self.batch.length
        self._by_frame = np.argsort(self.batch.frame, kind="stable")
        self._opened = self.batch.frame[self._by_frame].astype(int)
        self._reached = np.maximum.accumulate(self._stop[self._by_frame], dtype=int)

    def depths(self) -> np.ndarray:
        """Return the number of arcs that cover each frame."""
        size = self.batch.num_frames + 1
        opened, closed = (np.bincount(t, minlength=size) for t in (self.batch.frame, self._stop))
        return np.cumsum(opened - closed)[:-1]

    def departures(self, classes: I64, alignment: I32) -> np.ndarray:
        """Tell for each frame whether some path has a transition-id of another class."""
        batch = self.batch
        differs = np.zeros(batch.num_frames, np.uint8)
        _compare(
            batch.num_arcs, batch.frame, batch.length, batch.string_start, batch.tids, classes,
            classes[alignment], differs,
        )  # fmt: skip
        return differs.view(bool)

    def piece(self, first: int, stop: int, frames: np.ndarray, marks: Sequence[int]) -> Lattice:
        """Return the part between two cuts, with only the given frames, which must rise.

        It has no acoustic costs, and ends in an empty arc for each label in `marks`.
        """
        batch = self.batch
        after = first if first else -1  # There is no cut at the very start.
        arcs = self._arcs_between(after, stop)
        enters, leaves = batch.frame[arcs] <= after, self._stop[arcs] > stop
        cost = batch.graph_cost[arcs]
        cost[enters] += self._costs_before(arcs[enters], first)
        cost[leaves] += self._costs_after(arcs[leaves], stop)

        # The schedule's order is topological, which Kaldi requires.
        source, target = batch.source[arcs], batch.target[arcs]
        start, end = source.min() - 1, target.max() + 1
        source = np.where(enters, start, source) - start
        target = np.where(leaves, end, target) - start
        used = np.zeros(end - start + 1, bool)
        used[source] = used[target] = True
        number = starts_of(used)
        tail = np.arange(number[-1] - 1, number[-1] + len(marks), dtype=np.int32)

        kept = np.zeros(stop - first, np.uint8)
        kept[frames - first] = 1
        rank = starts_of(kept)
        earlier = rank.take(batch.frame[arcs] - first, mode="clip")
        lengths = rank.take(self._stop[arcs] - first, mode="clip") - earlier
        string_start = starts_of(np.concatenate([lengths, np.zeros_like(tail)]))
        tids = np.empty(string_start[-1], np.int32)
        _select(
            len(arcs), arcs, batch.frame, batch.string_start, batch.tids, earlier,
            frames.astype(np.int32), string_start, tids,
        )  # fmt: skip
        return Lattice(
            0,
            int(tail[-1]) + 1,
            np.concatenate([number[source], tail]),
            np.concatenate([number[target], tail[1:], [END]], dtype=np.int32),
            np.concatenate([self._word[arcs], [*marks, 0]], dtype=np.int32),
            np.concatenate([cost, np.zeros(len(tail))], dtype=np.float32),
            np.zeros(len(arcs) + len(tail), np.float32),
            string_start,
            tids,
        )

    def has_words(self, first: int, stop: int) -> bool:
        return bool(self._word[self._arcs_between(first, stop - 1)].any())

    def _arcs_between(self, after: int, upto: int) -> np.ndarray:
        """Return, in order, the arcs that stop past `after` and begin no later than `upto`."""
        first = self._reached.searchsorted(after, "right")
        near = self._by_frame[first : self._opened.searchsorted(upto, "right")]
        return np.sort(near[self._stop[near] > after])

    @cached_property
    def _scores(self) -> tuple[F64, F64]:
        """The forward and backward scores of the states, under the lattice's own costs."""
        posteriors = forward_backward(self.batch, -self.batch.graph_cost - self._acoustic)
        return posteriors.alpha, posteriors.beta

    def _share_before(self, arcs: np.ndarray, t: int) -> F64:
        return self._acoustic[arcs] * (t - self.batch.frame[arcs]) / self.batch.length[arcs]

    def _costs_before(self, arcs: np.ndarray, t: int) -> F64:
        """Return what stands in for all that precedes a cut, on each arc through it."""
        if len(arcs) < 2:
            return 0.0
        costs = self._share_before(arcs, t) - self._scores[0][self.batch.source[arcs]]
        return costs + np.logaddexp.reduce(-costs)

    def _costs_after(self, arcs: np.ndarray, t: int) -> F64:
        """Return the same for what follows. The arc's own graph cost is left to the next piece."""
        graph = self.batch.graph_cost[arcs]
        if len(arcs) < 2:
            return -graph
        costs = self._acoustic[arcs] - self._share_before(arcs, t)
        costs -= self._scores[1][self.batch.target[arcs]]
        return costs + np.logaddexp.reduce(-costs - graph)


@compiled
def _compare(
    num_arcs: int,
    frame: I32,
    length: I32,
    string_start: I32,
    tids: I32,
    classes: I64,
    wanted: I64,
    differs: U8,
) -> int:
    for a in range(num_arcs):
        shift = string_start[a] - frame[a]
        for t in range(frame[a], frame[a] + length[a]):
            if not differs[t]:
                differs[t] = classes[tids[shift + t]] != wanted[t]
    return 0


@compiled
def _select(
    count: int,
    arcs: I64,
    frame: I32,
    string_start: I32,
    tids: I32,
    earlier: I32,
    frames: I32,
    new_start: I32,
    new_tids: I32,
) -> int:
    """Copy each arc's transition-ids on `frames`; earlier[i] of those come before arc i."""
    for i in range(count):
        shift = string_start[arcs[i]] - frame[arcs[i]]
        skip = earlier[i] - new_start[i]
        for k in range(new_start[i], new_start[i + 1]):
            new_tids[k] = tids[shift + frames[skip + k]]
    return 0
