"""MMI, boosted MMI, MPFE and sMBR: from a score per cell to an objective and an error signal."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8, array_module
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.lattice.cells import Cells, find_cells
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.schedule import Schedule, schedule
from kaldi_py.lattice.sweeps import forward_backward

FLOAT32_UNDERFLOW = 2.0**-150


@dataclass(frozen=True)
class CriterionOptions:
    criterion: str = "smbr"
    acoustic_scale: float = 0.1
    boost: float = 0.0
    drop_frames: bool = False
    one_silence_class: bool = False
    silence_phones: tuple[int, ...] = ()
    lm_scale: float = 1.0
    old_acoustic_scale: float = 0.0
    """Weight on the acoustic costs stored in the lattice."""
    drop_threshold: float = FLOAT32_UNDERFLOW
    """`drop_frames` drops a frame whose reference pdf has no more occupancy than this."""


@dataclass(frozen=True)
class Supervision:
    """All that a criterion needs of an utterance apart from the scores."""

    batch: Schedule
    cells: Cells
    """Labelled by pdf. For MMI, the first cell of each frame is the reference's."""
    fixed_weight: F64
    """The part of each arc's log-weight that does not depend on the scores."""
    accuracy: F64 | None


@dataclass(frozen=True)
class Outcome:
    """The objective is numerator - denominator. Only MMI has a denominator."""

    numerator: F64
    denominator: F64
    signal: F64
    """Per cell, the objective's derivative by the score, divided by the acoustic scale."""


class Criterion:
    def __init__(self, transitions: TransitionModel, options: CriterionOptions) -> None:
        self.transitions, self.options = transitions, options
        self.is_mmi = options.criterion == "mmi"
        if unknown := set(options.silence_phones) - transitions.topology.hmm_of_phone.keys():
            raise KaldiError(
                f"--silence-phones has {min(unknown)}, which is no phone of the model."
            )
        self._is_silence = np.isin(transitions.phone, options.silence_phones).view(np.uint8)
        self._class = transitions.pdf if options.criterion == "smbr" else transitions.phone
        self._never_silence = np.where(self._is_silence, np.int32(-1), self._class)

    def prepare(self, lattice: Lattice, alignment: I32) -> Supervision:
        """Do the work that needs no scores. Raise BadItem if the inputs are unusable."""
        transitions, options = self.transitions, self.options
        batch = schedule(lattice)
        if batch.num_frames != len(alignment) or not len(alignment):
            raise BadItem(
                f"the lattice has {batch.num_frames} frames and the alignment {len(alignment)}"
            )
        transitions.check_ids(alignment, "alignment")
        transitions.check_ids(lattice.tids, "lattice")
        reference = transitions.pdf[alignment] if self.is_mmi else None
        cells = find_cells(batch, transitions.pdf, transitions.num_pdfs, reference)
        weight = -options.lm_scale * batch.graph_cost
        weight -= options.old_acoustic_scale * batch.acoustic_cost
        if not self.is_mmi:
            return Supervision(batch, cells, weight, self._frames_correct(batch, alignment))
        if options.boost:
            weight += options.boost * (batch.length - self._frames_correct(batch, alignment))
        return Supervision(batch, cells, weight, None)

    def evaluate(self, supervision: Supervision, scores: F64) -> Outcome:
        """Scores are log-likelihoods per cell, unscaled. A constant per frame may be missing."""
        batch, cells, options = supervision.batch, supervision.cells, self.options
        xp = array_module(scores)
        weight = supervision.fixed_weight + options.acoustic_scale * cells.gather(batch, scores)
        posteriors = forward_backward(batch, weight, supervision.accuracy)
        sums = cells.scatter(batch, posteriors.arc_signal)
        if not self.is_mmi:
            return Outcome(posteriors.accuracy.sum(), 0.0, sums)
        threshold = options.drop_threshold if options.drop_frames else -1.0
        signal = xp.empty_like(sums)
        _mmi_signal(batch.num_frames, cells.frame_start, sums, threshold, signal)
        numerator = options.acoustic_scale * scores[cells.frame_start[:-1]].sum()
        return Outcome(numerator, posteriors.log_total.sum(), signal)

    def _frames_correct(self, batch: Schedule, alignment: I32) -> F64:
        """Count each arc's correct frames. The criteria differ in what silence may match."""
        wanted, silent_reference = self._class[alignment], self._is_silence[alignment]
        if self.is_mmi:
            classes, silence_is_right = self._class, np.ones_like(silent_reference)
        elif self.options.one_silence_class:
            classes, silence_is_right = self._class, silent_reference
        else:
            classes, silence_is_right = self._never_silence, np.zeros_like(silent_reference)
        counts = np.empty(batch.num_arcs, np.float64)
        _count_correct(
            len(counts), batch.frame, batch.string_start, batch.length, batch.tids, classes,
            self._is_silence, wanted, silence_is_right, counts,
        )  # fmt: skip
        return counts


@kernel
def _count_correct(
    a: int,
    frame: I32,
    string_start: I32,
    length: I32,
    tids: I32,
    classes: I32,
    is_silence: U8,
    wanted: I32,
    silence_is_right: U8,
    counts: F64,
) -> None:
    count = 0
    for k in range(lane(), length[a], lanes()):
        tid = tids[string_start[a] + k]
        t = frame[a] + k
        count += (classes[tid] == wanted[t]) | (is_silence[tid] & silence_is_right[t])
    count = block_sum(count)
    if lane() == 0:
        counts[a] = count


@kernel
def _mmi_signal(t: int, frame_start: I32, occupancy: F64, threshold: float, signal: F64) -> None:
    reference = frame_start[t]
    for cell in range(reference + lane(), frame_start[t + 1], lanes()):
        value = (1.0 if cell == reference else 0.0) - occupancy[cell]
        signal[cell] = value if occupancy[reference] > threshold else 0.0
