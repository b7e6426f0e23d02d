"""How each kind of value is stored in a table."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from kaldi_py.backend.arrays import F32, I32
from kaldi_py.io import matrices
from kaldi_py.io.tokens import Reader, Writer

T = TypeVar("T")


def _never_written(writer: Writer, value: object) -> None:
    raise TypeError(f"{type(value).__name__} is only read")


@dataclass(frozen=True)
class Codec(Generic[T]):
    read: Callable[[Reader], T]
    write: Callable[[Writer, T], None] = _never_written
    marked: bool = True
    """Whether a binary value opens with Kaldi's binary marker. Lattices do not."""
    select: Callable[[T, str], T] | None = None
    """Applies the range at the end of an scp line."""


def _read_matrix(reader: Reader) -> F32:
    return matrices.read_matrix(reader).astype(np.float32, copy=False)


def _read_vector(reader: Reader) -> F32:
    return matrices.read_vector(reader).astype(np.float32, copy=False)


def _read_int_vector(reader: Reader) -> I32:
    if reader.binary:
        return reader.ints(reader.integer())
    return reader.parse(reader.line().split(), np.int32)


def _write_int_vector(writer: Writer, values: I32) -> None:
    if writer.binary:
        writer.integer(len(values))
    writer.ints(values)
    writer.newline()


def _write_real(writer: Writer, value: float) -> None:
    writer.real(value)
    writer.newline()


def _read_words(reader: Reader) -> list[str]:
    if reader.binary:
        raise reader.error("expected words, but found binary data")
    words = reader.line().split()  # As bytes, so that only ASCII white space separates them.
    return os.fsdecode(b" ".join(words)).split(" ") if words else []


def _write_words(writer: Writer, words: list[str]) -> None:
    writer.text(" ".join(words) + "\n")


MATRIX = Codec(_read_matrix, matrices.write_array, select=matrices.select_range)
VECTOR = Codec(_read_vector, matrices.write_array, select=matrices.select_range)
INT_VECTOR = Codec(_read_int_vector, _write_int_vector)
REAL = Codec(Reader.real, _write_real)
WORDS = Codec(_read_words, _write_words, marked=False)
