"""Lattices in tables and inside examples."""

from kaldi_py.io.codecs import Codec
from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.lattice.binary_form import MAGIC, read_binary, write_binary
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.text_form import read_text, write_text


def read_lattice(reader: Reader) -> Lattice:
    """Read either form. The text form begins with the end of the current line."""
    if reader.peek(len(MAGIC)) == MAGIC:
        return read_binary(reader)
    reader.require(2)
    if reader.binary or not reader.peek(1).isspace():
        reader.require(len(MAGIC))
        raise reader.error(f"expected a lattice, but found {quote(reader.peek(16))}")
    if (rest := reader.line()).strip():
        raise reader.error(f"expected a lattice, but found {quote(rest)}")
    return read_text(reader)


def write_lattice(writer: Writer, lattice: Lattice) -> None:
    writer.newline()
    (write_binary if writer.binary else write_text)(writer, lattice)


LATTICE = Codec(read_lattice, write_lattice, marked=False)
