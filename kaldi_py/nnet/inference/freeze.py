"""Rewrites a graph for inference: fewer passes over memory, and the same function in test mode."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.nnet.components.activations import Relu
from kaldi_py.nnet.components.base import LinearForm
from kaldi_py.nnet.components.fused import Fused
from kaldi_py.nnet.descriptors import Append, Descriptor, Node, Offset, Source, Sum, walk
from kaldi_py.nnet.graph import Graph

_WORTH_A_STAGE = 1 << 15
"""Fewer weights than this cost a step of a recurrence less than two more commands would."""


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


def freeze(graph: Graph, *outputs: str) -> Graph:
    """Return a graph for these outputs alone. It has copies of the weights that it folds."""
    structure = graph.structure()
    used = structure.upstream(outputs)
    ends = {name: structure.columns[name] for name in outputs}
    readers = Counter(link.node for name in used for link in structure.links[name])
    readers.update(end.node for end in ends.values())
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
    loops = [{node.name for node in group.nodes} for group in structure.groups if group.delays]
    cycles = {name: members for members in loops for name in members}
    for name, chain in chains.items():
        if name in cycles:
            sources, chain = _multiply_ahead(frozen, nodes[name], chain, cycles[name])
        else:
            sources, chain = _multiply_first(frozen, nodes[name], chain)
        width = sum(part.width for part in sources)
        fused = Fused(width, nodes[name].dim, chain.before, chain.after)
        frozen.add(name, fused if fused.parameters() else None, *sources)
    for name in ends.keys() - nodes.keys():
        frozen.add(name, None, ends[name])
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
    product = Fused(wide.dim, len(taps) * node.dim, stacked)
    name = graph.add(f"{node.name}, products", product, wide).node
    parts = [Offset(Source(name, k * node.dim, node.dim), t) for k, (_, t) in enumerate(taps)]
    return (Sum(tuple(parts)),), replace(chain, before=replace(chain.before, matrix=None))


def _multiply_ahead(
    graph: Graph, node: Node, chain: _Chain, cycle: set[str]
) -> tuple[tuple[Descriptor, ...], _Chain]:
    """Take out of a recurrence the part of a product that need not wait for the step before."""
    matrix = chain.before.matrix
    parts = [Offset(part, t) if t else part for part, t in _taps(Append(node.sources))]
    waits = [any(isinstance(p, Source) and p.node in cycle for p in walk(part)) for part in parts]
    late = np.repeat(waits, [part.width for part in parts])
    if matrix is None or (~late).sum() * node.dim < _WORTH_A_STAGE:
        return node.sources, chain
    halves = []
    for role, wanted in (("recurrent", True), ("ahead", False)):
        half = matrix[:, late == wanted]
        product = Fused(half.shape[1], node.dim, LinearForm(half))
        sources = [part for part, wait in zip(parts, waits, strict=True) if wait == wanted]
        halves.append(graph.add(f"{node.name}, {role}", product, *sources))
    return (Sum(tuple(halves)),), replace(chain, before=replace(chain.before, matrix=None))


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
