"""Validates a computation without running it."""

import numpy as np

from kaldi_py.backend.arrays import I64, Array
from kaldi_py.nnet.compiler.computation import (
    Computation,
    Gather,
    Loop,
    Operation,
    Pool,
    Propagate,
    Release,
    Span,
    Store,
    Term,
    operations_of,
    sources_of,
)


class BadComputation(Exception):
    """A fault of the compiler or of a pass, never of the user's input."""


def check(computation: Computation) -> None:
    """Raise BadComputation unless every row is written before it is read and is intact then."""
    _Checker(computation).check()


def _require(condition: Array, problem: str) -> None:
    if not condition:
        raise BadComputation(problem)


class _Checker:
    def __init__(self, computation: Computation) -> None:
        self._computation, self._matrices = computation, computation.matrices
        given = [*computation.inputs.values(), *computation.carried.values()]
        self._written = {matrix: np.full(self._rows(matrix), -1) for matrix in given}
        """For each live matrix, the moment at which each row is written."""
        self._memory = {matrix: matrix for matrix in given}
        """For each live matrix, the one that allocated its memory."""
        self._read_only = set(given)
        self._overwritten: set[int] = set()
        self._clock = 0

    def check(self) -> None:
        computation = self._computation
        for command in computation.forward:
            if isinstance(command, Release):
                _require(command.matrix in self._written, f"m{command.matrix} is released twice")
                del self._written[command.matrix], self._memory[command.matrix]
            elif isinstance(command, Loop):
                self._loop(command)
            else:
                self._operation(command, np.full(self._rows(command.target), self._clock))
                self._clock += 1
        for name, at in computation.request.outputs.items():
            matrix = computation.outputs[name]
            _require(np.array_equal(self._matrices[matrix].indexes, at), f"{name} has other rows")
        for matrix in (*computation.outputs.values(), *computation.kept.values()):
            _require(self._is_intact(matrix), f"m{matrix} is not there at the end")
        with_deriv = [
            id(command)
            for command in reversed(computation.forward)
            if any(self._matrices[op.target].has_deriv for op in operations_of(command))
        ]
        in_order = with_deriv == [id(command) for command in computation.backward]
        _require(in_order, "the backward commands do not mirror the forward ones")

    def _rows(self, matrix: int) -> int:
        return len(self._matrices[matrix].indexes)

    def _is_intact(self, matrix: int) -> bool:
        return matrix in self._memory and self._memory[matrix] not in self._overwritten

    def _loop(self, loop: Loop) -> None:
        timed: list[tuple[Operation, I64]] = []
        size = sum(len(stage.operations) for stage in loop.stages)
        for stage in loop.stages:
            counts = np.diff(stage.starts)
            _require(len(counts) == loop.steps and counts.min() >= 0, "a stage has bad steps")
            step = np.repeat(np.arange(loop.steps), counts)
            for operation in stage.operations:
                _require(len(step) == self._rows(operation.target), "a stage leaves out rows")
                timed.append((operation, self._clock + step * size + len(timed)))
                if isinstance(operation, Store):
                    self._written[operation.target] = timed[-1][1]
                    self._memory[operation.target] = operation.target
        for operation, moments in timed:
            self._operation(operation, moments, size)
        self._clock += loop.steps * size

    def _operation(self, operation: Operation, moments: I64, step_size: int = 0) -> None:
        """Check an operation that writes each row of its target at the given moment."""
        number, target = operation.target, self._matrices[operation.target]
        for read in sources_of(operation):
            _require(self._is_intact(read), f"m{number} reads m{read}, which is not there")
        memory, overwrites = number, False
        if isinstance(operation, Gather):
            self._gather(operation, moments, step_size)
            if operation.shares and (first := operation.terms[0]).matrix is not None:
                memory = self._memory[first.matrix]
                overwrites = len(operation.terms) > 1 or first.scale != 1
                shared = [m for m in sources_of(operation) if self._memory[m] == memory]
                _require(len(shared) == 1, f"m{number} overwrites what it reads")
        elif isinstance(operation, Pool):
            begin, end, edges = operation.begin, operation.end, operation.edges
            fits = (
                len(begin) == len(moments)
                and (edges[0], edges[-1]) == (0, self._rows(operation.source))
                and (np.diff(edges) > 0).all()
                and ((begin >= 0) & (begin < end) & (end < len(edges))).all()
            )
            _require(fits, f"m{number} pools rows that do not exist")
        else:
            source = self._matrices[operation.source]
            _require(np.array_equal(source.indexes, target.indexes), f"m{number} has other rows")
            widths = source.width, source.width
            if isinstance(operation, Propagate) and (component := operation.node.component):
                widths = component.input_dim, component.output_dim
                overwrites = operation.in_place
                memory = self._memory[operation.source] if overwrites else number
                if target.has_deriv:
                    self._read_only.update((self._memory[operation.source], number))
            _require(widths == (source.width, target.width), f"m{number} has the wrong width")
        if overwrites:
            _require(memory not in self._read_only, f"m{number} overwrites what must be kept")
            self._overwritten.add(memory)
            memory = number
        self._written[number], self._memory[number] = moments, memory

    def _gather(self, gather: Gather, moments: I64, step_size: int) -> None:
        name = f"m{gather.target}"
        is_set = np.zeros(self._matrices[gather.target].width, bool)
        for term in gather.terms:
            columns = is_set[term.column : term.column + term.dim]
            _require(term.column >= 0 and len(columns) == term.dim, f"{name} lacks columns")
            _require((columns == term.add).all(), f"{name} adds to unset columns, or sets twice")
            columns[:] = True
            if term.matrix is None:
                continue
            source = self._matrices[term.matrix]
            users, rows = _pairs(term, len(moments))
            inside = 0 <= term.start <= source.width - term.dim and rows.min(initial=0) >= 0
            _require(inside and (rows < len(source.indexes)).all(), f"{name} reads out of bounds")
            delay = moments[users] - self._written[term.matrix][rows]
            _require((delay > 0).all(), f"{name} reads rows of m{term.matrix} that are not ready")
            _require(not source.in_step or (delay < step_size).all(), f"{name} reads a past step")
            unique = term.repeats or not term.has_deriv or len(np.unique(rows)) == len(rows)
            _require(unique, f"{name} reads a row twice without saying so")
        _require(is_set.all(), f"some columns of {name} are never set")


def _pairs(term: Term, count: int) -> tuple[I64, I64]:
    """Return the target rows that the term writes, and the source rows that they read."""
    if isinstance(term.rows, Span):
        _require(0 <= term.rows.begin <= term.rows.end <= count, "a range is out of bounds")
        users = np.arange(term.rows.begin, term.rows.end)
        return users, users + term.rows.shift
    _require(len(term.rows) == count, "an index array has the wrong length")
    users = np.flatnonzero(term.rows >= 0)
    return users, term.rows[users]
