"""The forward pass over whole utterances, for networks of every dialect.

Utterances are batched, so that they share each compilation, each step of a recurrence and each
pass over the weights. A batch runs as a stream of segments whose matrices fit the caches.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import F32, I64, to_host
from kaldi_py.backend.device import CPU, Device, split_to_fit
from kaldi_py.backend.pool import batches, map_on_blas_cores
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.blocks import Blocks
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.descriptors import Node
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.inference.chunks import Chunk, Chunking, cut
from kaldi_py.nnet.inference.freeze import freeze
from kaldi_py.nnet.inference.stream import Horizon, Stream
from kaldi_py.nnet.runtime import native_loop

_SEGMENT_FLOATS = 1 << 21
"""About how many numbers a typical layer makes in one segment on the CPU."""
_GPU_FACTOR = 16
_OUTPUT_FLOATS = 1 << 25
"""The most outputs that a batch of a recurrent network may hold back."""
_LONG_OUTPUT = 1 << 24
"""An output of more numbers than this is best written as it is computed."""
_RECURRENT_SEQUENCES = 128
_SHORTEST_SEGMENT = 48
_CACHED_WEIGHTS = 1 << 16


@dataclass(frozen=True)
class Utterance:
    key: str
    features: F32
    vectors: dict[str, F32] = field(default_factory=dict)
    """For each other input node, such as an i-vector, the one vector that holds throughout. It
    may be a matrix: a chunk, or the whole utterance, then takes the row for its middle."""
    vector_period: int = 1
    """The frames from one row of such a matrix to the next."""


def check_usable(utterance: Utterance) -> None:
    """Raise BadItem if no network could make anything of the utterance."""
    if not len(utterance.features):
        raise BadItem("it has no frames")
    if not np.isfinite(utterance.features).all():
        raise BadItem("its features hold a NaN or an infinity")
    for name, values in utterance.vectors.items():
        if not np.isfinite(values).all():
            raise BadItem(f"its {name} holds a NaN or an infinity")


def check_output(key: str, rows: F32, advice: str = "") -> None:
    if not _is_finite(rows):
        raise KaldiError(
            f"The output for {key} holds a NaN or an infinity. "
            f"{advice or 'The weights or the features are too large; did training diverge?'}"
        )


@np.errstate(all="ignore")
def _is_finite(rows: F32) -> bool:
    # One product reads the rows faster than a test of each element, and cannot overflow.
    return bool(np.isfinite(rows @ np.full(rows.shape[-1], 1e-10, np.float32)).all())


class Forward:
    """Runs a network in test mode, with the weights that it has now.

    With `pad`, the first and last frames are repeated for context; without, the output is
    shorter. `finish` changes blocks of output rows on the device, perhaps in place. An output
    that is then not finite is an error, which ends with `advice` if there is any.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        graph: Graph,
        device: Device = CPU,
        *,
        output: str = OUTPUT,
        pad: bool = True,
        finish: Callable[[F32], F32] | None = None,
        subsampling: int = 1,
        chunking: Chunking | None = None,
        advice: str = "",
    ) -> None:
        for name in (INPUT, output):
            if name not in graph.nodes:
                raise KaldiError(f"The network has no node named {name}.")
        self.context = graph.context(output)
        self._graph = graph = freeze(graph, output)
        graph.move_to(device)
        self._device, self._output, self._pad, self._finish = device, output, pad, finish
        self._stride, self._chunking, self._advice = subsampling, chunking, advice
        self._horizon = Horizon(graph, [output], subsampling)
        reach = self._horizon.reach
        self._vectors = [n for n in reach if n != INPUT and not graph.nodes[n].sources]
        self._ahead = reach.get(INPUT, (0, 0))[1]
        structure = graph.structure()
        self._same_lengths = structure.sees_sequences
        loops = [group.nodes for group in structure.groups if group.delays]
        self._shares_steps = self._same_lengths or any(
            device.is_gpu or _has_costly_steps(nodes) for nodes in loops
        )
        """Whether it pays to run many sequences side by side."""
        widths = [node.dim for node in structure.nodes.values()]
        rows = _SEGMENT_FLOATS * len(widths) // sum(widths)
        self._segment_rows = min(max(rows, 512), 16384) * (_GPU_FACTOR if device.is_gpu else 1)
        self._batch_rows = self._segment_rows // 2
        if self._shares_steps:
            # If it cannot be streamed, a batch holds every layer's output for all its frames.
            held = graph.nodes[output].dim if self._streams else max(widths) * 4
            self._batch_rows = max(self._batch_rows, _OUTPUT_FLOATS // held)

    @property
    def _streams(self) -> bool:
        return self._ahead < math.inf and not self._chunking

    def check(self, utterance: Utterance) -> None:
        """Raise BadItem if the utterance does not fit the network."""
        rows, dim = utterance.features.shape
        if rows <= (0 if self._pad else sum(self.context)):
            raise BadItem(f"it has too few frames ({rows})")
        if dim != (wanted := self._graph.nodes[INPUT].dim):
            raise BadItem(f"it has {dim}-dimensional features, but the network takes {wanted}")
        for name in dict.fromkeys([*self._vectors, *utterance.vectors]):
            found = utterance.vectors[name].shape[-1] if name in utterance.vectors else 0
            if found != (wanted := node.dim if (node := self._graph.nodes.get(name)) else 0):
                raise BadItem(
                    f"it has {found} values for the input {name}, but the network takes {wanted}"
                )

    def frames(self, utterance: Utterance) -> int:
        """Return the number of rows of its output."""
        lost = 0 if self._pad else sum(self.context)
        return -((lost - len(utterance.features)) // self._stride)

    def map(self, utterances: Iterable[Utterance]) -> Iterator[tuple[str, F32]]:
        """Yield each key with its output on the host, in order."""
        groups = batches(utterances, self._checked_rows, self._is_full)
        if self._device.is_gpu:
            results = (split_to_fit(self._compute, batch) for batch in groups)
            return (item for result in results for item in result)
        return (item for result in map_on_blas_cores(self._compute, groups) for item in result)

    def tables(self, utterances: Iterable[Utterance]) -> Iterator[tuple[str, Blocks]]:
        """Like `map`, for a writer of `BLOCKS`. A long output is computed while it is written."""
        longest = _LONG_OUTPUT // self._graph.nodes[self._output].dim
        for is_long, run in itertools.groupby(utterances, lambda u: self.frames(u) > longest):
            if is_long:
                yield from ((u.key, Blocks(self.frames(u), self.blocks(u))) for u in run)
            else:
                yield from ((key, Blocks(len(y), [y])) for key, y in self.map(run))

    def blocks(self, utterance: Utterance) -> Iterator[F32]:
        """Yield the output a few rows at a time. Memory does not grow with the length."""
        self._checked_rows(utterance)
        return (block for _, _, block in self._pieces([utterance]))

    def _checked_rows(self, utterance: Utterance) -> int:
        try:
            self.check(utterance)
        except BadItem as fault:
            raise BadItem(f"Cannot compute utterance {utterance.key}: {fault}.") from None
        return len(utterance.features)

    def _is_full(self, sequences: int, rows: int) -> bool:
        if self._shares_steps and sequences >= _RECURRENT_SEQUENCES and not self._device.is_gpu:
            return rows >= self._segment_rows // 2
        return rows >= self._batch_rows

    def _compute(self, batch: Sequence[Utterance]) -> list[tuple[str, F32]]:
        outputs: dict[int, F32] = {}
        for number, row, block in self._pieces(batch):
            frames = self.frames(batch[number])
            if len(block) == frames:
                outputs[number] = block
                continue
            if not row:
                outputs[number] = np.empty((frames, block.shape[1]), block.dtype)
            outputs[number][row : row + len(block)] = block
        return [(utterance.key, outputs[number]) for number, utterance in enumerate(batch)]

    def _pieces(self, batch: Sequence[Utterance]) -> Iterator[tuple[int, int, F32]]:
        """Yield blocks of output, each with its utterance's number and its first row."""
        group: list[tuple[int, Chunk]] = []
        rows = 0
        for number, utterance in enumerate(batch):
            origin = 0 if self._pad else self.context[0]
            frames = self.frames(utterance)
            for chunk in cut(frames, origin, self.context, self._stride, self._chunking):
                if self._chunking and self._is_full(len(group), rows):
                    yield from self._run(batch, group)
                    group, rows = [], 0
                group.append((number, chunk))
                rows += chunk.end - chunk.begin
        yield from self._run(batch, group)

    def _run(
        self, batch: Sequence[Utterance], group: list[tuple[int, Chunk]]
    ) -> Iterator[tuple[int, int, F32]]:
        stream, stride = Stream(self._graph, self._horizon, self._device), self._stride
        counts = np.array([chunk.count for _, chunk in group])
        lengths = np.array([len(batch[number].features) for number, _ in group])
        ends = np.array([chunk.end for _, chunk in group])
        ends = np.full_like(ends, ends.max()) if self._same_lengths else ends
        supplied = np.array([chunk.begin for _, chunk in group])
        done = 0
        while done < counts.max():
            active = np.flatnonzero(counts > done)
            stop = self._segment_end(counts[active], done)
            is_last = stop == counts.max()
            limit = (
                ends if is_last else np.minimum(ends, int((stop - 1) * stride + self._ahead) + 1)
            )
            times = [np.arange(supplied[n], limit[n]) for n in active]
            features = [
                batch[group[n][0]].features.take(t + group[n][1].origin, axis=0, mode="clip")
                for n, t in zip(active, times, strict=True)
            ]
            rows = {INPUT: _indexes(times, active)}
            inputs = {INPUT: np.concatenate(features, dtype=np.float32)}
            for name in () if done else self._vectors:
                rows[name] = index(0, active)
                vectors = [_vector(batch[number], name, chunk, stride) for number, chunk in group]
                inputs[name] = np.array(vectors, np.float32)
            wanted = [np.arange(done, min(stop, counts[n])) * stride for n in active]
            request = Request(rows, {self._output: _indexes(wanted, active)}, lengths)
            with np.errstate(all="ignore"):
                y = stream.advance(request, inputs, is_last)[self._output]
                y = to_host(self._finish(y) if self._finish else y)
            is_finite = _is_finite(y)
            for n, t in zip(active, wanted, strict=True):
                (number, chunk), block, y = group[n], y[: len(t)], y[len(t) :]
                if not is_finite:
                    check_output(batch[number].key, block, self._advice)
                yield number, chunk.row + done, block
            done, supplied = stop, np.maximum(supplied, limit)

    def _segment_end(self, counts: I64, done: int) -> int:
        """Return the output row at which the next segment of these sequences stops."""
        rows = self._segment_rows // self._stride
        if not self._streams or (counts - done).sum() <= 1.5 * rows:
            return counts.max()
        return min(counts.max(), done + max(rows // len(counts), _SHORTEST_SEGMENT))


def _has_costly_steps(nodes: Sequence[Node]) -> bool:
    """Whether a step of a recurrence costs much, even with few rows."""
    parameters = [p for node in nodes if node.component for p in node.component.parameters()]
    weights = sum(parameter.stored.size for parameter in parameters)
    return weights > _CACHED_WEIGHTS or not native_loop.can_run(nodes)


def _indexes(times: list[I64], sequences: I64) -> I64:
    return index(np.concatenate(times), np.repeat(sequences, [len(t) for t in times]))


def _vector(utterance: Utterance, name: str, chunk: Chunk, stride: int) -> F32:
    rows = np.atleast_2d(utterance.vectors[name])
    middle = chunk.origin + (chunk.count - 1) * stride // 2
    return rows[min(middle // utterance.vector_period, len(rows) - 1)]
