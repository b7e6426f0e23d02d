"""Turns a graph and a request into commands that compute only the rows that are needed.

It works on arrays of indexes, never on an object per frame. Along a chain of row-wise nodes the
same array is handed on, so such a chain costs nothing per frame and keeps the caller's row order.
"""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import I32, I64
from kaldi_py.backend.device import CPU, Device
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.analysis.plan import Plan
from kaldi_py.nnet.analysis.reads import Read
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.analysis.rows import NO_ROWS, Rows
from kaldi_py.nnet.analysis.structure import Group
from kaldi_py.nnet.compiler.computation import (
    Computation,
    Gather,
    Loop,
    Matrix,
    Operation,
    Pool,
    Propagate,
    Span,
    Stage,
    Store,
    Term,
    operations_of,
)
from kaldi_py.nnet.compiler.optimize import optimize as run_passes
from kaldi_py.nnet.descriptors import Node, Source, WindowSum
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.indexes import time_of, union

_CACHED = 64
Rewrite = Callable[[Computation], None]
"""A caller's own pass over the forward commands. It runs before the others."""


def compile_request(
    graph: Graph, request: Request, optimize: bool = True, rewrite: Rewrite | None = None
) -> Computation:
    """Without `optimize`, every input is copied, by index, and no matrix is released early."""
    computation = _Compiler(graph, request, optimize).computation
    if rewrite:
        rewrite(computation)
    if optimize:
        run_passes(computation)
    matrices = computation.matrices
    computation.backward = [
        command
        for command in reversed(computation.forward)
        if isinstance(command, Operation | Loop)
        if any(matrices[operation.target].has_deriv for operation in operations_of(command))
    ]
    return computation


class CachingCompiler:
    """Compiles requests for one graph, and keeps the most recent ones on the device."""

    def __init__(self, graph: Graph, device: Device = CPU, rewrite: Rewrite | None = None) -> None:
        @functools.lru_cache(_CACHED)
        def compile_once(keyed: _Keyed) -> Computation:
            return device.upload(compile_request(graph, keyed.request, rewrite=rewrite))

        self._compile = compile_once

    def __call__(self, request: Request) -> Computation:
        return self._compile(_Keyed(_key(vars(request)), request))


@dataclass(frozen=True)
class _Keyed:
    key: Hashable
    request: Request = field(compare=False)


def _key(value: object) -> Hashable:
    if isinstance(value, dict):
        return tuple((name, _key(item)) for name, item in value.items())
    return value.tobytes() if isinstance(value, np.ndarray) else value


