"""Transcripts and symbol tables."""

import re
import sys
from collections.abc import Iterable

from kaldi_py.errors import KaldiError
from kaldi_py.io.codecs import WORDS
from kaldi_py.io.streams import read_lines
from kaldi_py.io.tables import read_table
from kaldi_py.io.tokens import quote

_FIELD = re.compile(r"\S+", re.ASCII)
_SYMBOL_LINE = re.compile(r"(\S+)\s+(\d{1,9})", re.ASCII)
_MAX_NAMED = 10


def fields(line: str) -> list[str]:
    """Split at ASCII white space only, as Kaldi does."""
    return _FIELD.findall(line)


def read_transcripts(rspecifier: str) -> dict[str, list[str]]:
    transcripts: dict[str, list[str]] = {}
    for key, words in read_table(rspecifier, WORDS):
        if key in transcripts:
            raise KaldiError(f"{rspecifier} has two entries for {key}.")
        transcripts[key] = list(map(sys.intern, words))  # Each word is then stored once.
    return transcripts


class Symbols:
    """A table such as words.txt: a symbol and its id on each line."""

    def __init__(self, rxfilename: str) -> None:
        self.name = rxfilename
        self.ids: dict[str, int] = {}
        for number, line in read_lines(rxfilename):
            if not (match := _SYMBOL_LINE.fullmatch(line)):
                raise KaldiError(
                    f"{rxfilename}, line {number}: expected a symbol and its id, "
                    f"but found {quote(line)}."
                )
            self.ids[match[1]] = int(match[2])
        self._symbols = {id: symbol for symbol, id in self.ids.items()}

    def decode(self, ids: Iterable[int]) -> list[str]:
        try:
            return [self._symbols[id] for id in ids]
        except KeyError as error:
            raise KaldiError(
                f"{self.name} has no word with the id {error}; does it belong to another graph?"
            ) from None


def read_word_ids(rspecifier: str, lexicon: dict[str, int], name: str) -> dict[str, list[int]]:
    """Read transcripts as ids, or name the words that the lexicon lacks."""
    if not (transcripts := read_transcripts(rspecifier)):
        raise KaldiError(f"{rspecifier} is empty.")
    missing: dict[str, str] = {}
    for key, words in transcripts.items():
        for word in words:
            if word not in lexicon:
                missing.setdefault(word, key)
    if missing:
        named = [f"'{word}' (utterance {key})" for word, key in missing.items()]
        more = f" and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
        raise KaldiError(
            f"{rspecifier} has words that are not in the lexicon of {name}: "
            f"{', '.join(named[:_MAX_NAMED])}{more}."
        )
    return {key: [lexicon[word] for word in words] for key, words in transcripts.items()}
