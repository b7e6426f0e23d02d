"""Lattices as text: a line for each arc and final state, then an empty line.

Compact: `source target word [graph,acoustic,id_id_id]`. Plain: `source target id word
[graph,acoustic]`. Final: `state [weight]`. The first line's state is the start.

This works on whole arrays and compiles nothing, so that the tools that copy examples can use it.
"""

import re

import numpy as np

from kaldi_py.backend.arrays import F32, I32, I64, ranges, starts_of
from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.lattice.lattice import EMPTY, END, Lattice

_FIRST_LINE_IS_EMPTY = re.compile(rb"[ \t\r]*\n")
_EMPTY_LINE = re.compile(rb"\n[ \t\r]*\n")
_NEWLINE, _SPACE, _COMMA, _JOINER = b"\n ,_"
_BLANKS = bytes.maketrans(b"\t\r", b"  ")
_NAN = b"BadNumber"
_WORD = 8
_BYTES = 0x0101010101010101


class _Pieces:
    """A text cut at each separator. Piece i has `size[i]` bytes, and `mark[i]` after them."""

    def __init__(self, reader: Reader, text: bytes) -> None:
        self._reader = reader
        self._padded = bytes(_WORD) + text.translate(_BLANKS)
        data = np.frombuffer(self._padded, np.uint8)[_WORD:]
        cuts = (data == _NEWLINE) | (data == _SPACE) | (data == _COMMA) | (data == _JOINER)
        self._stop = np.flatnonzero(cuts)
        self.mark, self.size = data.take(self._stop), self._stop.copy()
        self.size[1:] -= self._stop[:-1] + 1

    def has_spare_blanks(self) -> bool:
        empty = np.flatnonzero(self.size == 0)
        return bool(((self.mark[empty] == _SPACE) | (self.mark[empty - 1] == _SPACE)).any())

    def integers(self, pieces: I64) -> I32:
        """Convert the last eight bytes of each at once; what is more than digits, one by one."""
        size = self.size.take(pieces)
        words = np.ndarray(len(self._padded) - _WORD, "<u8", self._padded, strides=1)
        digits = words[self._stop.take(pieces)] ^ np.uint64(ord("0") * _BYTES)
        unused = (8 * (_WORD - size)).view(np.uint64)
        digits >>= unused
        digits <<= unused
        over_nine = (digits | (digits + np.uint64(6 * _BYTES))) & np.uint64(0xF0 * _BYTES)
        for bits, factor, mask in (8, 10, 0xFF00FF00FF00FF), (16, 100, 0xFFFF0000FFFF):
            digits *= np.uint64((factor << bits) + 1)
            digits >>= np.uint64(bits)
            digits &= np.uint64(mask)
        digits *= np.uint64((10_000 << 32) + 1)
        values = (digits >> np.uint64(32)).astype(np.int32)
        if len(odd := np.flatnonzero((over_nine != 0) | (unused >= 64))):
            values[odd] = self._parse(pieces[odd], np.int32)
        return values

    def reals(self, pieces: I64) -> F32:
        with np.errstate(over="ignore"):
            return self._parse(pieces, np.float32)

    def _parse(self, pieces: I64, dtype: type) -> np.ndarray:
        size = self.size[pieces]
        data = np.frombuffer(self._padded, np.uint8)[_WORD:]
        chosen = data.take(ranges(self._stop[pieces] - size, size + 1))
        chosen[starts_of(size + 1)[1:] - 1] = _SPACE
        return self._reader.parse(chosen.tobytes().replace(_NAN, b"nan").split(b" ")[:-1], dtype)


def read_text(reader: Reader) -> Lattice:
    """Read from the first arc's line to the empty line, or to the end of the input."""
    if not (text := _take_lines(reader)):
        return EMPTY
    if (pieces := _Pieces(reader, text)).has_spare_blanks():
        text = b"".join(b" ".join(line.split()) + b"\n" for line in text.split(b"\n")[:-1])
        pieces = _Pieces(reader, text)
    first, fields, weighted, ids = _layout(reader, text, pieces)

    is_final, plain = fields == 1, np.flatnonzero(fields == 4)
    source = pieces.integers(first)
    target = pieces.integers(first + ~is_final)
    word = pieces.integers(first + fields - 1) * ~is_final
    graph, acoustic = np.zeros((2, len(first)), np.float32)
    costs = (first + fields)[weighted]
    graph[weighted], acoustic[weighted] = pieces.reals(costs), pieces.reals(costs + 1)
    where = first + fields + 2
    where[plain], ids[plain] = first[plain] + 2, 1
    tids = pieces.integers(ranges(where, ids))
    if len(plain):  # There, 0 stands for no transition-id.
        at = starts_of(ids)[plain]
        ids[plain] = tids[at] != 0
        tids = np.delete(tids, at[tids[at] == 0])

    if min(source.min(), target.min()) < 0:
        raise reader.error("a state of the lattice has a negative number")
    num_states = int(max(source.max(), target.max())) + 1
    if num_states > 2 * len(first):  # Keep memory in step with the text, whatever numbers it uses.
        states, dense = np.unique(np.concatenate([source, target]), return_inverse=True)
        num_states, (source, target) = len(states), dense.astype(np.int32).reshape(2, -1)
    if len(set(finals := source[is_final].tolist())) < len(finals):
        raise reader.error("a state of the lattice has two final weights")
    target[is_final] = END
    return Lattice(
        int(source[0]), num_states, source, target, word, graph, acoustic, starts_of(ids), tids
    )