class _Compiler:
    def __init__(self, graph: Graph, request: Request, optimize: bool) -> None:
        self._structure = structure = graph.structure()
        self._request, self._optimize = request, optimize
        for name in (*request.inputs, *request.outputs):
            if name not in graph.nodes or (name in request.inputs and graph.nodes[name].sources):
                kind = "input" if name in request.inputs else "node"
                raise KaldiError(f"The network has no {kind} named {name}.")
        self._plan = Plan(structure, request)
        self._plan.find_needed()
        wanted = request.output_derivs
        self._reached = structure.nodes.keys() if wanted is None else structure.upstream(wanted)
        self.computation = result = Computation(request)
        self._matrices = result.matrices
        self._whole: dict[str, int] = {}
        """For each node, the matrix that holds the rows that the plan lists."""
        self._in_step: dict[str, int] = {}
        """For each earlier stage of the loop at hand, the matrix that holds one step's rows."""
        self._starts: I32 | None = None
        """The steps of the stage at hand."""
        for name, at in request.carried.items():
            result.carried[name] = self._new(f"{name}, carried", at, structure.nodes[name].dim)
        for group in structure.groups:
            self._add_group(group)
        for name, at in request.outputs.items():
            operations: list[Operation] = []
            result.outputs[name] = self._columns(name, structure.columns[name], at, operations)
            result.forward += operations

    def _new(self, name: str, at: I64, width: int, deriv: bool = False, step: bool = False) -> int:
        self._matrices.append(Matrix(name, at, width, deriv, step))
        return len(self._matrices) - 1

    def _add_group(self, group: Group) -> None:
        rows, forward = self._plan.rows, self.computation.forward
        nodes = [node for node in group.nodes if node.name in rows]
        if group.delays and nodes:
            forward.append(self._loop(nodes))
        elif nodes and (node := nodes[0]).sources:
            operations: list[Operation] = []
            self._whole[node.name] = self._add_node(node, operations)
            forward += operations
        elif nodes:
            deriv = node.name in self._request.input_derivs
            matrix = self._new(node.name, rows[node.name].indexes, node.dim, deriv)
            self._whole[node.name] = self.computation.inputs[node.name] = matrix
        for node in group.nodes if self._request.keep_from else ():
            self._keep(node)

    def _learns(self, node: Node) -> bool:
        return (
            self._request.parameter_derivs
            and node.component is not None
            and node.name in self._reached
            and any(parameter.learning for parameter in node.component.parameters())
        )

    def _add_node(self, node: Node, operations: list[Operation]) -> int:
        name, plan = node.name, self._plan
        at = plan.rows[name].indexes
        first = node.sources[0]
        if isinstance(first, WindowSum) and isinstance(first.part, Source):
            ordered, begin, end = plan.windows[name]
            pooled = self._columns(name, first.part, ordered, operations)
            source = self._new(f"{name}, sums", at, first.width, self._matrices[pooled].has_deriv)
            edges = union([begin, end])
            operations.append(Pool(source, pooled, edges, *np.searchsorted(edges, [begin, end])))
        elif isinstance(first, Source) and name not in plan.reads:
            source = self._columns(name, first, at, operations)
        else:
            source = self._gather(name, plan.reads[name], at, operations)
        if not node.component:
            return source
        deriv = name in self._reached and (self._matrices[source].has_deriv or self._learns(node))
        target = self._new(name, at, node.dim, deriv, name in plan.steps)
        operations.append(Propagate(target, source, node))
        return target

    def _loop(self, nodes: list[Node]) -> Loop:
        plan = self._plan
        names = {node.name for node in nodes}
        outside = {link.node for name in names for link in self._structure.links[name]} - names
        deriv = any(map(self._learns, nodes)) or any(
            self._matrices[self._whole[name]].has_deriv for name in outside & self._whole.keys()
        )
        for node in nodes:
            at, reached = plan.rows[node.name].indexes, node.name in self._reached
            self._whole[node.name] = self._new(node.name, at, node.dim, deriv and reached)
        stages = []
        for node in nodes:
            operations: list[Operation] = []
            self._starts = plan.steps[node.name]
            self._in_step[node.name] = block = self._add_node(node, operations)
            operations.append(Store(self._whole[node.name], block))
            stages.append(Stage(plan.steps[node.name], operations))
        self._in_step, self._starts = {}, None
        return Loop(stages)

    def _keep(self, node: Node) -> None:
        if (first := self._request.keep_from.get(node.name)) is None:
            return
        held = [
            rows.get(node.name, NO_ROWS).indexes for rows in (self._plan.carried, self._plan.rows)
        ]
        if len(at := union([indexes[time_of(indexes) >= first] for indexes in held])):
            terms = self._terms(Read(at, node=node.name, dim=node.dim, has_deriv=False), len(at))
            self.computation.kept[node.name] = target = self._new(
                f"{node.name}, kept", at, node.dim
            )
            self.computation.forward.append(Gather(target, terms))

    def _columns(self, user: str, source: Source, at: I64, operations: list[Operation]) -> int:
        """Return a matrix with unshifted columns of one node, without a command if one exists."""
        if self._optimize and source.node in self._whole and self._starts is None:
            matrix = self._matrices[self._whole[source.node]]
            if matrix.indexes is at and matrix.width == source.dim:
                return self._whole[source.node]
        read = Read(at, node=source.node, start=source.start, dim=source.dim)
        return self._gather(user, [read], at, operations)

    def _gather(self, user: str, reads: list[Read], at: I64, operations: list[Operation]) -> int:
        terms = [term for read in reads for term in self._terms(read, len(at))]
        if user not in self._reached and user in self._structure.nodes:
            for term in terms:
                term.has_deriv = False
        width = max(read.column + read.dim for read in reads)
        deriv = any(term.has_deriv for term in terms)
        target = self._new(f"gathered for {user}", at, width, deriv, self._starts is not None)
        operations.append(Gather(target, terms))
        return target

    def _terms(self, read: Read, count: int) -> list[Term]:
        """Return the terms for one read: from this segment's rows, then from the carried ones."""
        name, wanted = read.node, read.wanted
        parts: list[tuple[int | None, Span | I32]] = []
        if name is None:
            if size := len(wanted):
                parts.append(
                    (None, self._placed(read, np.arange(size, dtype=np.int32), count, True, size))
                )
        elif len(wanted):
            missing = len(wanted)
            for rows, matrices in (
                (self._plan.rows, self._whole),
                (self._plan.carried, self.computation.carried),
            ):
                if missing and name in rows:
                    found, places = self._locate(rows[name], read, count)
                    missing -= found
                    if found:
                        parts.append((self._nearest(name, matrices[name], places), places))
            if missing:
                self._plan.require_computable()
                raise KaldiError(f"The request lacks rows of {name} that the network needs.")
        terms: list[Term] = []
        for matrix, places in parts:
            deriv = matrix is not None and read.has_deriv and self._matrices[matrix].has_deriv
            how = read.scale, read.add or bool(terms), read.repeats, deriv
            terms.append(Term(matrix, read.start, read.dim, read.column, places, *how))
        if not (terms or read.add):
            return [Term(None, 0, read.dim, read.column, Span(0, count, 0), 0.0)]
        return terms

    def _locate(self, held: Rows, read: Read, count: int) -> tuple[int, Span | I32]:
        if self._optimize and read.wanted is held.indexes and read.users is None:
            return count, Span(0, count, 0)
        rows, found, is_run = held.find(read.wanted)
        return found, self._placed(read, rows, count, is_run, found)

    def _placed(self, read: Read, rows: I32, count: int, is_run: bool, found: int) -> Span | I32:
        """Say which source row each target row reads: by a range if one does, else by index."""
        if is_run and self._optimize:
            first = 0 if rows[0] >= 0 else int(np.argmax(rows >= 0))
            begin, last = first, first + found - 1
            if read.users is not None:
                begin, last = int(read.users[begin]), int(read.users[last])
            if last - begin == found - 1:
                return Span(begin, last + 1, int(rows[first]) - begin)
        if read.users is None:
            return rows
        places = np.full(count, -1, np.int32)
        places[read.users] = rows
        return places

    def _nearest(self, name: str, matrix: int, places: Span | I32) -> int:
        """In a loop, read what an earlier stage has just made, if it is the same rows."""
        if (
            self._starts is not None
            and name in self._in_step
            and matrix == self._whole[name]
            and isinstance(places, Span)
            and places == (0, len(self._plan.rows[name]), 0)
            and np.array_equal(self._plan.steps[name], self._starts)
        ):
            return self._in_step[name]
        return matrix
