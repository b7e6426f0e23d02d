"""Cells: the distinct (frame, label) pairs that a lattice touches. A label is usually a pdf.

Scores are gathered from cells to arcs, and the error signal is scattered back. These are the
only steps that see single frames.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F64, I32, array_module, group_by
from kaldi_py.backend.kernel import block_sum, compiled, kernel, lane, lanes
from kaldi_py.lattice.packing import Packer
from kaldi_py.lattice.schedule import Schedule, Strings


@dataclass(frozen=True)
class Cells:
    frame_start: I32
    """The cells of frame t are frame_start[t] up to frame_start[t + 1]."""
    label: I32
    of_tid: I32
    """The cell of each entry of the schedule's `tids`."""

    def __len__(self) -> int:
        return len(self.label)

    def frames(self) -> I32:
        """Return the frame of each cell, on the host."""
        counts = np.diff(self.frame_start)
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    @staticmethod
    def pack(parts: Sequence["Cells"]) -> "Cells":
        join = Packer(parts)
        of_tid = join.indexes("of_tid", map(len, parts))
        return Cells(join.starts("frame_start"), join.values("label"), of_tid)

    def gather(self, batch: Schedule, scores: F64) -> F64:
        """Return each arc's sum of the scores of its cells."""
        return sum_strings(batch, self.of_tid, scores)

    def scatter(self, batch: Schedule, arc_values: F64) -> F64:
        """Return each cell's sum of the values of the arcs through it."""
        sums = array_module(arc_values).zeros(len(self), np.float64)
        _scatter(
            batch.num_lattices, batch.first_level, batch.level_start, batch.in_start, batch.frame,
            batch.string_start, batch.length, self.of_tid, arc_values, sums,
        )  # fmt: skip
        return sums


def sum_strings(strings: Strings, index: I32, values: F64) -> F64:
    """Return each string's sum of values[index]. `index` lies beside the strings' `tids`."""
    sums = array_module(values).empty(strings.num_arcs, np.float64)
    _gather(len(sums), strings.string_start, strings.length, index, values, sums)
    return sums


def find_cells(batch: Strings, label_of_tid: I32, num_labels: int, first: I32 | None) -> Cells:
    """Number the cells frame by frame. Every transition-id must index `label_of_tid`.

    If `first` gives a label for each frame, that is the frame's first cell, touched or not.
    """
    frames = batch.num_frames
    arc_start, by_frame = group_by(batch.frame, frames + 1)
    frame_start = np.zeros(frames + 1, np.int32)
    label = np.empty(len(batch.tids) + frames, np.int32)
    of_tid = np.empty(len(batch.tids), np.int32)
    shift, stop = np.empty((2, batch.num_arcs), np.int32)
    count = _number_cells(
        frames, arc_start, by_frame, batch.string_start, batch.length, batch.tids, label_of_tid,
        label if first is None else first, first is not None, np.full(num_labels, -1, np.int32),
        shift, stop, frame_start, label, of_tid,
    )  # fmt: skip
    return Cells(frame_start, label[:count].copy(), of_tid)


@compiled
def _number_cells(
    num_frames: int,
    arc_start: I32,
    by_frame: I32,
    string_start: I32,
    length: I32,
    tids: I32,
    label_of_tid: I32,
    first: I32,
    has_first: int,
    latest: I32,
    shift: I32,
    stop: I32,
    frame_start: I32,
    label: I32,
    of_tid: I32,
) -> int:
    """Walk through time with the list of arcs under way: `shift` into their strings, `stop`."""
    count = under_way = 0
    for t in range(num_frames):
        for k in range(arc_start[t], arc_start[t + 1]):
            a = by_frame[k]
            shift[under_way] = string_start[a] - t
            stop[under_way] = t + length[a]
            under_way += length[a] > 0
        opening = count
        if has_first:
            label[count] = first[t]
            latest[first[t]] = count
            count += 1
        kept = 0
        for k in range(under_way):
            offset, until = shift[k], stop[k]
            this = label_of_tid[tids[offset + t]]
            if latest[this] < opening:
                label[count] = this
                latest[this] = count
                count += 1
            of_tid[offset + t] = latest[this]
            shift[kept], stop[kept] = offset, until
            kept += until > t + 1
        under_way = kept
        frame_start[t + 1] = count
    return count


@kernel
def _gather(a: int, string_start: I32, length: I32, of_tid: I32, scores: F64, sums: F64) -> None:
    total = 0.0
    for k in range(string_start[a] + lane(), string_start[a] + length[a], lanes()):
        total += scores[of_tid[k]]
    total = block_sum(total)
    if lane() == 0:
        sums[a] = total


@kernel
def _scatter(
    b: int,
    first_level: I32,
    level_start: I32,
    in_start: I32,
    frame: I32,
    string_start: I32,
    length: I32,
    of_tid: I32,
    arc_values: F64,
    sums: F64,
) -> None:
    # Frame t always belongs to lane t % lanes(): no atomics, and the same sum on every run.
    for a in range(
        in_start[level_start[first_level[b]]], in_start[level_start[first_level[b + 1]]]
    ):
        value = arc_values[a]
        for k in range((lane() + lanes() - frame[a] % lanes()) % lanes(), length[a], lanes()):
            sums[of_tid[string_start[a] + k]] += value
