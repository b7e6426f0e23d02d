"""Kaldi's tokens, numbers and integer vectors, in binary and in text."""

import codecs
import os
import re
import struct
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from kaldi_py.backend.arrays import I32
from kaldi_py.errors import KaldiError

MAX_TOKEN_BYTES = 4096
_CHUNK_BYTES = 1 << 16
_MAX_READ_BYTES = 1 << 24
_TOKEN = re.compile(rb"\S{0,%d}" % (MAX_TOKEN_BYTES + 1))
_WHOLE_TOKEN = re.compile(rb"\s*+(\S{1,%d}+)(?:[ \t]|(?=\s))" % MAX_TOKEN_BYTES)
_SPACE = re.compile(rb"\s*")
_SIZED_INT = np.dtype([("size", "i1"), ("value", "<i4")])
_SIGNATURES = {
    b"\x1f\x8b": "compressed data (read it through 'gunzip -c FILE |')",
    codecs.BOM_UTF16_LE: "UTF-16 text (save it as UTF-8)",
}


def quote(data: str | bytes) -> str:
    """Show the start of some input in a message, on one line."""
    text, start = os.fsdecode(data), os.fsencode(data[:16])
    if start[:2] in _SIGNATURES:
        return _SIGNATURES[start[:2]]
    return (repr(text[:40]) if text.isprintable() else repr(start)[1:]) if text else "nothing"


def split_words(line: str) -> list[str]:
    """Split a typed line at the white space outside double quotes, and drop the quotes."""
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', line)]


class Reader:
    """A buffered stream that can look ahead, because files arrive on pipes."""

    def __init__(self, read: Callable[[int], bytes], name: str, size: int | None = None) -> None:
        self.name = name
        self.binary = False
        self.entry: str | None = None
        """The key of the table entry being read, for messages."""
        self._read = read
        self._size = size
        self._buffer = b""
        self._at = 0
        self._consumed = 0

    def error(self, cause: str) -> KaldiError:
        where = self.name if self.entry is None else f"{self.name}, entry {self.entry}"
        return KaldiError(f"Cannot read {where}: {cause}.")

    def cut_short(self) -> KaldiError:
        return self.error("it ends too early, so it is empty, cut short or damaged")

    def tell(self) -> int:
        return self._consumed + self._at

    def buffered(self) -> memoryview:
        """Return the bytes that have arrived and are not yet taken."""
        return memoryview(self._buffer)[self._at :]

    def fill(self, size: int) -> bool:
        """Buffer at least `size` bytes; return False if the stream has fewer."""
        missing = size - (len(self._buffer) - self._at)
        if missing <= 0:
            return True
        chunks = [self._buffer[self._at :]]
        # Memory follows the data that really arrives, not what a size field claims.
        while missing > 0 and (data := self._read(min(missing + _CHUNK_BYTES, _MAX_READ_BYTES))):
            chunks.append(data)
            missing -= len(data)
        self._consumed += self._at
        self._buffer, self._at = b"".join(chunks), 0
        return missing <= 0

    def require(self, size: int) -> None:
        if size < 0:
            raise self.error("a size is negative, so it is damaged")
        if (self._size is not None and self.tell() + size > self._size) or not self.fill(size):
            raise self.cut_short()

    def peek(self, size: int = 1) -> bytes:
        self.fill(size)
        return self._buffer[self._at : self._at + size]

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._buffer) - self._at:
            self.require(size)
        self._at += size
        return self._buffer[self._at - size : self._at]

    def skip(self, prefix: bytes) -> bool:
        """Take these bytes if they come next."""
        found = self.peek() == prefix[:1] and self.peek(len(prefix)) == prefix
        self._at += len(prefix) * found
        return found

    def drain(self) -> None:
        while self._read(_CHUNK_BYTES):
            pass

    def until(self, end: bytes) -> tuple[bytes, bool]:
        """Take up to and over the byte `end`; return what came before it, and if it was found."""
        chunks = []
        while (found := self._buffer.find(end, self._at)) < 0:
            chunks.append(self.take(len(self._buffer) - self._at))
            if not self.fill(1):
                return b"".join(chunks), False
        chunks.append(self.take(found - self._at))
        self._at += 1
        return b"".join(chunks), True

    def line(self) -> bytes:
        line = self.until(b"\n")[0]
        if b"\r" in line.rstrip() and b"\0" not in line:
            raise self.error("a line ends in a lone carriage return; save it with LF or CRLF")
        return line

    def skip_byte_order_mark(self) -> None:
        self.skip(codecs.BOM_UTF8)

    def detect_binary(self) -> None:
        """Take the marker that opens a binary object, if it is there."""
        self.binary = self.skip(b"\0B")
        if not self.binary:
            self.skip_byte_order_mark()

    def skip_space(self) -> None:
        while self.fill(1) and (match := _SPACE.match(self._buffer, self._at)):
            self._at = match.end()
            if self._at < len(self._buffer):
                return

    def _peek_word(self) -> bytes:
        self.skip_space()
        while match := _TOKEN.match(self._buffer, self._at):
            word = match[0]
            if len(word) > MAX_TOKEN_BYTES:
                raise self.error(f"expected a word of text, but found {quote(word)}")
            if match.end() < len(self._buffer) or not self.fill(len(word) + 1):
                break
        return word

    def peek_token(self) -> str:
        """Return the next token without taking it, or "" at the end."""
        return os.fsdecode(self._peek_word())

    def token(self) -> str:
        if match := _WHOLE_TOKEN.match(self._buffer, self._at):
            self._at = match.end()
            return os.fsdecode(match[1])
        if not (word := self._peek_word()):
            raise self.cut_short()
        self._at += len(word)
        self._at += self._buffer[self._at : self._at + 1] in (b" ", b"\t")
        return os.fsdecode(word)

    def words(self, count: int) -> list[bytes]:
        """Take many tokens at once, and the white space after them."""
        more = True
        while len(words := self._buffer[self._at :].split(None, count)) <= count and more:
            more = self.fill(2 * len(self.buffered()) + 1)
        if len(words) < count:
            raise self.cut_short()
        self._at = len(self._buffer) - (len(words.pop()) if len(words) > count else 0)
        return words

    def expect(self, *allowed: str) -> str:
        """Take a token that must be one of `allowed`."""
        if (token := self.token()) in allowed:
            return token
        if not self.peek() and any(name.startswith(token) for name in allowed):
            raise self.cut_short()
        raise self.error(f"expected {' or '.join(allowed)}, but found {quote(token)}")

    def unpack(self, layout: str) -> tuple:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def integer(self) -> int:
        if not self.binary:
            return self.parse([self.token()], np.int32)[0].item()
        size, value = self.unpack("<bi")
        if size != 4:
            raise self.error("expected a 32-bit integer, so it is damaged or of another kind")
        return value

    def real(self) -> float:
        if not self.binary:
            return self.parse([self.token()], np.float64)[0].item()
        if (size := self.take(1)) not in b"\4\10":
            raise self.error("expected a real number, so it is damaged or of another kind")
        return self.unpack("<f" if size == b"\4" else "<d")[0]

    def boolean(self) -> bool:
        self.skip_space()
        if (letter := self.take(1)) not in b"TF":
            raise self.error(f"expected T or F, but found {quote(letter)}")
        return letter == b"T"

    def ints(self, count: int) -> I32:
        """Read `count` integers that were written one by one."""
        if not self.binary:
            return self.parse([self.token() for _ in range(count)], np.int32)
        items = np.frombuffer(self.take(_SIZED_INT.itemsize * count), _SIZED_INT)
        if (items["size"] != 4).any():
            raise self.error("expected 32-bit integers, so it is damaged or of another kind")
        return items["value"].copy()

    def int_vector(self) -> I32:
        """Read an integer vector inside an object. Tables of alignments use another form."""
        if self.binary:
            return np.frombuffer(self.take(4 * self.integer()), np.int32)
        return self.parse(self.bracketed().split(), np.int32)

    def bracketed(self) -> bytes:
        """Return the text between the next `[` and its `]`."""
        self.skip_space()
        if not self.skip(b"["):
            raise self.error(f"expected [, but found {quote(self.token())}")
        text, closed = self.until(b"]")
        if not closed:
            raise self.cut_short()
        return text

    def parse(self, words: Sequence[str] | Sequence[bytes], dtype: type) -> np.ndarray:
        """Turn words into numbers, naming the first one that is no such number."""
        try:
            with np.errstate(over="raise"):
                return np.array(words, dtype)
        except (ValueError, OverflowError, FloatingPointError):
            if len(words) == 1:
                kind = "an integer" if np.dtype(dtype).kind == "i" else "a number"
                raise self.error(f"expected {kind}, but found {quote(words[0])}") from None
        half = len(words) // 2
        return np.concatenate([self.parse(words[:half], dtype), self.parse(words[half:], dtype)])


