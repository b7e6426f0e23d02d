"""Readies a lattice and its reference for re-alignment and for added silence arcs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8, ranges, starts_of
from kaldi_py.errors import BadItem
from kaldi_py.hmm.phone_graphs import GAP, PhoneGraphs
from kaldi_py.lattice.cells import Cells, find_cells, sum_strings
from kaldi_py.lattice.cutting import cut_at_phones
from kaldi_py.lattice.options import CriterionOptions
from kaldi_py.lattice.packing import Packer
from kaldi_py.lattice.phones import ARC, REORDERED, TUPLES, find_phones
from kaldi_py.lattice.schedule import Schedule, Strings, schedule
from kaldi_py.lattice.silence import NEW, add_silence_arcs
from kaldi_py.lattice.viterbi import Trellises, Uses, plan_trellises

_PADDING_ID = 1
_NOT_WHOLE = "is not a row of whole phones, each a path through its HMM"


@dataclass(frozen=True)
class Realignment:
    trellises: Trellises
    arcs: Uses
    reference: Uses
    """One string for each lattice."""

    @staticmethod
    def pack(parts: Sequence["Realignment"], frames: list[int], cells: list[int]) -> "Realignment":
        units = [len(part.trellises.unit_frame) for part in parts]
        return Realignment(
            Trellises.pack([part.trellises for part in parts], frames, cells),
            Uses.pack([part.arcs for part in parts], units),
            Uses.pack([part.reference for part in parts], units),
        )


class Realigner:
    def __init__(self, graphs: PhoneGraphs, options: CriterionOptions, label_of_tid: I32) -> None:
        self._graphs, self._options, self._label_of_tid = graphs, options, label_of_tid
        self._num_labels = int(label_of_tid.max()) + 1

    def prepare(
        self, batch: Schedule, weight: F64, alignment: I32 | None, first: I32 | None, padding: U8
    ) -> tuple[Schedule, F64, Cells, Realignment]:
        """Return the new arcs, their weights, the cells that any alignment could touch, and a plan.

        The weights lack the transitions of the phones that will be aligned. Frames of
        padding, which have arcs of their own, stay as they are.
        """
        phones = reference = np.zeros((0, TUPLES + self._graphs.max_states), np.int32)
        if self._options.rewrites_arcs:
            batch, weight, phones = self._phone_arcs(batch, weight, padding)
        if self._options.realign_reference and alignment is not None:
            reference = self.reference_phones(alignment, padding)
        trellises, unit, candidates = plan_trellises(
            np.concatenate([phones, reference]), self._graphs, self._label_of_tid,
            self._options.lm_scale, batch.num_frames,
        )  # fmt: skip
        arcs = Uses.of(phones[:, ARC], unit[: len(phones)], batch.num_arcs)

        fixed = replace(batch, length=batch.length * (np.diff(arcs.start) == 0))
        join, split = Packer([fixed, candidates]), len(batch.tids)
        strings = Strings(
            join.values("frame"), join.values("length"), join.indexes("string_start", [split]),
            join.values("tids"), batch.num_frames,
        )  # fmt: skip
        cells = find_cells(strings, self._label_of_tid, self._num_labels, first)
        trellises = replace(trellises, cell=cells.of_tid[split:])
        plan = Realignment(trellises, arcs, Uses.of(reference[:, ARC], unit[len(phones) :], 1))
        return batch, weight, replace(cells, of_tid=cells.of_tid[:split]), plan

    def _phone_arcs(self, batch: Schedule, weight: F64, padding: U8) -> tuple[Schedule, F64, I32]:
        """Return arcs of whole phones, their weights, and the table of the phones to align."""
        graphs, options = self._graphs, self._options
        if len(bridges := np.flatnonzero(np.append(padding, 0)[batch.frame])):
            batch = replace(batch, tids=batch.tids.copy())
            batch.tids[ranges(batch.string_start[bridges], batch.length[bridges])] = GAP
        for reordered in True, False:
            lattice, origin, frame = cut_at_phones(batch, graphs, reordered)
            if phones := find_phones(frame, lattice.string_start, lattice.tids, graphs, reordered):
                break
        else:
            raise BadItem(f"the lattice {_NOT_WHOLE}")

        # The graph costs hold the transitions, which move with the strings or are replaced.
        transitions = options.lm_scale * graphs.log_weight
        weight = (weight - sum_strings(batch, batch.tids, transitions))[origin]
        table = phones.table
        if options.realign:
            weight -= options.lm_scale * phones.passage
        else:
            starts = lattice.string_start[:-1]
            strings = Strings(frame, lattice.lengths, starts, lattice.tids, batch.num_frames)
            weight += sum_strings(strings, lattice.tids, transitions)
            table = table[:0]

        if options.silence_arcs:
            lattice, origin, added = add_silence_arcs(
                lattice, frame, batch.num_frames, options.silence_phones[0], graphs
            )
            added[:, REORDERED] = reordered
            weight = np.where(origin == NEW, 0, weight[origin])
            weight[added[:, ARC]] = -options.lm_scale * options.silence_arc_cost
            table = np.concatenate([table, added])

        if len(bridges):
            lattice.tids[lattice.tids == GAP] = _PADDING_ID
        batch = schedule(lattice)
        position = np.empty(lattice.num_arcs, np.int32)
        position[batch.arc_map] = np.arange(batch.num_arcs)
        table[:, ARC] = position[table[:, ARC]]
        return batch, weight[batch.arc_map], table

    def reference_phones(self, alignment: I32, padding: U8) -> I32:
        """Return the table of the phones; raise BadItem if they are not whole."""
        alignment = np.where(padding, np.int32(GAP), alignment)
        bounds = starts_of(np.array([len(alignment)]))
        for reordered in True, False:
            if phones := find_phones(bounds[:1], bounds, alignment, self._graphs, reordered):
                return phones.table
        raise BadItem(f"the alignment {_NOT_WHOLE}")
