"""Discriminative training examples, as nnet2 stores them."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32, I32
from kaldi_py.io.codecs import Codec
from kaldi_py.io.matrices import StoredMatrix, read_stored_matrix, read_vector, write_array
from kaldi_py.io.tokens import Reader, Writer
from kaldi_py.lattice.files import read_lattice, write_lattice
from kaldi_py.lattice.lattice import EMPTY, Lattice
from kaldi_py.lattice.text_form import read_text


@dataclass(frozen=True)
class DiscriminativeExample:
    weight: float
    alignment: I32
    lattice: Lattice
    features: StoredMatrix
    """The aligned frames, with `left_context` rows before them and any number after."""
    left_context: int
    speaker: F32
    """A vector that is appended to every row of the features; often empty."""


def _read(reader: Reader) -> DiscriminativeExample:
    reader.expect("<DiscriminativeNnetExample>")
    reader.expect("<Weight>")
    weight = reader.real()
    reader.expect("<NumAli>")
    alignment = reader.int_vector()
    if reader.binary:
        lattice = read_lattice(reader)
    else:
        # Peeking skips the spare empty line that stops Kaldi from reading its own text examples.
        lattice = EMPTY if reader.peek_token() == "<InputFrames>" else read_text(reader)
    reader.expect("<InputFrames>")
    features = read_stored_matrix(reader)
    reader.expect("<LeftContext>")
    left_context = reader.integer()
    reader.expect("<SpkInfo>")
    speaker = read_vector(reader).astype(np.float32)
    reader.expect("</DiscriminativeNnetExample>")
    return DiscriminativeExample(weight, alignment, lattice, features, left_context, speaker)


def _write(writer: Writer, example: DiscriminativeExample) -> None:
    writer.token("<DiscriminativeNnetExample>", "<Weight>")
    writer.real(example.weight)
    writer.token("<NumAli>")
    writer.int_vector(example.alignment)
    write_lattice(writer, example.lattice)
    writer.token("<InputFrames>")
    example.features.write(writer)
    writer.token("<LeftContext>")
    writer.integer(example.left_context)
    writer.token("<SpkInfo>")
    write_array(writer, example.speaker)
    writer.token("</DiscriminativeNnetExample>")
    writer.newline()


DISCRIMINATIVE_EXAMPLE = Codec(_read, _write)
