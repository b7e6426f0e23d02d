"""Turns a graph and a request into commands that compute only the rows that are needed.

It works on arrays of indexes, never on an object per frame. Along a chain of row-wise nodes the
same array is handed on, so such a chain costs nothing per frame and keeps the caller's row order.
"""

import numpy as np

from kaldi_py.backend.arrays import I32, I64, group_by
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.computation import (
    Backprop,
    Command,
    Computation,
    Gather,
    Piece,
    Propagate,
    Release,
    Request,
    Scatter,
)
from kaldi_py.nnet.graph import Edge, Graph, Node, Source, index, sequence_of, time_of


def compile_request(graph: Graph, request: Request) -> Computation:
    return _Compiler(graph, request).computation


class _Compiler:
    def __init__(self, graph: Graph, request: Request) -> None:
        self.graph, self.request = graph, request
        self.rows = self._needed_rows()
        self.matrix: dict[str, int] = {}
        self.has_deriv: list[bool] = []
        self.forward: list[Command] = []
        self.backward: list[Command] = []
        for node in graph.nodes.values():
            if node.name in self.rows:
                self.matrix[node.name] = self._add_node(node)
        ends = {name: self.matrix[name] for name in request.inputs if name in self.matrix}
        for name, wanted in request.outputs.items():
            ends[name] = self._collect((Source(name, 0, graph.nodes[name].dim),), wanted)
        self.backward.reverse()
        forward = _with_releases(self.forward, keep={ends[name] for name in request.outputs})
        self.computation = Computation(request, ends, forward, self.backward)

    def _needed_rows(self) -> dict[str, I64]:
        wanted = {name: [indexes] for name, indexes in self.request.outputs.items()}
        rows = {}
        for node in reversed(self.graph.nodes.values()):
            if not (parts := wanted.get(node.name)):
                continue
            if not node.sources:
                mine = self.request.inputs[node.name]
            elif node.component and node.component.sees_sequences:
                lengths = self._lengths()
                mine = index(np.arange(lengths.max())[:, None], np.arange(len(lengths))).ravel()
            elif all(part is parts[0] for part in parts) and parts[0].ndim == 1:
                mine = parts[0]
            else:
                mine = np.sort(np.concatenate(parts, axis=None))
                mine = mine[np.diff(mine, prepend=mine[:1] - 1) != 0]
            rows[node.name] = mine
            for source in node.sources:
                wanted.setdefault(source.node, []).append(self._shifted(source, mine))
        return rows

    def _lengths(self) -> I64:
        assert self.request.lengths is not None, "this network needs the sequences' lengths"
        return self.request.lengths

    def _shifted(self, source: Source, indexes: I64) -> I64:
        """Return the source's indexes for each row: the same array, or a column per offset."""
        if source.offsets == (0,):
            return indexes
        moved = indexes[:, None] + index(np.array(source.offsets))
        if source.edge is Edge.CLAMP:
            n = sequence_of(moved)
            return index(np.clip(time_of(moved), 0, self._lengths()[n] - 1), n)
        return moved

    def _new_matrix(self, has_deriv: bool) -> int:
        self.has_deriv.append(has_deriv)
        return len(self.has_deriv) - 1

    def _add_node(self, node: Node) -> int:
        if not node.sources:
            return self._new_matrix(node.name in self.request.input_derivs)
        source = self._collect(node.sources, self.rows[node.name])
        if not node.component:
            return source
        learns = self.request.parameter_derivs and any(
            parameter.learning for parameter in node.component.parameters()
        )
        target = self._new_matrix(learns or self.has_deriv[source])
        command = Propagate(node, source, target, self.rows[node.name], self.has_deriv[source])
        self.forward.append(command)
        if self.has_deriv[target]:
            self.backward.append(Backprop(command))
        return target

    def _collect(self, sources: tuple[Source, ...], indexes: I64) -> int:
        """Return a matrix with the sources side by side, without a copy if one exists."""
        first = self.graph.nodes[sources[0].node]
        held = self.rows[first.name]
        whole = sources == (Source(first.name, 0, first.dim),)
        if whole and (held is indexes or np.array_equal(held, indexes)):
            return self.matrix[first.name]

        target = self._new_matrix(any(self.has_deriv[self.matrix[s.node]] for s in sources))
        pieces, width = [], 0
        for source in sources:
            wanted = self._shifted(source, indexes).reshape(len(indexes), len(source.offsets))
            rows = self._find(source.node, wanted, indexes)
            pieces.append(Piece(self.matrix[source.node], source.start, source.dim, rows, width))
            width += source.width
            if self.has_deriv[pieces[-1].matrix]:
                exact = np.flatnonzero(wanted == indexes[:, None] + index(np.array(source.offsets)))
                shape = len(self.rows[source.node]), self.graph.nodes[source.node].dim
                use_start, order = group_by(rows.ravel()[exact], shape[0])
                uses = exact[order].astype(np.int32)
                self.backward.append(Scatter(target, pieces[-1], shape, use_start, uses))
        self.forward.append(Gather(target, (len(indexes), width), tuple(pieces)))
        return target

    def _find(self, node: str, wanted: I64, users: I64) -> I32:
        """Return the row of the node's matrix that holds each wanted index."""
        held = self.rows[node]
        order = np.argsort(held, kind="stable")
        rows = order[np.minimum(np.searchsorted(held[order], wanted), len(held) - 1)]
        if (missing := held[rows] != wanted).any():
            row, column = np.argwhere(missing)[0]
            raise KaldiError(
                f"Cannot compute frame {time_of(users[row])}: it needs frame "
                f"{time_of(wanted[row, column])} of {node}, which is not supplied."
            )
        return rows.astype(np.int32)


def _with_releases(commands: list[Command], keep: set[int]) -> list[Command]:
    """Release each matrix after its last use. The backward pass holds on to what it needs."""
    result: list[Command] = []
    for command in reversed(commands):
        assert isinstance(command, Gather | Propagate)
        read = (
            {p.matrix for p in command.pieces} if isinstance(command, Gather) else {command.source}
        )
        result += [*map(Release, sorted(read - keep)), command]
        keep = keep | read
    return result[::-1]
