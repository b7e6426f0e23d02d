"""From log-likelihoods, lattices and alignments to an objective and its gradient."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F64, I32, Array, array_module
from kaldi_py.backend.device import device_of
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.lattice.criteria import Criterion, check_length
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.lattice.options import CriterionOptions
from kaldi_py.lattice.supervision import Supervision


@dataclass(frozen=True)
class LatticeBatch:
    """Checked lattices with their references. It can be pickled, and used any number of times."""

    supervision: Supervision
    lengths: np.ndarray
    """The number of frames of each utterance."""
    num_pdfs: int
    origin: bytes
    """A digest of the model and the options that it was prepared with."""
    index: tuple[I32, I32, I32]
    """The utterance, frame and pdf of each log-likelihood that matters."""

    def __len__(self) -> int:
        return len(self.lengths)

    def check_shape(self, shape: Sequence[int]) -> None:
        """Raise KaldiError unless log-likelihoods of this shape fit the batch."""
        if len(shape) != 3 or (shape[0], shape[2]) != (len(self), self.num_pdfs):
            raise KaldiError(
                f"The log-likelihoods have the shape {tuple(shape)}, but must be {len(self)} "
                f"utterances by frames by {self.num_pdfs} pdfs."
            )
        if shape[1] < self.lengths.max():
            check_length(int(self.lengths.max()), shape[1], "log-likelihoods")


class SequenceObjective:
    """MMI, boosted MMI, MPFE or sMBR, to be maximised.

    The keywords are the options of lattice-forward-backward, with `_` for `-`, except that
    `acoustic_scale` is 0.1 by default.
    """

    def __init__(self, transitions: TransitionModel, criterion: str = "smbr", **options: Any):
        chosen = CriterionOptions(criterion, boost_any_criterion=True, **options)
        self._criterion = Criterion(transitions, chosen)
        tables = np.concatenate([transitions.phone, transitions.pdf, transitions.next_state])
        self._origin = hashlib.sha256(tables.tobytes() + repr(chosen).encode()).digest()

    def prepare(self, lattices: Sequence[Lattice], alignments: Sequence[I32]) -> LatticeBatch:
        """Do all the work that needs no log-likelihoods. BadItem names an unusable utterance."""
        if not 0 < len(lattices) == len(alignments):
            raise KaldiError(
                f"There are {len(lattices)} lattices and {len(alignments)} alignments."
            )
        parts = []
        for number, (lattice, alignment) in enumerate(zip(lattices, alignments, strict=True)):
            try:
                given = _as_integers(alignment, "the alignment")
                parts.append(self._criterion.admit(_checked(lattice), given))
            except BadItem as fault:
                raise BadItem(f"Utterance {number} of the batch: {fault}.") from None
        supervision = self._criterion.combine(parts)
        cells, first_frame = supervision.cells, supervision.batch.first_frame
        counts = np.diff(cells.frame_start[first_frame])
        utterance = np.repeat(np.arange(len(parts), dtype=np.int32), counts)
        index = utterance, cells.frames() - first_frame[utterance], cells.label
        num_pdfs = self._criterion.transitions.num_pdfs
        return LatticeBatch(supervision, np.diff(first_frame), num_pdfs, self._origin, index)

    def __call__(self, loglikes: Array, batch: LatticeBatch) -> tuple[F64, Array]:
        """Return each utterance's objective, and the gradient of their sum.

        `loglikes` is a NumPy or CuPy array, utterances by frames by pdfs, unscaled. Frames past an
        utterance's end are not read. The results are on the same device.
        """
        batch.check_shape(loglikes.shape)
        batch = device_of(loglikes).upload(batch)
        objectives, slopes = self.sparse(loglikes[batch.index], batch)
        gradient = array_module(loglikes).zeros(loglikes.shape, np.result_type(loglikes.dtype, 0.0))
        gradient[batch.index] = slopes
        return objectives, gradient

    def sparse(self, values: Array, batch: LatticeBatch) -> tuple[F64, F64]:
        """The same for only the log-likelihoods at `batch.index`; the gradient has their shape."""
        if batch.origin != self._origin:
            raise KaldiError(
                "The batch was prepared by another objective, with another model or options."
            )
        if values.shape != batch.index[0].shape:
            raise KaldiError(f"Expected {len(batch.index[0])} values, but got {values.shape}.")
        scores = array_module(values).ascontiguousarray(values, np.float64)
        outcome = self._criterion.evaluate(device_of(values).upload(batch.supervision), scores)
        return outcome.objectives, self._criterion.options.acoustic_scale * outcome.signal


def _checked(lattice: Lattice) -> Lattice:
    """The kernels trust their indexes, and this lattice may have been built by hand."""
    source, target, word, starts, tids = (
        _as_integers(getattr(lattice, name), f"the lattice's `{name}`")
        for name in ("source", "target", "word", "string_start", "tids")
    )
    costs = (
        np.asarray(lattice.graph_cost, np.float32),
        np.asarray(lattice.acoustic_cost, np.float32),
    )
    if any(array.shape != source.shape for array in (target, word, starts[1:], *costs)):
        raise BadItem("the lattice's arrays disagree on the number of arcs")
    if (np.diff(starts, prepend=0, append=len(tids)) < 0).any():
        raise BadItem("the lattice's `string_start` does not rise from 0 to the length of `tids`")
    highest = max(lattice.start, source.max(initial=END), target.max(initial=END))
    if highest >= lattice.num_states or source.min(initial=0) < 0 or target.min(initial=0) < END:
        raise BadItem("the lattice refers to a state that it lacks")
    return Lattice(lattice.start, int(highest) + 1, source, target, word, *costs, starts, tids)


def _as_integers(values: Any, name: str) -> I32:
    given = np.asarray(values)
    if given.ndim == 1 and given.dtype == np.int32:
        return np.ascontiguousarray(given)
    if given.ndim != 1 or given.dtype.kind not in "iu" or (given.astype(np.int32) != given).any():
        raise BadItem(f"{name} is not a vector of 32-bit integers")
    return given.astype(np.int32)
