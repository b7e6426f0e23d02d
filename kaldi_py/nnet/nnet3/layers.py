"""How a lowered component joins the graph. One that reads other frames becomes descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass

from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.descriptors import (
    Constant,
    Descriptor,
    IfDefined,
    Offset,
    Round,
    Source,
    WindowSum,
)
from kaldi_py.nnet.graph import Graph


@dataclass(frozen=True)
class Layer:
    """It may serve several nodes. With no component, the input is passed on."""

    input_dim: int
    output_dim: int
    component: Component | None

    @classmethod
    def of(cls, component: Component) -> "Layer":
        return cls(component.input_dim, component.output_dim, component)

    def add_node(self, graph: Graph, name: str, parts: Sequence[Descriptor]) -> None:
        graph.add(name, self.component, *parts)


@dataclass(frozen=True)
class Spliced(Layer):
    """The component sees several frames side by side. Optional ones that are missing are zero."""

    offsets: tuple[int, ...]
    optional: frozenset[int] = frozenset()

    def add_node(self, graph: Graph, name: str, parts: Sequence[Descriptor]) -> None:
        source = _one_source(graph, name, parts)
        frames = [Offset(source, t) if t else source for t in self.offsets]
        pairs = zip(self.offsets, frames, strict=True)
        graph.add(
            name, self.component, *(IfDefined(f) if t in self.optional else f for t, f in pairs)
        )


class MaskSource(Layer):
    """The component is fed ones; the node's input, by convention the node itself, is unused."""

    def add_node(self, graph: Graph, name: str, parts: Sequence[Descriptor]) -> None:
        graph.add(name, self.component, Constant(1.0, self.input_dim))


@dataclass(frozen=True)
class Extraction(Layer):
    """The component's outputs, every `step` frames, are summed over each `period` frames."""

    step: int
    period: int

    def add_node(self, graph: Graph, name: str, parts: Sequence[Descriptor]) -> None:
        if self.period == 1:
            graph.add(name, self.component, *parts)
            return
        frames = graph.add(f"{name} frames", self.component, *parts)
        window = WindowSum(frames, 0, self.period - self.step, self.step)
        graph.add(name, None, Round(graph.add(f"{name} sums", None, window), self.period))


@dataclass(frozen=True)
class Pooling(Layer):
    """The component sees the sum of every `step`th frame of a window."""

    left: int
    right: int
    step: int

    def add_node(self, graph: Graph, name: str, parts: Sequence[Descriptor]) -> None:
        window = WindowSum(_one_source(graph, name, parts), -self.left, self.right, self.step)
        graph.add(name, self.component, window)


def _one_source(graph: Graph, name: str, parts: Sequence[Descriptor]) -> Source:
    if len(parts) == 1 and isinstance(parts[0], Source):
        return parts[0]
    return graph.add(f"{name} input", None, *parts)
