"""Fits nnet3 examples to a network, and scores the network's outputs against them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import F32, F64, I32, I64, Array, array_module, to_host
from kaldi_py.backend.device import Device
from kaldi_py.backend.threads import read_ahead
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.computation import Computation
from kaldi_py.nnet.compiler.emit import CachingCompiler
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.indexes import MAX_EXTRA, MAX_SEQUENCES, index
from kaldi_py.train.nnet3.examples import Nnet3Example, NodeRows, SparseRows, dense
from kaldi_py.train.nnet3.rewrite import avoid_copies
from kaldi_py.train.tally import Tally

MAX_TIME = 1 << 30
EARLIEST, LATEST = -(2**31), 2**31 - 1
# With fewer operations than this in an average node, threads mostly wait for the interpreter.
_LEAST_WORK = 1 << 26


@dataclass
class Score:
    objective: float = 0.0
    weight: float = 0.0

    def add(self, objective: float, weight: float) -> None:
        self.objective += objective
        self.weight += weight

    @property
    def per_frame(self) -> float:
        return self.objective / self.weight if self.weight else math.nan


@dataclass(frozen=True)
class Targets:
    """What an output node is trained towards."""

    matrix: "F32 | SparseRows"
    is_quadratic: bool
    weight: float
    """The number of frames that the objective is averaged over."""
    is_one_hot: bool
    """Whether the matrix is sparse, with one entry in each row."""

    def objective(self, output: F32) -> Array:
        """Return the sum over frames, on the output's device. More is better."""
        targets = self.matrix
        if self.is_quadratic:
            terms = -0.5 * (dense(targets) - output) ** 2
        elif isinstance(targets, SparseRows):
            terms = output[targets.row, targets.column] * targets.values
        else:
            terms = output * targets
        return terms.sum(dtype=np.float64)

    def derivative(self, output: F32) -> F32:
        if self.is_quadratic:
            return dense(self.matrix) - output
        return dense(self.matrix) if isinstance(self.matrix, SparseRows) else self.matrix.copy()

    def weights_by_class(self, output: F32) -> F64:
        """Return two rows: each class's frames where it is the best output, and all its frames."""
        xp, (best, weights) = array_module(output), self._best_classes()
        sums = [weights * (output.argmax(axis=1) == best), weights]
        return np.stack([to_host(xp.bincount(best, w, output.shape[1])) for w in sums])

    def _best_classes(self) -> tuple[I32, F32]:
        """Return each row's heaviest column, and the row's sum."""
        targets = self.matrix
        if isinstance(targets, SparseRows) and self.is_one_hot:
            return targets.column, targets.values
        targets = dense(targets)
        return targets.argmax(axis=1), targets.sum(axis=1)


@dataclass(frozen=True)
class Share:
    """Some of a minibatch's sequences, for one thread."""

    computation: Computation
    inputs: dict[str, F32]
    targets: dict[str, Targets]


@dataclass(frozen=True)
class Minibatch:
    key: str
    shares: list[Share]
    num_sequences: int
    num_frames: int
    is_large: bool
    """Whether it is enough work for several threads."""


@dataclass(frozen=True)
class DerivTimes:
    """The frames through which derivatives flow; the last may follow the last output frame."""

    first: int = EARLIEST
    last: int = LATEST
    after_output: int = LATEST

    def span(self, last_output: int) -> tuple[int, int] | None:
        last = self.last if self.after_output == LATEST else last_output + self.after_output
        return None if (self.first, last) == (EARLIEST, LATEST) else (self.first, last)


