"""Writes a float32 matrix from blocks of rows, so that it never has to be in memory whole."""

import io
from collections.abc import Iterable
from typing import NamedTuple

from kaldi_py.backend.arrays import F32
from kaldi_py.io.codecs import MATRIX, Codec
from kaldi_py.io.matrices import write_array
from kaldi_py.io.tokens import Reader, Writer

_OPENING, _CLOSING = b" [", b"]\n"


class Blocks(NamedTuple):
    rows: int
    blocks: Iterable[F32]
    """At least one, and none empty."""


def _read(reader: Reader) -> Blocks:
    matrix = MATRIX.read(reader)
    return Blocks(len(matrix), [matrix])


def _write(writer: Writer, matrix: Blocks) -> None:
    for number, block in enumerate(matrix.blocks):
        if writer.binary:
            if not number:
                writer.token("FM")
                writer.integer(matrix.rows)
                writer.integer(block.shape[1])
            writer.write(block.ravel().data.cast("B"))
        else:
            text = io.BytesIO()
            write_array(Writer(text.write, binary=False), block)
            writer.write(text.getvalue()[len(_OPENING) * bool(number) : -len(_CLOSING)])
    if not writer.binary:
        writer.write(_CLOSING)


BLOCKS = Codec(_read, _write)
