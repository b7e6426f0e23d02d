"""Matrices and vectors. This is the only module that calls kaldiio.

kaldiio gets exactly the bytes of one object whose header and size have been checked here, so it
never unpickles an entry and never shortens a cut one. Its text reader is not used: it takes a
matrix whose first value is whole for a matrix of integers. Its text writer is used for
float64 alone: it takes nearly four times as long as Kaldi's.
"""

import io
import logging
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from kaldiio import matio
from kaldiio.compression_header import GlobalHeader, PerColHeader, kAutomaticMethod

from kaldi_py.errors import KaldiError
from kaldi_py.io.decimals import format_rows
from kaldi_py.io.tokens import Reader, Writer, quote

log = logging.getLogger(__name__)

_ITEM_BYTES = {"FM": 4, "DM": 8, "FV": 4, "DV": 8, "CM": 1, "CM2": 2, "CM3": 1}
_RANGE = re.compile(r"(?:(\d+):(\d+)|:)(?:,(?:(\d+):(\d+)|:))?", re.ASCII)
# Segment times round differently from frame counts, so Kaldi lets a row range overshoot.
_MAX_EXTRA_ROWS = 3


@dataclass(frozen=True)
class StoredMatrix:
    """A matrix or vector in its binary file form, so that copying never compresses it again."""

    data: bytes
    shape: tuple[int, ...]

    @staticmethod
    def of(values: np.ndarray, compress: bool = False) -> "StoredMatrix":
        shape = values.shape if values.size else (0,) * values.ndim
        return StoredMatrix(b"".join(_encode(values, compress)), shape)

    def values(self) -> np.ndarray:
        """Return the numbers: float64 if they are stored so, else float32. May be read-only."""
        if 0 in self.shape:
            return np.zeros(self.shape, np.float64 if self.data[:1] == b"D" else np.float32)
        # kaldiio first reads the binary marker. Joining it to the data would copy them.
        marker, file = iter([b"\0B"]), io.BytesIO(self.data)
        marked = SimpleNamespace(read=lambda size: next(marker, None) or file.read(size))
        with np.errstate(all="ignore"):
            values = matio.read_matrix_or_vector(marked)
        return np.ascontiguousarray(values, np.float32 if self.data[:1] == b"C" else None)

    def write(self, writer: Writer) -> None:
        if writer.binary:
            writer.write(self.data)
        else:
            write_array(writer, self.values())


def stacked_values(matrices: Sequence[StoredMatrix]) -> np.ndarray:
    """Return the rows of equally wide matrices as float32, decompressed in one call if possible."""
    heights, width = [m.shape[0] for m in matrices], matrices[0].shape[1]
    if any(m.data[:3] != b"CM " for m in matrices):
        return np.concatenate([m.values() for m in matrices], dtype=np.float32)
    layout = np.dtype(
        [("token", "S3"), ("span", "f4", 2), ("shape", "V8"), ("at", "u2", 4 * width)]
    )
    headers = np.frombuffer(b"".join(m.data[: layout.itemsize] for m in matrices), layout)
    codes = [np.ndarray(m.shape[::-1], np.uint8, m.data, layout.itemsize) for m in matrices]
    with np.errstate(all="ignore"):
        percentiles = GlobalHeader("CM", *headers["span"].T, 0, 0).uint_to_float(headers["at"].T)
        by_row = np.repeat(percentiles.reshape(width, 4, -1).swapaxes(0, 1), heights, axis=2)
        return PerColHeader(*by_row).char_to_float(np.concatenate(codes, axis=1)).T


def read_stored_matrix(reader: Reader) -> StoredMatrix:
    if reader.binary:
        return _read_binary(reader, "matrix")
    return StoredMatrix.of(read_matrix(reader))


