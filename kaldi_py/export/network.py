"""Turns a feed-forward graph into ONNX operators, for an utterance of any length T.

Each node becomes one matrix that covers a span of frames around the utterance, as wide as the
node's readers need. A time offset is then a slice of rows.
"""

import math
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.export import layers
from kaldi_py.export.builder import END, Builder
from kaldi_py.export.layers import NotExportable
from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.descriptors import Descriptor, Edge, Node, Source
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph


class Span(NamedTuple):
    """The frames from `first` up to T + `last`, the latter left out."""

    first: int
    last: int

    def shifted(self, frames: int) -> "Span":
        return Span(self.first + frames, self.last + frames)

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.first, other.first), max(self.last, other.last))


_UTTERANCE = Span(0, 0)
_Bounds = tuple[float, float]
_ALWAYS: _Bounds = -math.inf, math.inf


class Translation:
    def __init__(self, op: Builder, graph: Graph, name: str) -> None:
        self._op, self._graph, self._name = op, graph, name
        self._spans: dict[str, Span] = {OUTPUT: _UTTERANCE}
        self._values: dict[str, str] = {}
        self._defined: dict[str, _Bounds] = {}
        """The span in which each node can be computed from the padded features."""
        self._from_features = {INPUT}

    def run(self, features: str) -> str:
        """Add the graph's operators and any inputs besides the features; return its output."""
        nodes = self._needed_nodes()
        if INPUT not in {node.name for node in nodes}:
            raise KaldiError(f"The output of {self._name} does not depend on its {INPUT}.")
        for node in nodes:
            if any(self._follows_features(source) for source in node.sources):
                self._from_features.add(node.name)
        for node in reversed(nodes):
            for source in node.sources:
                self._plan(source, self._spans[node.name])
        self._frames = self._op("Shape", features, end=1)
        for node in nodes:
            self._op.scope = node.name
            try:
                self._values[node.name] = self._node(node, features)
            except NotExportable as cause:
                raise self._refusal(node, str(cause)) from None
        return self._values[OUTPUT]

    def _needed_nodes(self) -> list[Node]:
        """Return the nodes that the output depends on, each after its sources."""
        sources: dict[str, list[str]] = {}
        pending = [OUTPUT]
        while pending:
            if (name := pending.pop()) not in sources:
                sources[name] = _nodes_read(*self._graph.nodes[name].sources)
                pending += sources[name]
        try:
            return [self._graph.nodes[name] for name in TopologicalSorter(sources).static_order()]
        except CycleError as error:
            cycle = [self._graph.nodes[name] for name in error.args[1]]
            node = next((node for node in cycle if node.component), cycle[0])
            raise self._refusal(node, "it is part of a recurrence") from None

    def _refusal(self, node: Node, cause: str) -> KaldiError:
        kind = f" ({type(node.component).__name__})" if node.component else ""
        return KaldiError(f"Cannot export {node.name}{kind} of {self._name}, because {cause}.")

    def _follows_features(self, descriptor: Descriptor) -> bool:
        return not self._from_features.isdisjoint(_nodes_read(descriptor))

    def _plan(self, descriptor: Descriptor, span: Span) -> None:
        """Widen the spans of the nodes that the descriptor reads."""
        if isinstance(descriptor, Source):
            first, last = min(descriptor.offsets), max(descriptor.offsets)
            read = Span(span.first + first, span.last + last)
            read = _UTTERANCE if descriptor.edge is Edge.CLAMP else read
            self._spans[descriptor.node] = read.joined(self._spans.get(descriptor.node, read))
        for part in _parts(descriptor):
            self._plan(part, self._inner_span(descriptor, span))

    def _inner_span(self, descriptor: Descriptor, span: Span) -> Span:
        match descriptor:
            case d.Offset(t=t):
                return span.shifted(t)
            case d.Round(modulus=modulus):
                return Span(span.first - modulus + 1, span.last)
            case d.ReplaceIndex(variable="t", value=t) if self._follows_features(descriptor):
                return Span(t, t)
        return span

    def _node(self, node: Node, features: str) -> str:
        op, span = self._op, self._spans[node.name]
        if node.name == INPUT:
            left, right = self._graph.context()
            self._defined[INPUT] = -left, right
            return self._padded(features, span)
        if not node.sources:
            self._defined[node.name] = _ALWAYS
            vectors = op.input(node.name, f"{node.name}_frames", node.dim)
            return self._padded(self._repeated(vectors, _UTTERANCE), span)
        whole = d.Append(node.sources)
        x = self._value(whole, span)
        self._defined[node.name] = self._bounds(whole)
        return layers.apply(op, node.component, x) if node.component else x

    def _value(self, descriptor: Descriptor, span: Span) -> str:
        op, inner = self._op, self._inner_span(descriptor, span)
        parts = [self._value(part, inner) for part in _parts(descriptor)]
        match descriptor:
            case Source():
                return self._source(descriptor, span)
            case d.Constant(value, width):
                return self._repeated(op("Identity", np.full((1, width), float(value))), span)
            case d.Append():
                return self._side_by_side(parts)
            case d.Sum():
                return op("Sum", *parts)
            case d.Scaled(scale=scale):
                return op("Mul", parts[0], float(scale))
            case d.Offset(x=0):
                return parts[0]
            case d.ReplaceIndex(variable="t") if self._follows_features(descriptor):
                return self._repeated(op("Slice", parts[0], [0], [1]), span)
            case d.ReplaceIndex(variable="t") | d.ReplaceIndex(value=0):
                return parts[0]
            case d.Round(modulus=modulus):
                t = self._times(span)
                rows = op("Sub", op("Sub", t, op("Mod", t, modulus)), inner.first)
                return op("GatherND", parts[0], rows)
            case d.Switch():
                turn, y = op("Mod", self._times(span), len(parts)), parts[0]
                for k in range(1, len(parts)):
                    y = op("Where", op("Equal", turn, k), parts[k], y)
                return y
            case d.IfDefined(part):
                return self._where_defined(part, span, parts[0], 0.0)
            case d.Failover(choices):
                y = parts[-1]
                for choice, rows in zip(choices[-2::-1], parts[-2::-1], strict=True):
                    y = self._where_defined(choice, span, rows, y)
                return y
            case d.WindowSum():
                raise NotExportable("it pools statistics over time")
        raise NotExportable("it reads rows whose x index is not 0")

    def _source(self, source: Source, span: Span) -> str:
        x, has = self._values[source.node], self._spans[source.node]
        if source.dim != self._graph.nodes[source.node].dim:
            x = self._op.columns(x, source.start, source.start + source.dim)
        if source.edge is Edge.CLAMP:
            wanted = Span(span.first + min(source.offsets), span.last + max(source.offsets))
            x, has = self._padded(self._rows(x, has, _UTTERANCE), wanted), wanted
        return self._side_by_side([self._rows(x, has, span.shifted(t)) for t in source.offsets])

    def _bounds(self, descriptor: Descriptor) -> _Bounds:
        """Return the span in which the descriptor can be computed."""
        inner = [self._bounds(part) for part in _parts(descriptor)]
        match descriptor:
            case Source(node, offsets=offsets, edge=Edge.REQUIRE):
                first, last = self._defined[node]
                return first - min(offsets), last - max(offsets)
            case d.Offset(t=t):
                return inner[0][0] - t, inner[0][1] - t
            case d.Failover():
                return min(first for first, _ in inner), max(last for _, last in inner)
            case d.Append() | d.Sum() | d.Switch() | d.Scaled() | d.Round():
                return max(first for first, _ in inner), min(last for _, last in inner)
        return _ALWAYS

    def _where_defined(self, part: Descriptor, span: Span, x: str, other: str | float) -> str:
        op, (first, last) = self._op, self._bounds(part)
        if first <= span.first and span.last <= last:
            return x
        t, end = self._times(span), op("Add", self._frames, int(last))
        defined = op("And", op("GreaterOrEqual", t, int(first)), op("Less", t, end))
        return op("Where", defined, x, other)

    def _side_by_side(self, parts: list[str]) -> str:
        return self._op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]

    def _rows(self, x: str, has: Span, wanted: Span) -> str:
        if has == wanted:
            return x
        return self._op("Slice", x, [wanted.first - has.first], [wanted.last - has.last or END])

    def _padded(self, x: str, span: Span) -> str:
        """Return a span of an utterance's matrix, with its first and last rows repeated."""
        whole = span.joined(_UTTERANCE)
        if whole != _UTTERANCE:
            x = self._op("Pad", x, [-whole.first, 0, whole.last, 0], mode="edge")
        return self._rows(x, whole, span)

    def _repeated(self, row: str, span: Span) -> str:
        count = self._op("Add", self._frames, span.last - span.first)
        return self._op("Expand", row, self._op("Concat", count, [1], axis=0))

    def _times(self, span: Span) -> str:
        """Return a column of the span's frame numbers."""
        end = self._op("Squeeze", self._op("Add", self._frames, span.last))
        return self._op("Unsqueeze", self._op("Range", span.first, end, 1), [1])


def _parts(descriptor: Descriptor) -> tuple[Descriptor, ...]:
    if isinstance(descriptor, d.Unary):
        return (descriptor.part,)
    return descriptor.parts if isinstance(descriptor, d.Several) else ()


def _nodes_read(*descriptors: Descriptor) -> list[str]:
    return [part.node for part in d.walk(*descriptors) if isinstance(part, Source)]
