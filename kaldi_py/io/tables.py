"""Archives and script files: read in order, read by key, and written."""

import contextlib
import itertools
import logging
import re
from collections import OrderedDict
from collections.abc import Generator, Iterator
from typing import Generic, Self, TypeVar

from kaldi_py.backend.threads import read_ahead
from kaldi_py.errors import KaldiError
from kaldi_py.io.codecs import Codec
from kaldi_py.io.specifiers import parse_rspecifier, parse_wspecifier
from kaldi_py.io.streams import (
    is_plain_file,
    is_stream,
    open_input,
    open_object,
    open_output,
    read_lines,
)
from kaldi_py.io.tokens import Writer, quote

log = logging.getLogger(__name__)
T = TypeVar("T")

_KEY = re.compile(r"[^\x00-\x20\x7f]+")
_SCRIPT_LINE = re.compile(r"(\S+)\s+(.+)", re.ASCII)
_RANGED = re.compile(r"(.+)\[([-\d:, ]*)\]")


def read_table(rspecifier: str, codec: Codec[T]) -> Iterator[tuple[str, T]]:
    """Yield each key with its value, in the table's order."""
    table = parse_rspecifier(rspecifier)
    permissive = "p" in table.flags
    entries: Iterator[tuple[str, T]]
    if table.script is not None:
        entries = (
            (key, value)
            for key, location in read_script(table.script)
            if (value := load_entry(key, location, codec, permissive, rspecifier)) is not None
        )
    else:
        archive = _read_archive(table.archive or "-", codec, permissive)
        entries = ((key, value) for key, _, value in archive)
    return read_ahead(entries, 1) if "bg" in table.flags else entries


def read_script(rxfilename: str) -> Iterator[tuple[str, str]]:
    """Yield the key and the location on each line of an scp file."""
    for number, line in read_lines(rxfilename):
        if not (match := _SCRIPT_LINE.fullmatch(line)):
            raise KaldiError(
                f"{rxfilename}, line {number}: expected a key and a file name, "
                f"but found {quote(line)}."
            )
        yield match[1], match[2]


def load_entry(key: str, location: str, codec: Codec[T], permissive: bool, table: str) -> T | None:
    """Read the value that an scp line points to. If permissive, a failure gives None."""
    try:
        ranged = _RANGED.fullmatch(location)
        with open_object(ranged[1] if ranged else location) as reader:
            value = codec.read(reader)
        if ranged and not codec.select:
            raise KaldiError(f"{location} has a range, which only matrices and vectors can have.")
        return codec.select(value, ranged[2]) if ranged and codec.select else value
    except KaldiError as error:
        if not permissive:
            raise KaldiError(f"Entry {key} of {table}: {error}") from None
        log.warning("Skipping entry %s: %s", key, error)
        return None


def _read_archive(
    rxfilename: str, codec: Codec[T], permissive: bool
) -> Generator[tuple[str, int, T], None, None]:
    """Yield each key, the offset of its value, and the value."""
    with open_input(rxfilename) as reader:
        try:
            reader.skip_byte_order_mark()
            while key := reader.peek_token():
                if not _KEY.fullmatch(key):
                    raise reader.error(
                        f"expected the key of an archive entry, but found {quote(key)}"
                    )
                reader.entry = reader.token()
                offset = reader.tell()
                reader.detect_binary()
                yield key, offset, codec.read(reader)
                reader.entry = None
        except KaldiError as error:
            if not permissive:
                raise
            log.warning("Ignoring the rest of a permissive archive: %s", error)