def read_matrix(reader: Reader, text_dtype: type = np.float32) -> np.ndarray:
    """Read a matrix at the precision of its binary form."""
    if reader.binary:
        return _read_binary(reader, "matrix").values()
    text = reader.bracketed()
    lines = [line for line in text.replace(b";", b"\n").split(b"\n") if line.strip()]
    if not lines:
        return np.zeros((0, 0), text_dtype)
    try:
        return np.loadtxt(lines, text_dtype, comments=None, ndmin=2, encoding="latin-1")
    except ValueError as error:
        raise reader.error(f"in a matrix, {str(error).partition(';')[0].rstrip('.')}") from None


def read_vector(reader: Reader, text_dtype: type = np.float32) -> np.ndarray:
    """Read a vector at the precision of its binary form."""
    if reader.binary:
        return _read_binary(reader, "vector").values()
    return reader.parse(reader.bracketed().split(), text_dtype)


def write_array(writer: Writer, values: np.ndarray) -> None:
    """Write a float32 or float64 matrix or vector."""
    if writer.binary:
        for part in _encode(values):
            writer.write(part)
    elif values.size and values.dtype == np.float32:
        rows = format_rows(np.atleast_2d(values))
        writer.write(b" [%b]\n" % rows if values.ndim == 2 else b" [ %b]\n" % rows.lstrip())
    elif values.size:
        text = io.BytesIO()
        matio.write_array_ascii(text, values, ".15g")
        writer.write(text.getvalue())
    else:
        writer.write(b" [ ]\n")


def select_range(values: np.ndarray, text: str) -> np.ndarray:
    """Apply the `first:last[,first:last]` that may end an scp line. Both ends are included."""
    match = _RANGE.fullmatch(text.replace(" ", ""))
    if match and (values.ndim == 2 or "," not in text):
        slices = []
        for axis, size in enumerate(values.shape):
            first, last = match.group(2 * axis + 1, 2 * axis + 2)
            start, stop = (int(first), int(last) + 1) if first else (0, size)
            if first and not start < min(stop, size) >= stop - _MAX_EXTRA_ROWS * (axis == 0):
                break
            if stop > size:
                log.warning("Range [%s] goes past the last of %d rows.", text, size)
            slices.append(slice(start, stop))
        else:
            return np.ascontiguousarray(values[tuple(slices)])
    shape = " x ".join(map(str, values.shape))
    raise KaldiError(f"[{text}] is not a range within {shape} values.")


def _encode(values: np.ndarray, compress: bool = False) -> list[bytes]:
    """Return the parts of the binary form, without its marker."""
    if values.ndim == 2 and not values.size:
        values, compress = values.reshape(0, 0), False
    parts: list[bytes] = []
    method = kAutomaticMethod if compress else None
    with np.errstate(all="ignore"):
        matio.write_array(SimpleNamespace(write=parts.append), values, compression_method=method)
    return parts[1:]


def _read_binary(reader: Reader, wanted: str) -> StoredMatrix:
    kind = reader.peek(4).split(b" ")[0].decode("latin-1")
    if kind not in _ITEM_BYTES or ("M" in kind) != (wanted == "matrix"):
        reader.require(4)
        raise reader.error(f"expected a {wanted}, but found {quote(reader.peek(4))}")
    layout = "<8xii" if kind[0] == "C" else "<xixi" if wanted == "matrix" else "<xi"
    skip = len(kind) + 1
    size = skip + struct.calcsize(layout)
    reader.require(size)
    header = reader.peek(size)
    shape = struct.unpack_from(layout, header, skip)
    if min(shape) < 0 or (kind[0] != "C" and set(header[skip::5]) != {4}):
        raise reader.error(f"the size of a {wanted} is damaged")
    if 0 in shape:
        shape = (0,) * len(shape)
    size += _ITEM_BYTES[kind] * shape[0] * (shape[1] if wanted == "matrix" else 1)
    size += 8 * shape[1] if kind == "CM" else 0
    return StoredMatrix(reader.take(size), shape)
