"""What counts as a correct frame."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8, array_module
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.lattice.options import CriterionOptions
from kaldi_py.lattice.schedule import Strings

_NO_CLASS = -1


@dataclass(frozen=True)
class Matcher:
    """All four are indexed by transition-id: two by the lattice's, two by the reference's."""

    has_class: I32
    is_silence: U8
    wants_class: I32
    accepts_silence: U8

    @staticmethod
    def for_accuracy(model: TransitionModel, options: CriterionOptions) -> "Matcher":
        """Silence is never correct, or with `one_silence_class` wherever the reference has any."""
        classes = _classes(model, options, "senone" if options.criterion == "smbr" else "phone")
        silent = np.isin(model.phone, options.silence_phones).view(np.uint8)
        if options.one_silence_class:
            return Matcher(classes, silent, classes, silent)
        speech = np.where(silent, np.int32(_NO_CLASS), classes)
        return Matcher(speech, silent, classes, np.zeros_like(silent))

    @staticmethod
    def for_boost(model: TransitionModel, options: CriterionOptions) -> "Matcher":
        """Silence is never wrong."""
        classes = _classes(model, options, "phone")
        silent = np.isin(model.phone, options.silence_phones).view(np.uint8)
        return Matcher(classes, silent, classes, np.ones_like(silent))

    def count(self, strings: Strings, reference: I32) -> F64:
        """Return each string's number of correct frames."""
        counts = array_module(reference).empty(strings.num_arcs, np.float64)
        _count_correct(
            len(counts), strings.frame, strings.string_start, strings.length, strings.tids,
            self.has_class, self.is_silence, self.wants_class[reference],
            self.accepts_silence[reference], counts,
        )  # fmt: skip
        return counts


def _classes(model: TransitionModel, options: CriterionOptions, default: str) -> I32:
    name = default if options.accuracy_class == "auto" else options.accuracy_class
    if name == "monophone":
        return _monophones(model, options.silence_phones)
    return model.pdf if name == "senone" else model.phone


def _monophones(model: TransitionModel, silence_phones: tuple[int, ...]) -> I32:
    """Merge the phones that share pdfs, as those of one tree root do, and all the silences."""
    phone, pdf = model.phone[1:], model.pdf[1:]
    lowest = np.arange(max(model.topology.hmm_of_phone) + 1, dtype=np.int32)
    silences = list(silence_phones)
    while True:
        before = lowest.copy()
        lowest[silences] = lowest[silences].min(initial=len(lowest))
        of_pdf = np.full(model.num_pdfs, len(lowest), np.int32)
        np.minimum.at(of_pdf, pdf, lowest[phone])
        np.minimum.at(lowest, phone, of_pdf[pdf])
        if (lowest == before).all():
            return lowest[model.phone]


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
