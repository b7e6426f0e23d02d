"""nnet3's examples: matrices for named inputs and outputs, with an index for each row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32, I32, I64, U8, array_module, ranges
from kaldi_py.backend.kernel import compiled
from kaldi_py.io.codecs import Codec
from kaldi_py.io.matrices import read_matrix
from kaldi_py.io.tokens import Reader, quote

_DAMAGED, _NEEDS_MORE = -1, -2
_FULL_INDEX, _FULL_INDEX_BYTES, _MAX_STEP = 127, 16, 124
_ROW_HEAD = np.dtype([("token", "S4"), ("dim", "<i4"), ("size", "i1"), ("count", "<i4")])
_ENTRY = np.dtype([("size", "i1"), ("column", "<i4"), ("value_size", "i1"), ("value", "<f4")])
_ROW_HEAD_BYTES, _ENTRY_BYTES = _ROW_HEAD.itemsize, _ENTRY.itemsize


@dataclass(frozen=True)
class SparseRows:
    """The non-zero entries of a matrix, sorted by row and then by column."""

    shape: tuple[int, int]
    row: I32
    column: I32
    values: F32


def dense(matrix: "F32 | SparseRows") -> F32:
    if not isinstance(matrix, SparseRows):
        return matrix
    result = array_module(matrix.values).zeros(matrix.shape, np.float32)
    result[matrix.row, matrix.column] = matrix.values
    return result


@dataclass(frozen=True)
class NodeRows:
    indexes: I32
    """(n, t, x) of each row."""
    matrix: "F32 | SparseRows"

    def between(self, first: int, end: int) -> "NodeRows":
        matrix = self.matrix
        if not isinstance(matrix, SparseRows):
            return NodeRows(self.indexes[first:end], matrix[first:end])
        kept, shape = slice(*matrix.row.searchsorted([first, end])), (end - first, matrix.shape[1])
        part = SparseRows(shape, matrix.row[kept] - first, matrix.column[kept], matrix.values[kept])
        return NodeRows(self.indexes[first:end], part)


Nnet3Example = dict[str, NodeRows]
"""By node name. After nnet3-merge-egs, one example is a minibatch."""


def _read(reader: Reader) -> Nnet3Example:
    reader.expect("<Nnet3Eg>")
    reader.expect("<NumIo>")
    example: Nnet3Example = {}
    for _ in range(reader.integer()):
        reader.expect("<NnetIo>")
        name = reader.token()
        indexes, matrix = _read_indexes(reader), _read_any_matrix(reader)
        reader.expect("</NnetIo>")
        if name in example:
            raise reader.error(f"{quote(name)} is given twice")
        if len(indexes) != matrix.shape[0]:
            raise reader.error(f"{name} has {len(indexes)} indexes but {matrix.shape[0]} rows")
        example[name] = NodeRows(indexes, matrix)
    reader.expect("</Nnet3Eg>")
    return example


def _read_indexes(reader: Reader) -> I32:
    reader.expect("<I1V>")
    count = reader.integer()
    reader.require(count)
    if not reader.binary:
        words = reader.words(4 * count)
        if others := set(words[::4]) - {b"<I1>"}:
            raise reader.error(f"expected <I1>, but found {quote(min(others))}")
        del words[::4]
        return reader.parse(words, np.int32).reshape(count, 3)
    indexes = np.empty((count, 3), np.int32)
    _take_records(reader, _decode_indexes, count, indexes, "an index")
    return indexes


def _read_any_matrix(reader: Reader) -> "F32 | SparseRows":
    if reader.binary and reader.skip(b"SM "):
        return _read_binary_sparse(reader)
    if not reader.binary and reader.peek_token().startswith("rows="):
        return _read_text_sparse(reader)
    return read_matrix(reader).astype(np.float32, copy=False)


def _read_binary_sparse(reader: Reader) -> SparseRows:
    rows = reader.integer()
    reader.require(rows * _ROW_HEAD_BYTES)
    starts = np.empty(rows, np.int64)
    data = _take_records(reader, _find_rows, rows, starts, "a sparse row")
    in_head = np.zeros(len(data), bool)
    in_head[ranges(starts, np.full(rows, _ROW_HEAD_BYTES))] = True
    heads, entries = data[in_head].view(_ROW_HEAD), data[~in_head].view(_ENTRY)
    sizes = np.concatenate([heads["size"], entries["size"], entries["value_size"]])
    if (heads["token"] != b"SV \4").any() or (sizes != 4).any():
        raise reader.error("a sparse row is damaged")
    return _sparse(reader, heads["dim"], heads["count"], entries["column"], entries["value"])


def _read_text_sparse(reader: Reader) -> SparseRows:
    def setting(name: str) -> int:
        if not (word := reader.token()).startswith(f"{name}="):
            raise reader.error(f"expected {name}=<number>, but found {quote(word)}")
        return reader.parse([word[len(name) + 1 :]], np.int32)[0]

    dims, counts, words = [], [], []
    for _ in range(setting("rows")):
        dims.append(setting("dim"))
        pairs = reader.bracketed().split()
        if len(pairs) % 2:
            raise reader.error("a sparse row has a column without a value")
        counts.append(len(pairs) // 2)
        words += pairs
    columns, values = reader.parse(words[::2], np.int32), reader.parse(words[1::2], np.float32)
    return _sparse(reader, np.array(dims, int), np.array(counts, int), columns, values)


def _sparse(reader: Reader, dims: I32, counts: I32, column: I32, values: F32) -> SparseRows:
    dim = int(dims.max(initial=0))
    if (dims != dim).any():
        raise reader.error(f"the rows of a sparse matrix have {dims.min()} and {dim} columns")
    row = np.repeat(np.arange(len(dims), dtype=np.int32), counts)
    if len(outside := column[(column < 0) | (column >= dim)]):
        raise reader.error(f"label {outside[0]} is outside the {dim} columns of its matrix")
    if (np.diff(row * np.int64(dim) + column) <= 0).any():
        raise reader.error("the columns of a sparse row are not in rising order")
    return SparseRows((len(dims), dim), row, column.copy(), values.copy())


def _take_records(
    reader: Reader, scan: Callable[..., int], count: int, out: np.ndarray, what: str
) -> U8:
    """Take `count` records of varying size, which `scan` measures; return their bytes."""
    more = True
    while True:
        data = np.frombuffer(reader.buffered(), np.uint8)
        if (size := scan(data, len(data), count, out)) >= 0:
            return np.frombuffer(reader.take(size), np.uint8)
        if size == _DAMAGED:
            raise reader.error(f"{what} is damaged")
        if not more:
            raise reader.cut_short()
        more = reader.fill(2 * len(data) + 1)


def _int_at(data: U8, at: int) -> int:
    """Return the little-endian 32-bit integer that starts there."""
    return int(np.int32(data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24))


@compiled
def _decode_indexes(data: U8, size: int, count: int, out: I32) -> int:
    """A record is one byte, the step in t from the index before, or a marker and all of n, t, x."""
    at = n = t = x = 0
    for i in range(count):
        if at >= size or (data[at] == _FULL_INDEX and at + _FULL_INDEX_BYTES > size):
            return _NEEDS_MORE
        step = int(np.int8(data[at]))
        if -_MAX_STEP <= step <= _MAX_STEP:
            t, at = t + step, at + 1
        elif step == _FULL_INDEX and data[at + 1] == data[at + 6] == data[at + 11] == 4:
            n, t, x = _int_at(data, at + 2), _int_at(data, at + 7), _int_at(data, at + 12)
            at += _FULL_INDEX_BYTES
        else:
            return _DAMAGED
        out[3 * i], out[3 * i + 1], out[3 * i + 2] = n, t, x
    return at


@compiled
def _find_rows(data: U8, size: int, count: int, starts: I64) -> int:
    at = 0
    for i in range(count):
        if at + _ROW_HEAD_BYTES > size:
            return _NEEDS_MORE
        entries = _int_at(data, at + _ROW_HEAD_BYTES - 4)
        if not 0 <= entries <= _int_at(data, at + 4):
            return _DAMAGED
        starts[i] = at
        at += _ROW_HEAD_BYTES + _ENTRY_BYTES * entries
    return at if at <= size else _NEEDS_MORE


NNET3_EXAMPLE = Codec(_read)
