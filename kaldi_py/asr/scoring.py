"""Word and sentence error rates."""

from collections.abc import Mapping
from dataclasses import dataclass

from kaldialign import edit_distance

from kaldi_py.errors import KaldiError

Transcripts = Mapping[str, list[str]]


@dataclass
class Errors:
    words: int = 0
    insertions: int = 0
    deletions: int = 0
    substitutions: int = 0
    sentences: int = 0
    wrong_sentences: int = 0
    absent: int = 0

    @property
    def total(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    def word_line(self) -> str:
        return (
            f"%WER {100 * self.total / self.words:.2f} [ {self.total} / {self.words}, "
            f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub ]"
            + " [PARTIAL]"
            * bool(self.absent)
        )

    def sentence_line(self) -> str:
        wrong, count = self.wrong_sentences, self.sentences
        return f"%SER {100 * wrong / count:.2f} [ {wrong} / {count} ]"


def count_errors(references: Transcripts, hypotheses: Transcripts, mode: str) -> Errors:
    """An absent hypothesis is fatal ("strict"), left out ("present") or empty ("all")."""
    errors = Errors()
    for key, reference in references.items():
        if key not in hypotheses:
            if mode == "strict":
                raise KaldiError(
                    f"There is no hypothesis for {key}. --mode=all counts it as empty, "
                    "and --mode=present leaves it out."
                )
            errors.absent += 1
            if mode == "present":
                continue
        hypothesis = hypotheses.get(key, [])
        errors.words += len(reference)
        errors.sentences += 1
        if hypothesis != reference:
            edits = edit_distance(reference, hypothesis)
            errors.insertions += int(edits["ins"])
            errors.deletions += int(edits["del"])
            errors.substitutions += int(edits["sub"])
            errors.wrong_sentences += 1
    if not errors.words:
        raise KaldiError("There are no reference words to score; do the keys of both sides match?")
    return errors
