"""One vector for each utterance, from a network that pools over time, such as an x-vector's."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32, ranges, to_host
from kaldi_py.backend.device import Device
from kaldi_py.backend.pool import batches, map_on_blas_cores
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.computation import Computation
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.inference.forward import Utterance, check_output, check_usable
from kaldi_py.nnet.inference.freeze import freeze
from kaldi_py.nnet.runtime.executor import Execution

_CPU_BATCH_ROWS, _GPU_BATCH_ROWS = 1 << 10, 1 << 15
_MOST_CONTEXT = 1 << 10


@dataclass(frozen=True)
class Piece:
    """A chunk of an utterance. `weight` is its share of the utterance's vector."""

    key: str
    features: F32
    weight: float
    is_last: bool


class Embedder:
    """Takes the output at time 0 for each chunk of an utterance, and averages them by length.

    A chunk of under `least` frames is padded with its ends or, without `pad`, left out.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, graph: Graph, device: Device, chunk: int | None, least: int, pad: bool
    ) -> None:
        self._graph, self._device = freeze(graph, OUTPUT), device
        self._graph.move_to(device)
        self._chunk, self._least, self._pad = chunk, least, pad
        self._compile([_MOST_CONTEXT])
        self._needed = bisect.bisect(range(1, _MOST_CONTEXT), False, key=self._can_compute) + 1

    def cut(self, key: str, features: F32) -> list[Piece]:
        """Raise BadItem if the utterance cannot give a vector."""
        check_usable(Utterance(key, features))
        if (dim := features.shape[1]) != (wanted := self._graph.nodes[INPUT].dim):
            raise KaldiError(
                f"Utterance {key} has {dim}-dimensional features, but the network takes {wanted}."
            )
        size, least = self._chunk or len(features), max(self._least, self._needed)
        chunks = [features[start : start + size] for start in range(0, len(features), size)]
        chunks = [x for x in chunks if self._pad or len(x) >= least]
        if not chunks:
            raise BadItem(f"it has no chunk of at least {least} frames")
        total = sum(map(len, chunks))
        return [Piece(key, _padded(x, least), len(x) / total, x is chunks[-1]) for x in chunks]

    def map(self, pieces: Iterable[Piece]) -> Iterator[tuple[str, F32]]:
        """Take what `cut` made, and yield each key with its vector."""
        run = map if self._device.is_gpu else map_on_blas_cores
        enough = _GPU_BATCH_ROWS if self._device.is_gpu else _CPU_BATCH_ROWS
        groups = batches(pieces, lambda piece: len(piece.features), lambda _, rows: rows >= enough)
        terms = []
        for batch in run(self._compute, groups):
            for piece, vector in batch:
                check_output(piece.key, vector)
                terms.append(np.float32(piece.weight) * vector)
                if piece.is_last:
                    yield piece.key, np.sum(terms, axis=0)
                    terms = []

    @np.errstate(all="ignore")
    def _compute(self, batch: list[Piece]) -> list[tuple[Piece, F32]]:
        features = np.concatenate([piece.features for piece in batch], dtype=np.float32)
        computation = self._compile([len(piece.features) for piece in batch])
        computation, inputs = self._device.upload((computation, {INPUT: features}))
        vectors = to_host(Execution(computation, Run()).forward(inputs)[OUTPUT])
        return list(zip(batch, vectors, strict=True))

    def _compile(self, frames: Sequence[int]) -> Computation:
        lengths, n = np.array(frames), np.arange(len(frames))
        inputs = {INPUT: index(ranges(0 * n, lengths), np.repeat(n, lengths))}
        return compile_request(self._graph, Request(inputs, {OUTPUT: index(0, n)}, lengths))

    def _can_compute(self, frames: int) -> bool:
        try:
            return bool(self._compile([frames]))
        except KaldiError:
            return False


def _padded(x: F32, frames: int) -> F32:
    more = frames - len(x)
    return np.pad(x, ((more // 2, more - more // 2), (0, 0)), "edge") if more > 0 else x
