"""MMI, boosted MMI, MPFE and sMBR: from a score per cell to an objective and an error signal.

`prepare` runs on the host and needs no scores. `evaluate` runs on the device that holds its
arguments, launches each kernel once for the whole batch, and copies nothing back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8, array_module
from kaldi_py.backend.device import device_of
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.hmm.phone_graphs import NodeGraphs, PhoneGraphs
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.lattice.accuracy import Matcher
from kaldi_py.lattice.cells import find_cells, sum_strings
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.marks import is_whole, padding_frames
from kaldi_py.lattice.options import CriterionOptions
from kaldi_py.lattice.realign import Realigner
from kaldi_py.lattice.schedule import Schedule, Strings, schedule
from kaldi_py.lattice.supervision import NO_CELLS, Supervision, pack
from kaldi_py.lattice.sweeps import Posteriors, forward_backward
from kaldi_py.lattice.viterbi import BestPaths

MAX_TRANSITION_ID = 1 << 24


@dataclass(frozen=True)
class Outcome:
    """The objective is numerator - denominator, summed over the batch and without smoothing."""

    numerator: F64
    denominator: F64
    """The log of the total weight of the paths; 0 for MPFE and sMBR."""
    signal: F64
    """Per cell, the derivative of `objectives` by the score, divided by the acoustic scale."""
    objectives: F64
    """Per lattice, with smoothing."""
    posteriors: Posteriors
    acoustic_weight: F64
    """Per arc, the scaled sum of its scores."""
    reference_scores: F64 | None = None
    """With MMI or smoothing: per lattice, the scaled score of the reference."""
    reference_occupancy: F64 = 0.0
    """MMI: the occupancy of the reference pdf, summed over the frames."""
    dropped_frames: F64 = 0.0


class Occupancy:
    """The posterior of each transition-id in each frame. This needs no model and no reference."""

    def __init__(self, options: CriterionOptions) -> None:
        self.options = options

    def prepare(self, lattice: Lattice, alignment: I32 | None = None) -> Supervision:
        """Do the work that needs no scores. Raise BadItem if the inputs are unusable."""
        return self.combine([self.admit(lattice, alignment)])

    def admit(self, lattice: Lattice, alignment: I32 | None = None) -> Supervision:
        """The first half of `prepare`: all that can fail. The result is only for `combine`."""
        batch, weight = self._weigh(lattice)
        lowest, highest = lattice.tids.min(), lattice.tids.max()
        if lowest < 1 or highest > MAX_TRANSITION_ID:
            raise BadItem(f"the lattice has transition-id {lowest if lowest < 1 else highest}")
        return Supervision(batch, NO_CELLS, weight)

    def combine(self, admitted: Sequence[Supervision]) -> Supervision:
        """The second half, for a whole batch at once."""
        whole = pack(admitted)
        labels = np.arange(whole.batch.tids.max() + 1, dtype=np.int32)
        return replace(whole, cells=find_cells(whole.batch, labels, len(labels), None))

    def evaluate(self, supervision: Supervision, scores: F64 | None) -> Outcome:
        """Scores are log-likelihoods per cell, unscaled; None stands for zeros."""
        batch, cells, weight = supervision.batch, supervision.cells, supervision.fixed_weight
        if scores is None:
            acoustic = array_module(weight).zeros_like(weight)
        else:
            acoustic = self.options.acoustic_scale * cells.gather(batch, scores)
        posteriors = forward_backward(batch, weight + acoustic, supervision.accuracy)
        sums = cells.scatter(batch, posteriors.arc_signal)
        if supervision.accuracy is None:
            totals = posteriors.log_total
            return Outcome(0.0, totals.sum(), sums, totals, posteriors, acoustic)
        totals = posteriors.accuracy
        return Outcome(totals.sum(), 0.0, sums, totals, posteriors, acoustic)

    def _weigh(self, lattice: Lattice) -> tuple[Schedule, F64]:
        batch, options = schedule(lattice), self.options
        if not batch.num_frames:
            raise BadItem("the lattice has no frames")
        weight = -options.lm_scale * batch.graph_cost
        weight -= options.old_acoustic_scale * batch.acoustic_cost
        if options.word_penalty:
            weight -= options.word_penalty * (lattice.word[batch.arc_map] != 0)
        return batch, weight


@dataclass(frozen=True)
class _Tables:
    accuracy: Matcher | None
    boost: Matcher | None
    nodes: NodeGraphs | None


class Criterion(Occupancy):
    """Cells are labelled by pdf or, if asked, by transition-id. Threads may share a criterion."""

    def __init__(
        self, transitions: TransitionModel, options: CriterionOptions, by_tid: bool = False
    ) -> None:
        super().__init__(options)
        if unknown := set(options.silence_phones) - transitions.topology.hmm_of_phone.keys():
            raise KaldiError(
                f"--silence-phones has {min(unknown)}, which is no phone of the model."
            )
        self.transitions = transitions
        self.is_mmi = options.criterion == "mmi"
        self.needs_normalised_scores = options.smoothing > 0
        """Otherwise each frame's signal sums to 0, and its scores may lack a constant."""
        self._marks_reference = self.is_mmi or options.smoothing > 0
        self._label = np.arange(len(transitions.pdf), dtype=np.int32) if by_tid else transitions.pdf
        self._num_labels = int(self._label.max()) + 1
        self.pdf_of_label = transitions.pdf if by_tid else np.arange(self._num_labels)

        accuracy = boost = nodes = self._realigner = None
        if options.criterion in ("mpfe", "smbr"):
            accuracy = Matcher.for_accuracy(transitions, options)
        if options.boost and (self.is_mmi or options.boost_any_criterion):
            boost = Matcher.for_boost(transitions, options)
        if options.aligns or options.smoothing:
            graphs = PhoneGraphs(transitions, options.transition_scale, options.self_loop_scale)
            self._realigner, nodes = Realigner(graphs, options, self._label), graphs.nodes
        self._tables = {np.__name__: _Tables(accuracy, boost, nodes)}

    def admit(self, lattice: Lattice, alignment: I32 | None = None) -> Supervision:
        batch, weight = self._weigh(lattice)
        self.transitions.check_ids(lattice.tids, "lattice")
        if alignment is not None:
            check_length(batch.num_frames, len(alignment), "alignment")
            self.transitions.check_ids(alignment, "alignment")
        elif self.options.criterion != "none":
            raise BadItem("it has no alignment")
        padding = padding_frames(batch, lattice).view(np.uint8) if self._realigner else None
        if self._realigner and self.options.aligns:
            batch, weight, cells, plan = self._realigner.prepare(
                batch, weight, alignment, self._first_labels(alignment), padding
            )
            return Supervision(batch, cells, weight, None, alignment, plan, padding)
        return Supervision(batch, NO_CELLS, weight, None, alignment, None, padding)

    def combine(self, admitted: Sequence[Supervision]) -> Supervision:
        if (whole := pack(admitted)).realignment:
            return whole
        batch, alignment = whole.batch, whole.alignment
        cells = find_cells(batch, self._label, self._num_labels, self._first_labels(alignment))
        new = Supervision(batch, cells, whole.fixed_weight, padding=whole.padding)
        return self._compare(new, alignment)

    def prepare_example(self, lattice: Lattice, alignment: I32) -> Supervision:
        """Like `prepare`, but refuse an example that was cut too much for CNTK's options."""
        if self._realigner and not is_whole(lattice):
            raise BadItem(
                "re-alignment, silence arcs and smoothing need all frames and whole phones; make "
                "the examples with kaldi_py's nnet-get-egs-discriminative --excise=false"
            )
        supervision = self.prepare(lattice, alignment)
        if self._realigner and self.options.smoothing:
            # Kaldi does not mark its padding, and cross-entropy would train on it.
            self._realigner.reference_phones(alignment, supervision.padding)
        return supervision

    def evaluate(self, supervision: Supervision, scores: F64 | None) -> Outcome:
        reference = supervision.cells.frame_start[:-1]
        if supervision.realignment:
            supervision, reference = self._realign(supervision, scores, reference)
        outcome = super().evaluate(supervision, scores)
        if not self._marks_reference:
            return outcome

        batch, options, xp = supervision.batch, self.options, array_module(reference)
        reference_score = xp.zeros(batch.num_lattices, np.float64)
        if scores is not None:
            starts = batch.first_frame[:-1]
            whole = Strings(starts, xp.diff(batch.first_frame), starts, reference, batch.num_frames)
            reference_score = options.acoustic_scale * sum_strings(whole, reference, scores)
        share, kept = 1 - options.smoothing, xp.ones(batch.num_frames, bool)
        if self.is_mmi:
            occupancy = outcome.signal[reference]
            if options.drop_frames:
                kept = occupancy > options.drop_threshold
            outcome = replace(
                outcome,
                numerator=reference_score.sum(),
                reference_occupancy=occupancy.sum(),
                dropped_frames=batch.num_frames - kept.sum(dtype=np.float64),
            )
        # MMI's numerator and the cross-entropy are the same term, so their shares add up to 1.
        own, rest = (1.0, -share) if self.is_mmi else (options.smoothing, share)
        if supervision.padding is not None:
            kept = kept > supervision.padding
        frame_start = supervision.cells.frame_start
        _add_reference(
            batch.num_frames, frame_start, reference, kept.view(np.uint8), own, rest, outcome.signal
        )
        objectives = own * reference_score + rest * outcome.objectives
        return replace(outcome, objectives=objectives, reference_scores=reference_score)

    def check_shape(self, supervision: Supervision, shape: tuple[int, ...]) -> None:
        """Raise BadItem unless a matrix of log-likelihoods of this shape fits the lattice."""
        check_length(supervision.batch.num_frames, shape[0], "log-likelihoods")
        if shape[1] != self.transitions.num_pdfs:
            raise BadItem(
                f"the log-likelihoods have {shape[1]} columns, but the model has "
                f"{self.transitions.num_pdfs} pdfs"
            )

    def _first_labels(self, alignment: I32 | None) -> I32 | None:
        return self._label[alignment] if self._marks_reference else None

    def _tables_for(self, array: F64) -> _Tables:
        if (library := array_module(array).__name__) not in self._tables:
            self._tables[library] = device_of(array).upload(self._tables[np.__name__])
        return self._tables[library]

    def _compare(self, supervision: Supervision, alignment: I32 | None) -> Supervision:
        """Add what depends on how the strings match the reference: accuracy and boost."""
        batch, weight = supervision.batch, supervision.fixed_weight
        tables = self._tables_for(weight)
        if tables.boost:
            errors = batch.length - tables.boost.count(batch, alignment)
            weight = weight + self.options.boost * errors
        accuracy = tables.accuracy.count(batch, alignment) if tables.accuracy else None
        return replace(supervision, fixed_weight=weight, accuracy=accuracy)

    def _realign(self, old: Supervision, scores: F64, reference: I32) -> tuple[Supervision, I32]:
        """Return the supervision under the best alignments, and the cells of the reference."""
        batch, plan, options = old.batch, old.realignment, self.options
        nodes = self._tables_for(scores).nodes
        assert plan and nodes
        paths = BestPaths(plan.trellises, nodes, scores, options.acoustic_scale, options.lm_scale)
        tids, of_tid, alignment = batch.tids.copy(), old.cells.of_tid.copy(), old.alignment
        transitions = paths.rewrite(plan.arcs, batch.frame, batch.string_start, tids, of_tid)
        if options.realign_reference and alignment is not None:
            alignment, reference, starts = alignment.copy(), reference.copy(), batch.first_frame
            paths.rewrite(plan.reference, starts, starts, alignment, reference)
        batch, cells = replace(batch, tids=tids), replace(old.cells, of_tid=of_tid)
        new = Supervision(batch, cells, old.fixed_weight + transitions, padding=old.padding)
        return self._compare(new, alignment), reference


def check_length(lattice_frames: int, frames: int, owner: str) -> None:
    """Raise BadItem unless the lattice and something that goes with it are equally long."""
    if frames != lattice_frames:
        shorter, longer = sorted((frames, lattice_frames))
        hint = "; is one of them subsampled by 3, as in chain models?"
        raise BadItem(
            f"the lattice has {lattice_frames} frames and the {owner} {frames}"
            + hint * (shorter > 0 and abs(longer - 3 * shorter) <= max(2, longer // 10))
        )


@kernel
def _add_reference(
    t: int, frame_start: I32, reference: I32, kept: U8, own: float, rest: float, signal: F64
) -> None:
    for cell in range(frame_start[t] + lane(), frame_start[t + 1], lanes()):
        value = rest * signal[cell] + (own if cell == reference[t] else 0.0)
        signal[cell] = value if kept[t] > 0 else 0.0