class Writer:
    def __init__(
        self, write: Callable[[bytes], object], binary: bool, flush: Callable[[], object] = tuple
    ) -> None:
        self.binary = binary
        self.position = 0
        self.flush = flush
        self._write = write

    def write(self, data: bytes) -> None:
        self._write(data)
        self.position += len(data)

    def text(self, text: str) -> None:
        self.write(os.fsencode(text))

    def mark_binary(self) -> None:
        if self.binary:
            self.write(b"\0B")

    def newline(self) -> None:
        """End a line of the text form."""
        if not self.binary:
            self.write(b"\n")

    def token(self, *tokens: str) -> None:
        self.text(" ".join(tokens) + " ")

    def _number(self, layout: str, value: float, text_format: str) -> None:
        if self.binary:
            self.write(struct.pack(f"<b{layout}", struct.calcsize(layout), value))
        else:
            self.token(format(value, text_format))

    def integer(self, value: int) -> None:
        self._number("i", value, "d")

    def real(self, value: float) -> None:
        self._number("f", value, ".7g")

    def double(self, value: float) -> None:
        self._number("d", value, ".15g")

    def boolean(self, value: bool) -> None:
        self.text("FT"[value] + " " * (not self.binary))

    def ints(self, values: Iterable[int]) -> None:
        """Write integers one by one, with no count."""
        numbers = np.asarray(values, np.int32).ravel()
        if self.binary:
            items = np.empty(len(numbers), _SIZED_INT)
            items["size"], items["value"] = 4, numbers
            self.write(items.tobytes())
        elif len(numbers):
            self.token(*map(str, numbers.tolist()))

    def int_vector(self, values: I32 | Sequence[int]) -> None:
        if self.binary:
            self.integer(len(values))
            self.write(np.asarray(values, np.int32).tobytes())
        else:
            self.token("[")
            self.ints(values)
            self.token("]")