def _take_lines(reader: Reader) -> bytes:
    """Take the lines before the next empty one, and that one. Each returned line has its end."""
    searched = 0
    while not (found := _FIRST_LINE_IS_EMPTY.match(data := reader.buffered())):
        if found := _EMPTY_LINE.search(data, searched):
            return reader.take(found.end())[: found.start() + 1]
        searched = len(bytes(data[searched:]).rstrip()) + searched
        # Doubling keeps the copying linear.
        if not reader.fill(2 * len(data) + 1) and len(reader.buffered()) == len(data):
            text = reader.take(len(data)).rstrip()
            return text + b"\n" * bool(text)
    reader.take(found.end())
    return b""


def _layout(reader: Reader, text: bytes, pieces: _Pieces) -> tuple[I64, I64, I64, I64]:
    """Return each line's first piece, its number of pieces before any weight, the lines that
    have a weight, and each line's number of transition-ids after its weight."""
    mark = pieces.mark
    last, commas = np.flatnonzero(mark == _NEWLINE), np.flatnonzero(mark == _COMMA)
    first = np.concatenate([[0], last[:-1] + 1])
    opening = commas[mark[commas - 1] != _COMMA]
    weighted = np.searchsorted(last, opening)
    fields, ids = last - first + 1, np.zeros_like(last)
    fields[weighted] = opening - first[weighted]
    ids[weighted] = last[weighted] - opening - 1

    # Rebuild the separators that such lines would have, and compare.
    counts = np.ones((len(last), 4), np.intp)
    counts[:, 1] = np.minimum(last - first - fields + 1, 1) + (ids > 0)
    counts[:, 2] = np.maximum(ids - 1, 0)
    counts[:, 0] = last - first - counts[:, 1] - counts[:, 2]
    cycle = np.tile(np.array([_SPACE, _COMMA, _JOINER, _NEWLINE], np.uint8), len(last))
    differs = np.flatnonzero(np.repeat(cycle, counts.ravel()) != mark)
    ids[(ids == 1) & (pieces.size[last] == 0)] = 0
    bad = (fields != 1) & (fields != 3) & ((fields != 4) | (ids > 0))
    bad[np.searchsorted(last, differs)] = True
    if bad.any():
        line = text.split(b"\n")[bad.argmax()].replace(b"\t", b" ").strip()
        raise reader.error(f"expected an arc of a lattice, but found {quote(line)}")
    return first, fields, weighted, ids


def write_text(writer: Writer, lattice: Lattice) -> None:
    """Write the arcs' lines and the empty line."""
    # Text cannot name a start state without a line, and such a lattice has no path anyway.
    if lattice.start in lattice.source:
        order = np.lexsort((lattice.target == END, lattice.source, lattice.source != lattice.start))
        columns = lattice.source, lattice.target, lattice.word
        costs = lattice.graph_cost, lattice.acoustic_cost
        rows = zip(*(column.tolist() for column in columns + costs), _strings(lattice), strict=True)
        lines = [
            b"%d\t%g,%g,%s\n" % (row[0], *row[3:])
            if row[1] == END
            else b"%d\t%d\t%d\t%g,%g,%s\n" % row
            for row in rows
        ]
        text = b"".join([lines[a] for a in order.tolist()]).replace(b"\t0,0,\n", b"\n")
        if not np.isfinite(costs).all():
            text = text.replace(b"inf", b"Infinity").replace(b"nan", _NAN)
        writer.write(text)
    writer.write(b"\n")


def _strings(lattice: Lattice) -> list[bytes]:
    """Return each arc's transition-ids, joined. A number is printed once, and then looked up."""
    tids, lengths = lattice.tids, lattice.lengths
    if len(tids) and tids.min() >= 0 and tids.max() < 64 * len(tids):
        seen = np.zeros(tids.max() + 1, bool)
        seen[tids] = True
        values, index = np.flatnonzero(seen), starts_of(seen).take(tids)
    else:
        values, index = np.unique(tids, return_inverse=True)
    printed = b"%d_," * len(values) % tuple(values.tolist())
    table = np.array((printed + printed.replace(b"_", b" ")).split(b","))
    index[lattice.string_start[1:][lengths > 0] - 1] += len(values)
    joined = iter(table.take(index).tobytes().translate(None, b"\0").split(b" "))
    return [next(joined) if length else b"" for length in lengths.tolist()]
