"""The self-test of example making: pieces must give the error signal of the whole lattice."""

from collections.abc import Sequence

import numpy as np

from kaldi_py.backend.arrays import I32
from kaldi_py.lattice.criteria import Criterion
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.train.sequence.make_examples import Piece


def signal_error(
    criterion: Criterion, lattice: Lattice, alignment: I32, pieces: Sequence[Piece]
) -> float:
    """Return the largest difference at any frame and pdf, under arbitrary scores."""
    parts = [(lattice, alignment, np.arange(len(alignment)), -1.0)]
    parts += [(p.example.lattice, p.example.alignment, p.frames, 1.0) for p in pieces]
    keys, signals = [], []
    for part, reference, frames, sign in parts:
        supervision = criterion.prepare(part, reference)
        cells = supervision.cells
        key = np.repeat(frames, np.diff(cells.frame_start)) * criterion.transitions.num_pdfs
        keys.append(key + cells.label)
        signals.append(sign * criterion.evaluate(supervision, 3 * np.sin(keys[-1])).signal)
    _, cell = np.unique(np.concatenate(keys), return_inverse=True)
    return float(abs(np.bincount(cell, np.concatenate(signals))).max())
