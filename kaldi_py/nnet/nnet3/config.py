"""The lines of an nnet3 config: a keyword, then name=value pairs."""

import contextlib
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.io.streams import read_lines
from kaldi_py.io.tokens import quote
from kaldi_py.nnet.document import MAX_DIM, BadRecord

log = logging.getLogger(__name__)

NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_KEY = re.compile(rf"(?:^|(?<=\s))({NAME.pattern})=", re.ASCII)
# Under Python 3, Kaldi's xconfig scripts write some dimensions as 28.0.
_INTEGER = re.compile(r"([-+]?\d{1,10})(?:\.0)?", re.ASCII)
_REQUIRED: Any = object()


def to_integer(word: str) -> int:
    if not (match := _INTEGER.fullmatch(word.strip())) or abs(int(match[1])) >= 2**31:
        raise BadRecord(f"expected an integer, but found {quote(word)}")
    return int(match[1])


def to_real(word: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(word)) and abs(value) < 3e38:
            return value
    raise BadRecord(f"expected a number, but found {quote(word)}")


def _to_boolean(word: str) -> bool:
    if word.lower() not in ("true", "false", "t", "f"):
        raise BadRecord(f"expected true or false, but found {quote(word)}")
    return word[0] in "tT"


def _to_name(word: str) -> str:
    if not NAME.fullmatch(word):
        raise BadRecord(f"expected a name of letters, digits, _, - and ., but found {quote(word)}")
    return word


@dataclass
class Line:
    """Its getters take a default, without which the value is required, and note what was used."""

    keyword: str
    values: dict[str, str]
    place: str
    """The file and line number, for messages."""
    used: set[str] = field(default_factory=set)

    @staticmethod
    def parse(text: str, place: str) -> "Line":
        """A value runs up to the next name=, so it may hold spaces; or it is in quotes."""
        keyword, *rest = text.split(maxsplit=1)
        line, pairs, at = Line(keyword, {}, place), "".join(rest), 0
        with line.blame():
            while at < len(pairs):
                if not (key := _KEY.search(pairs, at)) or pairs[at : key.start()].strip():
                    raise BadRecord(f"expected name=value, but found {quote(pairs[at:].strip())}")
                value, at = _value_at(pairs, key.end())
                # The xconfig scripts append their defaults to the user's own options.
                if line.values.setdefault(key[1], value) != value:
                    log.warning("%s: %.200s= is given twice; the first holds.", place, key[1])
        return line

    def __str__(self) -> str:
        return " ".join([self.keyword, *(f"{key}={value}" for key, value in self.values.items())])

    def __contains__(self, key: str) -> bool:
        return key in self.values

    @contextlib.contextmanager
    def blame(self) -> Iterator[None]:
        """Add this line's place and name to an error."""
        try:
            yield
        except (BadRecord, KaldiError) as error:
            name = self.values.get("name", "")
            what = f" ({self.keyword[:40]} {name[:200]})" if NAME.fullmatch(name) else ""
            raise KaldiError(f"{self.place}{what}: {str(error).rstrip('.')}.") from None

    def get(self, key: str, convert: Callable[[str], Any], default: Any = _REQUIRED) -> Any:
        if key not in self.values:
            if default is _REQUIRED:
                raise BadRecord(f"{key}= is missing")
            return default
        self.used.add(key)
        try:
            return convert(self.values[key])
        except BadRecord as error:
            raise BadRecord(f"in {key}=, {error}") from None

    def text(self, key: str, default: Any = _REQUIRED) -> str:
        return self.get(key, str, default)

    def name(self, key: str = "name") -> str:
        return self.get(key, _to_name)

    def flag(self, key: str, default: bool) -> bool:
        return self.get(key, _to_boolean, default)

    def integer(self, key: str, default: Any = _REQUIRED) -> int:
        return self.get(key, to_integer, default)

    def real(self, key: str, default: Any = _REQUIRED) -> float:
        return self.get(key, to_real, default)

    def dim(self, key: str, default: Any = _REQUIRED) -> int:
        if not 0 < (value := self.integer(key, default)) <= MAX_DIM:
            raise BadRecord(f"{key}={value} is outside 1 to {MAX_DIM}")
        return value

    def integers(self, key: str) -> np.ndarray:
        numbers = self.get(key, lambda text: list(map(to_integer, re.split("[,:]", text))))
        return np.array(numbers, np.int32)

    def finish(self) -> None:
        """Refuse values that nothing has read."""
        if unused := [key for key in self.values if key not in self.used]:
            raise BadRecord(f"{unused[0][:200]}= has no meaning here")


def parse_config(lines: Iterable[tuple[int, str]], origin: str) -> list[Line]:
    texts = ((number, text.partition("#")[0].strip()) for number, text in lines)
    return [Line.parse(text, f"{origin}, line {number}") for number, text in texts if text]


def read_config(rxfilename: str) -> list[Line]:
    return parse_config(read_lines(rxfilename), rxfilename)


def _value_at(text: str, start: int) -> tuple[str, int]:
    if (mark := text[start : start + 1]) in ("'", '"'):
        if (end := text.find(mark, start + 1)) < 0:
            raise BadRecord(f"a {mark} is not closed")
        return text[start + 1 : end], end + 1
    end = key.start() if (key := _KEY.search(text, start)) else len(text)
    return text[start:end].strip(), end