class MinibatchMaker:
    """Without `deriv_times`, the computations have no backward pass.

    A large minibatch is cut into as many as `threads` shares.
    """

    def __init__(
        self,
        graph: Graph,
        objectives: dict[str, str],
        device: Device,
        deriv_times: DerivTimes | None = None,
        threads: int = 1,
    ) -> None:
        self._graph, self._objectives, self._device = graph, objectives, device
        self._deriv_times = deriv_times
        rewrite = avoid_copies if deriv_times and not device.is_gpu else None
        self._compile = CachingCompiler(graph, device, rewrite)
        # A step of a recurrence has too few rows to cut.
        self._threads = 1 if any(group.delays for group in graph.structure().groups) else threads
        components = [node.component for node in graph.nodes.values() if node.component]
        self._work_per_row = sum(c.operations_per_row() for c in components) / len(graph.nodes)

    def stream(
        self, examples: Iterable[tuple[str, Nnet3Example]], tally: Tally
    ) -> Iterator[Minibatch]:
        """Yield the usable examples, which a thread reads ahead. The tally gets the others."""
        for key, example in read_ahead(examples, depth=2):
            try:
                minibatch = self._make(key, example)
            except BadItem as fault:
                tally.skip(key, fault)
            else:
                tally.use()
                yield minibatch

    def _make(self, key: str, example: Nnet3Example) -> Minibatch:
        for name, rows in example.items():
            self._check(name, rows)
        outputs = [rows for name, rows in example.items() if name in self._objectives]
        if len(outputs) in (0, len(example)):
            raise BadItem(f"it has no {'input' if outputs else 'output'}")
        sequences = 1 + max(int(rows.indexes[:, 0].max()) for rows in outputs)
        work = self._work_per_row * max(len(rows.indexes) for rows in example.values())
        worth = int(work // _LEAST_WORK)
        shares = [self._share(part) for part in _cut(example, sequences, min(worth, self._threads))]
        frames = max(len(rows.indexes) for rows in outputs)
        return Minibatch(key, shares, sequences, frames, is_large=worth > 1)

    def _share(self, example: Nnet3Example) -> Share:
        outputs = {name: rows for name, rows in example.items() if name in self._objectives}
        inputs = {name: rows for name, rows in example.items() if name not in outputs}
        computation = self._computation(inputs, outputs)
        on_device = self._device.upload({name: rows.matrix for name, rows in example.items()})
        return Share(
            computation,
            {name: dense(on_device[name]) for name in inputs},
            {name: self._targets(name, rows, on_device[name]) for name, rows in outputs.items()},
        )

    def _check(self, name: str, rows: NodeRows) -> None:
        node = self._graph.nodes.get(name)
        if not node or (node.sources and name not in self._objectives):
            raise BadItem(f"the network has no input or output named {name}")
        if not len(rows.indexes):
            raise BadItem(f"its {name} has no rows")
        if (dim := rows.matrix.shape[1]) != node.dim:
            raise BadItem(f"its {name} has dimension {dim}, but the network's has {node.dim}")
        if not np.isfinite(_values(rows.matrix)).all():
            raise BadItem(f"its {name} holds a NaN or an infinity")

    def _computation(
        self, inputs: dict[str, NodeRows], outputs: dict[str, NodeRows]
    ) -> Computation:
        times = None
        if limits := self._deriv_times:
            end = max(int(rows.indexes[:, 1].max()) for rows in outputs.values())
            times = limits.span(end)
        request = Request(
            {name: _packed(rows.indexes) for name, rows in inputs.items()},
            {name: _packed(rows.indexes) for name, rows in outputs.items()},
            parameter_derivs=bool(limits),
            deriv_times=times,
        )
        try:
            return self._compile(request)
        except KaldiError as error:
            raise BadItem(str(error).rstrip(".")) from None

    def _targets(self, name: str, rows: NodeRows, on_device: "F32 | SparseRows") -> Targets:
        is_quadratic = self._objectives[name] == "quadratic"
        weight = len(rows.indexes) if is_quadratic else _values(rows.matrix).sum(dtype=np.float64)
        matrix, count = rows.matrix, len(rows.indexes)
        is_one_hot = isinstance(matrix, SparseRows) and np.array_equal(matrix.row, np.arange(count))
        return Targets(on_device, is_quadratic, float(weight), is_one_hot)


def _cut(example: Nnet3Example, sequences: int, count: int) -> list[Nnet3Example]:
    """Cut it by sequence, if all are alike: the shares then run the same commands."""
    count = min(count, sequences)
    if count < 2 or not all(_is_regular(rows.indexes, sequences) for rows in example.values()):
        return [example]
    return [
        {
            name: rows.between(*(len(rows.indexes) // sequences * n for n in ends))
            for name, rows in example.items()
        }
        for ends in itertools.pairwise(sequences * k // count for k in range(count + 1))
    ]


def _is_regular(indexes: I32, sequences: int) -> bool:
    if len(indexes) % sequences:
        return False
    steps = np.diff(indexes.reshape(sequences, -1, 3), axis=0)
    return bool((steps == (1, 0, 0)).all() and not indexes[: len(indexes) // sequences, 0].any())


def _values(matrix: "F32 | SparseRows") -> F32:
    return matrix.values if isinstance(matrix, SparseRows) else matrix


def _packed(indexes: I32) -> I64:
    n, t, x = indexes.T.astype(np.int64)
    if (
        n.min() < 0
        or n.max() >= MAX_SEQUENCES
        or abs(t).max() > MAX_TIME
        or abs(x).max() > MAX_EXTRA
    ):
        raise BadItem(
            f"an index is outside 0 <= n < {MAX_SEQUENCES}, |t| <= {MAX_TIME}, |x| <= {MAX_EXTRA}"
        )
    return index(t, n, x)
