"""Turns a value per cell into Kaldi's posteriors: sorted by label in each frame, without zeros."""

from itertools import pairwise

import numpy as np

from kaldi_py.backend.arrays import F32, F64, I32
from kaldi_py.backend.kernel import compiled
from kaldi_py.io.posteriors import Posterior
from kaldi_py.lattice.supervision import Supervision


@np.errstate(over="ignore")  # A lattice that will be skipped may have left any value.
def to_posteriors(supervision: Supervision, signal: F64) -> list[Posterior]:
    """Return one posterior for each lattice of the batch. All arrays are on the host."""
    batch, cells = supervision.batch, supervision.cells
    num_labels = int(cells.label.max()) + 1
    starts = np.zeros(batch.num_frames + 2, np.int32)
    ids, by_label, frame = np.empty((3, len(cells)), np.int32)
    weights = np.empty(len(cells), np.float32)
    _sort(
        batch.num_frames, cells.frame_start, cells.label, signal.astype(np.float32), num_labels,
        np.zeros(num_labels + 1, np.int32), by_label, frame, starts, ids, weights,
    )  # fmt: skip
    posteriors = []
    for first, stop in pairwise(batch.first_frame.tolist()):
        mine = slice(starts[first], starts[stop])
        posteriors.append(
            Posterior(starts[first : stop + 1] - mine.start, ids[mine], weights[mine])
        )
    return posteriors


@compiled
def _sort(
    num_frames: int,
    frame_start: I32,
    label: I32,
    values: F32,
    num_labels: int,
    label_start: I32,
    by_label: I32,
    frame: I32,
    starts: I32,
    ids: I32,
    weights: F32,
) -> int:
    """Two counting sorts: by label, and then by frame."""
    count = 0
    for t in range(num_frames):
        starts[t + 1] = count
        for cell in range(frame_start[t], frame_start[t + 1]):
            frame[cell] = t
            label_start[label[cell] + 1] += values[cell] != 0
            count += values[cell] != 0
    for j in range(num_labels):
        label_start[j + 1] += label_start[j]
    for cell in range(frame_start[num_frames]):
        if values[cell] != 0:
            by_label[label_start[label[cell]]] = cell
            label_start[label[cell]] += 1
    for k in range(count):
        cell = by_label[k]
        at = starts[frame[cell] + 1]
        ids[at], weights[at] = label[cell], values[cell]
        starts[frame[cell] + 1] += 1
    return 0
