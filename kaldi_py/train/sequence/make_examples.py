"""Turns an utterance into discriminative examples that give the whole lattice's gradient.

A frame is disputed if some path has another pdf or phone there than the reference. Any other
frame adds the same score and accuracy to every path and has no derivative, whatever the criterion,
boost and silence rule. It is needed only as context for a disputed frame.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kaldi_py.backend.arrays import I32, starts_of
from kaldi_py.errors import BadItem
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.io.matrices import StoredMatrix
from kaldi_py.io.matrix_parts import take
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.marks import ALONE, EXCISED, WHOLE, excision_marks
from kaldi_py.lattice.pieces import Cutter
from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.graph import Graph
from kaldi_py.train.sequence.examples import DiscriminativeExample, Example

_LOCAL = (d.Source, d.Constant, d.Offset, d.Scaled, d.Append, d.Sum, d.ReplaceIndex)


@dataclass(frozen=True)
class Piece:
    example: DiscriminativeExample
    frames: np.ndarray
    """The utterance's frames that it holds."""
    is_exact: bool
    """False if it begins or ends at a cut through several arcs."""


def is_local(graph: Graph) -> bool:
    """Tell whether each output depends on nothing but the features within the graph's context."""
    nodes = graph.nodes.values()
    return not any(node.component and node.component.sees_sequences for node in nodes) and all(
        isinstance(part, _LOCAL) and getattr(part, "edge", d.Edge.REQUIRE) is d.Edge.REQUIRE
        for node in nodes
        for part in d.walk(*node.sources)
    )


@dataclass(frozen=True)
class ExampleMaker:
    transitions: TransitionModel
    context: tuple[int, int]
    split: bool
    """Cut wherever that is exact and costs no rows of features."""
    excise: bool
    max_rows: int | None
    """Cut so that no example has more rows of features, even where that is not exact."""
    acoustic_scale: float
    """For the stored scores that stand in for the other side of an inexact cut."""
    joinable: bool = True

    def __call__(self, features: StoredMatrix, alignment: I32, lattice: Lattice) -> list[Piece]:
        """Raise BadItem if the three do not fit each other or the model."""
        cutter = Cutter(lattice, self.acoustic_scale)
        self._check(features, alignment, lattice, cutter.batch.num_frames)
        phone = self.transitions.phone
        disputed = cutter.departures(phone.astype(np.int64) << 32 | self.transitions.pdf, alignment)
        depths = cutter.depths()
        can_cut = depths == 1
        if not self.excise:
            # Re-alignment works on whole phones.
            can_cut &= np.diff(phone[alignment], prepend=0) != 0
            can_cut[1:] &= ~(disputed[1:] | disputed[:-1])
        if not disputed.any():
            disputed[0] = True  # One frame is kept, to carry the count of the others.

        pieces = []
        left, right = self.context
        cuts = [0, *self._cuts(disputed, can_cut, depths), len(alignment)]
        for first, stop in pairwise(cuts):
            frames = first + self._kept(disputed[first:stop])
            inner = [t for t in (first, stop) if 0 < t < len(alignment)]
            if self.excise:
                marks = excision_marks(phone[np.delete(alignment[first:stop], frames - first)])
            elif not can_cut[inner].all():
                marks = [EXCISED]
            else:
                marks = [] if cutter.has_words(first, stop) else [WHOLE]
            before, after = frames[0] + np.arange(-left, 0), frames[-1] + 1 + np.arange(right)
            rows = np.concatenate([before, frames, after]).clip(0, len(alignment) - 1)
            example = Example(
                1.0,
                alignment[frames],
                cutter.piece(first, stop, frames, marks + [ALONE] * (not self.joinable)),
                take(features, rows, features.shape[1]),
                left,
                np.zeros(0, np.float32),
            )
            pieces.append(Piece(example, frames, bool((depths[inner] == 1).all())))
        return pieces

    def _check(self, features: StoredMatrix, alignment: I32, lattice: Lattice, frames: int) -> None:
        rows = features.shape[0]
        if not rows == len(alignment) == frames > 0:
            shortest, longest = min(rows, len(alignment), frames), max(rows, len(alignment), frames)
            hint = "; is one of them subsampled?" * (2.5 * shortest < longest < 3.5 * shortest)
            raise BadItem(
                f"the features have {rows} frames, the alignment {len(alignment)} and the "
                f"lattice {frames}{hint}"
            )
        self.transitions.check_ids(alignment, "alignment")
        self.transitions.check_ids(lattice.tids, "lattice")
        if lattice.word.max() >= ALONE:
            raise BadItem(f"the lattice has word {lattice.word.max()}; the limit is {ALONE - 1}")
        if not np.isfinite(features.values()).all():
            raise BadItem("the features hold a NaN or an infinity")

    def _kept(self, disputed: np.ndarray) -> np.ndarray:
        """Return the frames from the first disputed one to the last that are in one's context."""
        frames = np.arange(len(disputed))
        if not self.excise:
            return frames
        left, right = self.context
        count = starts_of(disputed)
        upto = count[np.minimum(frames + left + 1, len(frames))]
        needed = upto > count[np.maximum(frames - right, 0)]
        return np.flatnonzero(needed & (count[1:] > 0) & (count[:-1] < count[-1]))

    def _cuts(self, disputed: np.ndarray, can_cut: np.ndarray, depths: np.ndarray) -> Iterator[int]:
        """Yield the frames that begin a new piece. Each piece has a disputed frame if excising."""
        at, exact = np.flatnonzero(disputed), np.flatnonzero(can_cut)
        free = np.zeros(0, int)
        if self.split and len(exact):
            gaps = np.flatnonzero(np.diff(at) > sum(self.context))
            latest = exact[np.searchsorted(exact, at[gaps + 1], "right") - 1]
            free = latest[(at[gaps] < latest) & (latest <= at[gaps + 1])]
        for first, stop in pairwise([0, *free.tolist(), len(disputed)]):
            if first:
                yield first
            if self.max_rows is not None:
                part = slice(first, stop)
                for t in self._forced_cuts(disputed[part], can_cut[part], depths[part]):
                    yield first + t

    def _forced_cuts(
        self, disputed: np.ndarray, can_cut: np.ndarray, depths: np.ndarray
    ) -> Iterator[int]:
        """Cut as late as is exact; failing that, through the fewest arcs in the later half."""
        assert self.max_rows
        most = self.max_rows - sum(self.context)
        kept = self._kept(disputed)
        starts = np.flatnonzero(disputed) if self.excise else kept
        taken = 0
        while len(kept) - taken > most:
            places = kept[taken + 1 : taken + most + 1]
            if not len(choice := places[can_cut[places]]):
                later = places[len(places) // 2 :]
                choice = later[depths[later] == depths[later].min()]
            yield int(choice[-1])
            taken = int(np.searchsorted(kept, starts[np.searchsorted(starts, choice[-1])]))
