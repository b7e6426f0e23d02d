"""Computes a long signal segment by segment, with no repeated work and bounded memory."""

import math
from collections import Counter

from kaldi_py.backend.arrays import F32, I64
from kaldi_py.backend.device import CPU, Device
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.computation import Computation
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.indexes import time_of
from kaldi_py.nnet.runtime.executor import Execution


class Horizon:
    """How far from the time of an output the rows of each node may be read.

    The outputs are wanted every `stride` frames. Rows that an earlier segment has made count as
    given, so a recurrence that runs forward in time reaches back only a little.
    """

    def __init__(self, graph: Graph, outputs: list[str], stride: int = 1) -> None:
        structure = graph.structure()
        ends = [structure.columns[name].node for name in outputs]
        self.reach: dict[str, tuple[float, float]] = dict.fromkeys(ends, (0, 0))
        self.warm_up = 0
        """Within this many frames of the first output, a recurrence may still have to start."""
        readers = Counter(ends)
        shifted = set(ends) & {node.name for g in structure.groups if g.delays for node in g.nodes}
        for group in reversed(structure.groups):
            if not (known := [self.reach[n.name] for n in group.nodes if n.name in self.reach]):
                continue
            first, last = min(r[0] for r in known), max(r[1] for r in known)
            # With outputs some frames apart, a chain of a recurrence may rest for a whole period.
            rest = group.round_trip * math.lcm(stride, structure.modulus)
            first, self.warm_up = first - rest, self.warm_up + rest
            if any(link.last > 0 for link in group.delays) or structure.sees_sequences:
                first, last = -math.inf, math.inf
            for node in group.nodes:
                for link in structure.links[node.name]:
                    span = first + link.first, last + link.last
                    span = (-math.inf, math.inf) if link.fixes_t else span
                    old = self.reach.get(link.node, span)
                    self.reach[link.node] = min(old[0], span[0]), max(old[1], span[1])
                    readers[link.node] += 1
                    if not link.is_identity:
                        shifted.add(link.node)
        # A node with one reader, row for row, is always computed along with that reader.
        self.history = {
            name: first
            for name, (first, _) in self.reach.items()
            if name in shifted or readers[name] > 1 or not structure.nodes[name].sources
        }
        """For each node that must be carried, the earliest offset at which it may be read."""


class Segments:
    """Compiles a sequence of requests, each of which may read what the earlier ones made.

    Each request supplies new input rows, as far ahead as the horizon says, and asks for outputs
    that are later than those before. The results are then those of one request for everything.
    """

    def __init__(self, graph: Graph, horizon: Horizon, optimize: bool = True) -> None:
        self._graph, self._horizon, self._optimize = graph, horizon, optimize
        self._carried: dict[str, I64] = {}
        self._start = math.inf

    def compile(self, request: Request, is_last: bool = False) -> Computation:
        times = [time_of(end) for at in request.outputs.values() for end in (at.min(), at.max())]
        self._start, following = min(self._start, *times), max(times) + 1
        if following < self._start + self._horizon.warm_up:
            following = -math.inf
        history = {} if is_last else self._horizon.history
        request = Request(
            request.inputs,
            request.outputs,
            request.lengths,
            carried=self._carried,
            keep_from={name: following + first for name, first in history.items()},
        )
        result = compile_request(self._graph, request, self._optimize)
        self._carried = {name: result.matrices[m].indexes for name, m in result.kept.items()}
        return result


class Stream:
    """Runs a sequence of requests; see `Segments`."""

    def __init__(self, graph: Graph, horizon: Horizon, device: Device = CPU) -> None:
        self._segments, self._device, self._run = Segments(graph, horizon), device, Run()
        self._carried: dict[str, F32] = {}

    def advance(
        self, request: Request, inputs: dict[str, F32], is_last: bool = False
    ) -> dict[str, F32]:
        computation, inputs = self._device.upload(
            (self._segments.compile(request, is_last), inputs)
        )
        execution = Execution(computation, self._run)
        outputs = execution.forward(inputs, self._carried)
        self._carried = execution.kept
        return outputs
