"""Posteriors: for each frame, a list of ids with weights.

The binary form is all items of five bytes, a size and a value: the number of frames, then for each
frame its count and that many pairs of id and weight.
"""

import re
import struct
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32, I32, starts_of
from kaldi_py.io.codecs import Codec
from kaldi_py.io.decimals import format_rows
from kaldi_py.io.tokens import Reader, Writer, quote

_ITEM = np.dtype([("size", "i1"), ("value", "<i4")])
_FRAME = re.compile(rb"\s*\[([^][]*)\]")


@dataclass(frozen=True)
class Posterior:
    """Frame t has the entries from frame_start[t] up to frame_start[t + 1]. It may have none."""

    frame_start: I32
    ids: I32
    weights: F32

    def __len__(self) -> int:
        return len(self.frame_start) - 1

    @staticmethod
    def of_alignment(ids: I32) -> "Posterior":
        """Give each frame its one id, with weight 1."""
        return Posterior(
            np.arange(len(ids) + 1, dtype=np.int32), ids, np.ones(len(ids), np.float32)
        )

    @property
    def frames(self) -> I32:
        """The frame of each entry."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.frame_start))

    def dense(self, num_ids: int) -> F32:
        """Return the weights as a matrix, frames by ids."""
        matrix = np.zeros((len(self), num_ids), np.float32)
        np.add.at(matrix, (self.frames, self.ids), self.weights)
        return matrix


def read_posterior(reader: Reader) -> Posterior:
    return _read_binary(reader) if reader.binary else _read_text(reader)


def write_posterior(writer: Writer, posterior: Posterior) -> None:
    starts = posterior.frame_start
    if writer.binary:
        values = np.empty(len(posterior) + 2 * len(posterior.ids), np.int32)
        values[np.arange(len(posterior)) + 2 * starts[:-1]] = np.diff(starts)
        at = _id_places(posterior.frames)
        values[at] = posterior.ids
        values[at + 1] = np.asarray(posterior.weights, np.float32).view(np.int32)
        writer.integer(len(posterior))
        writer.ints(values)
    else:
        items: list[int | bytes] = [0] * (2 * len(posterior.ids))
        items[::2] = posterior.ids.tolist()
        items[1::2] = format_rows(np.asarray(posterior.weights, np.float32)[:, None]).split()
        frames = [b"%d %b " * count for count in np.diff(starts).tolist()]
        writer.write(b"[ %b] " * len(frames) % tuple(frames) % tuple(items) + b"\n")


def _id_places(frames: I32) -> np.ndarray:
    """Return where each entry's id stands among the items that follow the number of frames."""
    return np.arange(1, 2 * len(frames) + 1, 2) + frames


def _read_binary(reader: Reader) -> Posterior:
    counts = _read_counts(reader, reader.integer())
    values = reader.ints(len(counts) + 2 * int(counts.sum()))
    at = _id_places(np.repeat(np.arange(len(counts)), counts))
    return Posterior(starts_of(counts), values[at], values[at + 1].view(np.float32))


def _read_counts(reader: Reader, num_frames: int) -> np.ndarray:
    """Look ahead for the number of entries in each frame."""
    item = _ITEM.itemsize
    reader.require(item * num_frames)
    # Most posteriors come from alignments, and have one entry in each frame.
    if reader.fill(3 * item * num_frames):
        counts = np.frombuffer(reader.buffered(), _ITEM, 3 * num_frames)["value"][::3]
        if (counts == 1).all():
            return counts
    found, at, data = [], 0, reader.buffered()
    for _ in range(num_frames):
        if at + item > len(data):
            reader.require(at + item)
            reader.fill(2 * at)
            data = reader.buffered()
        size, count = struct.unpack_from("<bi", data, at)
        if size != 4 or count < 0:
            raise reader.error("expected a posterior, so it is damaged or of another kind")
        found.append(count)
        at += item * (1 + 2 * count)
    return np.array(found, np.int64)


def _read_text(reader: Reader) -> Posterior:
    line = reader.line().strip()
    words: list[bytes] = []
    counts, at = [], 0
    while at < len(line):
        match = _FRAME.match(line, at)
        if not match or len(frame := match[1].split()) % 2:
            found = quote(line[at:].lstrip())
            raise reader.error(f"expected [ id weight ... ] of a posterior, but found {found}")
        words += frame
        counts.append(len(frame) // 2)
        at = match.end()
    ids, weights = reader.parse(words[::2], np.int32), reader.parse(words[1::2], np.float32)
    return Posterior(starts_of(np.array(counts, np.int32)), ids, weights)


POSTERIOR = Codec(read_posterior, write_posterior)
