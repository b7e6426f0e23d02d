"""Discriminative training examples, as nnet2 stores them."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from kaldi_py.backend.arrays import F32, I32
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.codecs import Codec
from kaldi_py.io.matrices import StoredMatrix, read_stored_matrix, read_vector, write_array
from kaldi_py.io.tokens import Reader, Writer
from kaldi_py.lattice.files import read_lattice, write_lattice
from kaldi_py.lattice.lattice import EMPTY, Lattice
from kaldi_py.lattice.stored import OPENING, StoredLattice
from kaldi_py.lattice.text_form import read_text

L = TypeVar("L")

_AFTER_LATTICE = b"<InputFrames> "
_NEXT_TAG = re.compile(rb"<(?:InputFrames|DiscriminativeNnetExample)> ")
_LONGEST_TAG = 28
# The usual binary forms. Token by token, they would take most of a short example's time.
_OPENING = b"<DiscriminativeNnetExample> <Weight> \4%b<NumAli> \4%b"
_ENDING = b"<LeftContext> \4%b<SpkInfo> FV \4\0\0\0\0</DiscriminativeNnetExample> "
_OPENING_PATTERN, _ENDING_PATTERN = (
    re.compile(form.replace(b"%b", b"(....)"), re.DOTALL) for form in (_OPENING, _ENDING)
)


@dataclass(frozen=True)
class Example(Generic[L]):
    weight: float
    alignment: I32
    lattice: L
    features: StoredMatrix
    """The aligned frames, with `left_context` rows before them and any number after."""
    left_context: int
    speaker: F32
    """A vector that is appended to every row of the features; often empty."""

    @property
    def right_context(self) -> int:
        return self.features.shape[0] - self.left_context - len(self.alignment)


DiscriminativeExample = Example[Lattice]
StoredExample = Example[StoredLattice]
"""For copying and shuffling, which need not look inside the lattice."""


def _codec(read: Callable[[Reader], L], write: Callable[[Writer, L], None]) -> Codec[Example[L]]:
    """Make the codec of examples from that of their lattices."""

    def read_example(reader: Reader) -> Example[L]:
        weight, alignment = _read_opening(reader)
        lattice = read(reader)
        reader.expect("<InputFrames>")
        features = read_stored_matrix(reader)
        return Example(weight, alignment, lattice, features, *_read_ending(reader))

    def write_example(writer: Writer, example: Example[L]) -> None:
        _write_opening(writer, example.weight, example.alignment)
        write(writer, example.lattice)
        writer.write(_AFTER_LATTICE)
        example.features.write(writer)
        _write_ending(writer, example.left_context, example.speaker)

    return Codec(read_example, write_example)


def _read_opening(reader: Reader) -> tuple[float, I32]:
    """Return the weight and the alignment."""
    if reader.binary and (found := _OPENING_PATTERN.match(reader.buffered())):
        reader.take(found.end())
        weight, frames = struct.unpack("<fi", found[1] + found[2])
        return weight, np.frombuffer(reader.take(4 * frames), np.int32)
    reader.expect("<DiscriminativeNnetExample>")
    reader.expect("<Weight>")
    if 1e38 < abs(weight := reader.real()) < np.inf:
        raise reader.error(f"the weight {weight:g} is too large")
    reader.expect("<NumAli>")
    return weight, reader.int_vector()


def _write_opening(writer: Writer, weight: float, alignment: I32) -> None:
    if writer.binary:
        opening = _OPENING % (struct.pack("<f", weight), struct.pack("<i", len(alignment)))
        writer.write(opening + np.asarray(alignment, np.int32).tobytes())
    else:
        writer.token("<DiscriminativeNnetExample>", "<Weight>", f"{weight:.7g}", "<NumAli>")
        writer.int_vector(alignment)


def _read_ending(reader: Reader) -> tuple[int, F32]:
    """Return the left context and the speaker vector."""
    if reader.binary and (found := _ENDING_PATTERN.match(reader.buffered())):
        reader.take(found.end())
        return struct.unpack("<i", found[1])[0], np.zeros(0, np.float32)
    reader.expect("<LeftContext>")
    left_context = reader.integer()
    reader.expect("<SpkInfo>")
    speaker = read_vector(reader).astype(np.float32)
    reader.expect("</DiscriminativeNnetExample>")
    return left_context, speaker


def _write_ending(writer: Writer, left_context: int, speaker: F32) -> None:
    if writer.binary and not len(speaker):
        writer.write(_ENDING % struct.pack("<i", left_context))
        return
    writer.token("<LeftContext>")
    writer.integer(left_context)
    writer.token("<SpkInfo>")
    write_array(writer, speaker)
    writer.token("</DiscriminativeNnetExample>")
    writer.newline()


def _read_lattice(reader: Reader) -> Lattice:
    if reader.binary:
        return read_lattice(reader)
    # Peeking skips the spare empty line that stops Kaldi from reading its own text examples.
    return EMPTY if reader.peek_token() == "<InputFrames>" else read_text(reader)


def _read_stored(reader: Reader) -> StoredLattice:
    """Take the bytes up to the next tag. No labels or costs could spell one."""
    if not reader.binary or reader.peek(len(OPENING)) != OPENING:
        return StoredLattice.of(_read_lattice(reader))
    chunks = []
    while not (found := _NEXT_TAG.search(data := reader.buffered())):
        chunks.append(reader.take(max(0, len(data) - _LONGEST_TAG)))
        reader.require(min(len(data), _LONGEST_TAG) + 1)
    if found[0] != _AFTER_LATTICE:
        raise reader.error("the next example begins inside its lattice, so it was cut short")
    return StoredLattice(b"".join([*chunks, reader.take(found.start())]))


def _write_stored(writer: Writer, lattice: StoredLattice) -> None:
    if writer.binary:
        writer.write(lattice.data)
        return
    try:
        write_lattice(writer, lattice.decode())
    except BadItem as fault:
        raise KaldiError(f"Cannot write an example as text: {fault}.") from None


DISCRIMINATIVE_EXAMPLE = _codec(_read_lattice, write_lattice)
STORED_EXAMPLE = _codec(_read_stored, _write_stored)
