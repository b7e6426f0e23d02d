"""Rewrites a graph for inference: fewer passes over memory, and the same function in test mode."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.activations import Relu
from kaldi_py.nnet.components.base import Component, LinearForm, Step
from kaldi_py.nnet.descriptors import Append, Descriptor, Node, Offset, Source, Sum
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.parameters import Parameter


@dataclass(frozen=True)
class _Chain:
    """A linear map; then, if there is an `after`, a ReLU and that scale and shift."""

    before: LinearForm
    after: LinearForm | None = None

    def followed_by(self, other: "_Chain") -> "_Chain | None":
        """Return one chain that does both, if there is one and it is no more work."""
        if self.after:
            if other.after or other.before.matrix is not None:
                return None
            return _Chain(self.before, _composed(self.after, other.before))
        first, second = self.before.matrix, other.before.matrix
        if (
            first is None
            or second is None
            or len(second) * len(first.T) <= first.size + second.size
        ):
            return _Chain(_composed(self.before, other.before), other.after)
        return None


def _composed(first: LinearForm, second: LinearForm) -> LinearForm:
    if second.matrix is None:
        shift = first.shift * second.scale + second.shift
        return LinearForm(first.matrix, first.scale * second.scale, shift)
    matrix = second.matrix * first.scale
    shift = second.matrix @ np.broadcast_to(first.shift, matrix.shape[1]).astype(np.float64)
    if first.matrix is not None:
        matrix = matrix @ first.matrix
    return LinearForm(matrix, second.scale, shift * second.scale + second.shift)


def freeze(graph: Graph, output: str) -> Graph:
    """Return a graph for this output alone. It has copies of the weights that it folds."""
    structure = graph.structure()
    used = structure.upstream([output])
    end = structure.columns[output]
    readers = Counter([end.node, *(link.node for name in used for link in structure.links[name])])
    nodes: dict[str, Node] = {}
    chains: dict[str, _Chain] = {}
    for node in (node for group in structure.groups for node in group.nodes):
        if node.sources and node.name not in used:
            continue
        nodes[node.name] = node
        if isinstance(node.component, Relu):
            chains[node.name] = _Chain(LinearForm(), LinearForm())
        elif node.component and (form := node.component.linear_form()):
            chains[node.name] = _Chain(form)
        source = structure.sole_source.get(node.name, "")
        may_join = node.name in chains and source in chains and readers[source] == 1
        if may_join and (both := chains[source].followed_by(chains[node.name])):
            nodes[node.name] = replace(node, sources=nodes.pop(source).sources)
            chains[node.name] = both
            del chains[source]
    frozen = Graph(nodes)
    for name, chain in chains.items():
        sources, chain = _multiply_first(frozen, nodes[name], chain)
        fused = Fused(sum(part.width for part in sources), nodes[name].dim, chain)
        frozen.add(name, fused if fused.parameters() else None, *sources)
    if output not in nodes:
        frozen.add(output, None, end)
    return frozen


def _multiply_first(
    graph: Graph, node: Node, chain: _Chain
) -> tuple[tuple[Descriptor, ...], _Chain]:
    """Where a narrow layer reads a wide one at several offsets, multiply first and shift after.

    That copies only narrow rows, and makes one product of a better shape.
    """
    matrix, taps = chain.before.matrix, list(_taps(Append(node.sources)))
    wide = taps[0][0]
    if matrix is None or len(taps) < 2 or 2 * node.dim > wide.width:
        return node.sources, chain
    if not isinstance(wide, Source) or any(part != wide for part, _ in taps):
        return node.sources, chain
    stacked = LinearForm(np.concatenate(np.split(matrix, len(taps), axis=1)))
    product = Fused(wide.dim, len(taps) * node.dim, _Chain(stacked))
    name = graph.add(f"{node.name}, products", product, wide).node
    parts = [Offset(Source(name, k * node.dim, node.dim), t) for k, (_, t) in enumerate(taps)]
    return (Sum(tuple(parts)),), replace(chain, before=replace(chain.before, matrix=None))


def _taps(part: Descriptor, t: int = 0) -> Iterator[tuple[Descriptor, int]]:
    """Yield what is appended, with the time offset of each."""
    match part:
        case Append(parts):
            for inner in parts:
                yield from _taps(inner, t)
        case Offset(inner, offset, 0):
            yield from _taps(inner, t + offset)
        case Source(node, start, dim, offsets) if part == Source(node, start, dim, offsets):
            yield from ((Source(node, start, dim), t + offset) for offset in offsets)
        case _:
            yield part, t


class Fused(Component):
    """At most one matrix product, and one pass over its result. It has no backward pass."""

    def __init__(self, input_dim: int, output_dim: int, chain: _Chain) -> None:
        self.input_dim, self.output_dim = input_dim, output_dim
        before, after = chain.before, chain.after or LinearForm()
        self.rectifies = chain.after is not None
        self.weights = self.vectors = None
        if before.matrix is not None:
            self.weights = Parameter(np.array(before.matrix, np.float32).T)
        if self.rectifies or np.any(before.scale != 1) or np.any(before.shift):
            self.vectors = Parameter(np.empty((4, output_dim), np.float32))
            for row, values in enumerate((before.scale, before.shift, after.scale, after.shift)):
                self.vectors.stored[row] = values

    def parameters(self) -> Sequence[Parameter]:
        return [parameter for parameter in (self.weights, self.vectors) if parameter]

    def propagate(self, x: F32, step: Step) -> F32:
        if self.weights:
            y = x @ self.weights.values
        else:
            y = x if step.may_overwrite else array_module(x).array(x)
        if self.vectors:
            _scale_and_rectify(len(y), y, self.output_dim, self.vectors.values, self.rectifies)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        raise TypeError("a frozen graph is for inference only")


@kernel
def _scale_and_rectify(row: int, y: F32, dim: int, vectors: F32, rectify: Const) -> None:
    for j in range(lane(), dim, lanes()):
        value = y[row * dim + j] * vectors[j] + vectors[dim + j]
        if rectify != 0:
            value = float32(0) if value < 0 else value
            value = value * vectors[2 * dim + j] + vectors[3 * dim + j]
        y[row * dim + j] = value
