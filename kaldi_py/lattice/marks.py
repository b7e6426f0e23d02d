"""What an example's lattice records about how it was cut and joined.

The marks are word labels above those of any vocabulary. Kaldi's trainer ignores them, and its
copying tools keep them.
"""

import numpy as np

from kaldi_py.backend.arrays import I32, ranges
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.schedule import Schedule

EXCISED = 1 << 30
"""An empty arc with the label EXCISED + (phone << 10) + n stands for n removed frames of that
phone, on which every path equalled the reference. EXCISED alone says only that phones were cut."""
PADDING = EXCISED - 1
"""The arc between two joined examples. Its frames are only context for their neighbours."""
WHOLE = EXCISED - 2
"""Tells a piece that has no words from one of Kaldi's, which lose them when they are cut."""
ALONE = EXCISED - 3
"""Forbids joining: the model would carry its state, or its i-vector, into the next example."""

_COUNT_BITS = 10
_MAX_COUNT = (1 << _COUNT_BITS) - 1


def excision_marks(phones: I32) -> list[int]:
    """Return the labels that record removed frames, given the phone of each."""
    labels = []
    for phone, count in zip(*map(list, np.unique(phones, return_counts=True)), strict=True):
        for left in range(count, 0, -_MAX_COUNT):
            labels.append(EXCISED + (int(phone) << _COUNT_BITS) + min(left, _MAX_COUNT))
    return labels or [EXCISED]


def is_whole(lattice: Lattice) -> bool:
    """Tell whether an example's lattice still has all its frames, and only complete phones."""
    words = lattice.word[lattice.word != PADDING]
    return bool(words.any() and words.max() < EXCISED)


def frame_corrections(lattice: Lattice, transitions: TransitionModel) -> tuple[I32, I32]:
    """Return phones, and for each a number of frames that statistics should add.

    Removed frames count positively and padding negatively. On both kinds, every path equals the
    reference. The lattice's transition-ids must have been checked.
    """
    labels = lattice.word[lattice.word > EXCISED] - EXCISED
    bridges = np.flatnonzero(lattice.word == PADDING)
    lengths = lattice.string_start[bridges + 1] - lattice.string_start[bridges]
    bridges, lengths = bridges[lengths > 0], lengths[lengths > 0]
    padded = transitions.phone[lattice.tids[lattice.string_start[bridges]]]
    return (
        np.concatenate([labels >> _COUNT_BITS, padded]),
        np.concatenate([labels & _MAX_COUNT, -lengths]),
    )


def padding_frames(batch: Schedule, lattice: Lattice) -> np.ndarray:
    """Return, for each frame of the scheduled lattice, whether it lies between two examples."""
    bridges = lattice.word[batch.arc_map] == PADDING
    mask = np.zeros(batch.num_frames, bool)
    mask[ranges(batch.frame[bridges], batch.length[bridges])] = True
    return mask
