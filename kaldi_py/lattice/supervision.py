"""All that a criterion needs of one utterance, or of a batch, apart from the scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8
from kaldi_py.lattice.cells import Cells
from kaldi_py.lattice.packing import Packer
from kaldi_py.lattice.realign import Realignment
from kaldi_py.lattice.schedule import Schedule

NO_CELLS = Cells(np.zeros(1, np.int32), *np.zeros((2, 0), np.int32))
"""Stands in until a criterion numbers the cells, which it does for a whole batch at once."""


@dataclass(frozen=True)
class Supervision:
    batch: Schedule
    cells: Cells
    """With MMI or smoothing, the first cell of each frame is that of the given reference."""
    fixed_weight: F64
    """The part of each arc's log-weight that does not depend on the scores."""
    accuracy: F64 | None = None
    """Each arc's correct frames, where re-alignment cannot change them."""
    alignment: I32 | None = None
    realignment: Realignment | None = None
    padding: U8 | None = None
    """With CNTK's options: the frames between joined examples, which get no signal."""


def pack(parts: Sequence[Supervision]) -> Supervision:
    """Make one batch, on the host, of what one criterion has prepared.

    Frames and cells follow each other in order, and no lattice's result depends on the others.
    """
    if len(parts) == 1:
        return parts[0]
    join = Packer(parts)
    frames, cells = [part.batch.num_frames for part in parts], [len(part.cells) for part in parts]
    plans = [part.realignment for part in parts if part.realignment]
    return Supervision(
        Schedule.pack([part.batch for part in parts]),
        Cells.pack([part.cells for part in parts]) if any(cells) else NO_CELLS,
        join.values("fixed_weight"),
        None if parts[0].accuracy is None else join.values("accuracy"),
        None if parts[0].alignment is None else join.values("alignment"),
        Realignment.pack(plans, frames, cells) if plans else None,
        None if parts[0].padding is None else join.values("padding"),
    )