class RandomTable(Generic[T]):
    """Looks values up by key. An archive is read only as far as the look-ups need.

    Entries of an archive file that were passed over are remembered by offset. Those of a pipe
    stay in memory until the flag `o` or `cs` says that they will not be asked for again.
    """

    def __init__(self, rspecifier: str, codec: Codec[T]) -> None:
        table = parse_rspecifier(rspecifier)
        self.name = rspecifier
        self._codec, self._flags = codec, table.flags
        self._locations: dict[str, str] = {}
        self._values: OrderedDict[str, T] = OrderedDict()
        self._last_read = self._last_asked = ""
        self._asked: set[str] = set()
        self._known: list[str] = []
        self._file = table.archive if is_plain_file(table.archive or "-") else None
        self._archive = None
        if table.script is None:
            self._archive = _read_archive(table.archive or "-", codec, "p" in table.flags)
        else:
            for key, location in read_script(table.script):
                self._note_key(key)
                self._locations[key] = location

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._archive:
            with contextlib.closing(self._archive):
                # If every entry was used, the next read finds out whether the command succeeded.
                if self._known and not failure and self.name.rstrip().endswith("|"):
                    next(self._archive, None)

    def get(self, key: str) -> T | None:
        """Return the key's value, or None if the table has none. An empty table is an error."""
        self._asked.add(key)
        if self._archive and "cs" in self._flags:
            self._forget_before(key)
        if key in self._locations:
            return load_entry(key, self._locations[key], self._codec, "p" in self._flags, self.name)
        if key in self._values:
            return self._values.pop(key) if "o" in self._flags else self._values[key]
        while self._archive and not ("s" in self._flags and self._last_read >= key):
            if not (entry := next(self._archive, None)):
                break
            found, offset, value = entry
            self._note_key(found)
            if self._file:
                self._locations[found] = f"{self._file}:{offset}"
            elif not ("cs" in self._flags and found < key) and (
                found != key or "o" not in self._flags
            ):
                self._values[found] = value
            if found == key:
                return value
        if not self._known and "p" not in self._flags:
            raise KaldiError(f"{self.name} is empty, so it has no entry for {key}.")
        return None

    def other_keys(self) -> Iterator[str]:
        """Yield the keys that were never asked for. This reads an archive to its end."""
        keys = itertools.chain(self._known, (entry[0] for entry in self._archive or ()))
        return (key for key in keys if key not in self._asked)

    def _note_key(self, key: str) -> None:
        if key == self._last_read or key in self._locations or key in self._values:
            raise KaldiError(f"{self.name} has two entries for {key}.")
        if "s" in self._flags and key < self._last_read:
            raise KaldiError(
                f"{self.name} has the flag s but is not sorted: {key} follows {self._last_read}."
            )
        self._last_read = key
        self._known.append(key)

    def _forget_before(self, key: str) -> None:
        if key < self._last_asked:
            raise KaldiError(
                f"{self.name} has the flag cs, but {key} is asked for after {self._last_asked}. "
                "Sort the other input, or drop the flag."
            )
        self._last_asked = key
        while self._values and next(iter(self._values)) < key:
            self._values.popitem(last=False)


class TableWriter(Generic[T]):
    """Writes `table[key] = value`. Its files appear when the `with` block ends without an error.

    With the flag `f` they are written in place instead, so that others can follow them. So is
    an archive whose script goes to another process.
    """

    def __init__(self, wspecifier: str, codec: Codec[T]) -> None:
        self._table = table = parse_wspecifier(wspecifier)
        self._codec = codec
        self.binary = "t" not in table.flags
        self._archive = self._script = None
        self._destinations: dict[str, str] = {}
        piped_script = table.script is not None and is_stream(table.script)
        self._followed = "f" in table.flags or piped_script
        atomic = not self._followed
        with contextlib.ExitStack() as stack:
            if table.archive is None:
                self._destinations = dict(read_script(table.script or "-"))
            else:
                if table.script is not None:
                    self._script = stack.enter_context(open_output(table.script, atomic=atomic))
                archive = open_output(table.archive, self.binary, atomic=atomic)
                self._archive = stack.enter_context(archive)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.__exit__(*failure)  # type: ignore[arg-type]

    def __setitem__(self, key: str, value: T) -> None:
        if not _KEY.fullmatch(key):
            raise KaldiError(f"{quote(key)} cannot be a key: it must be one printable word.")
        if self._archive:
            self._archive.token(key)
            offset = self._archive.position
            self._write(self._archive, value)
            if self._followed:
                self._archive.flush()
            if self._script:
                self._script.text(f"{key} {self._table.archive}:{offset}\n")
                if self._followed:
                    self._script.flush()
        elif key in self._destinations:
            with open_output(self._destinations[key], self.binary) as writer:
                self._write(writer, value)
        elif "p" not in self._table.flags:
            raise KaldiError(f"{self._table.script} does not say where to write {key}.")

    def _write(self, writer: Writer, value: T) -> None:
        if self._codec.marked:
            writer.mark_binary()
        self._codec.write(writer, value)
