"""Runs a recurrence for inference on the CPU in one compiled call.

A step of an LSTM on one utterance is a microsecond of arithmetic in each of some twenty commands,
and Python would take ten times that to issue them. Here they become a table of instructions.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, I32, I64, Const
from kaldi_py.backend.kernel import compiled
from kaldi_py.backend.panels import aligned, link_blas, multiply
from kaldi_py.nnet.compiler.computation import (
    Gather,
    Loop,
    Matrix,
    Operation,
    Propagate,
    Span,
    Term,
)
from kaldi_py.nnet.components.activations import Sigmoid, Tanh
from kaldi_py.nnet.components.fused import Fused, finish_row
from kaldi_py.nnet.components.gates import LstmCell, Product, cell_forward
from kaldi_py.nnet.components.scalars import sigmoid32, tanh32
from kaldi_py.nnet.descriptors import Node

_SET, _ADD, _MULTIPLY, _PRODUCT, _SCALE, _RECTIFY, _SIGMOID, _TANH, _CELL = range(9)
_cell_row = cell_forward.function


class _Columns(NamedTuple):
    """Where row 0 starts, and how far it is to the next."""

    start: int
    width: int
    in_step: bool = False


class _Instruction(NamedTuple):
    kind: int
    starts: int
    """Where the stage's steps are in the tables."""
    dim: int
    target: _Columns
    source: _Columns
    extra: tuple[int, ...]
    """Four numbers: the place of the vectors; or that of the panels, and their width; or for a
    copy, where its indexes are in the tables, or -1 and its span."""


_FIELDS = 13


def can_run(nodes: Iterable[Node]) -> bool:
    """Whether a loop through these nodes can run here, if it needs no derivatives."""
    components = [node.component for node in nodes if node.component]
    return (
        all(isinstance(c, Fused | LstmCell | Sigmoid | Tanh | Product) for c in components)
        and len({c.input_dim for c in components if isinstance(c, LstmCell)}) < 2
        and link_blas()
    )


def run_loop(loop: Loop, matrices: list[Matrix], values: dict[int, F32]) -> dict[int, F32]:
    """Return the matrices in which the loop stores the rows of all its steps."""
    return _Program(loop, matrices, values).run()


class _Program:
    def __init__(self, loop: Loop, matrices: list[Matrix], values: dict[int, F32]) -> None:
        self._loop, self._matrices = loop, matrices
        self._base = np.empty(1, np.float32)
        """The place of every array is counted from here."""
        self._alive: list[F32] = []
        self._tables: list[I32] = []
        self._table_size = 0
        self._code: list[_Instruction] = []
        self._scales: dict[int, float] = {}
        self._cells, self._masked = 0, False
        self._made: dict[int, F32] = {}
        for stage in loop.stages:
            longest = int(np.diff(stage.starts).max())
            for target in (operation.target for operation in stage.operations):
                matrix = matrices[target]
                rows = longest if matrix.in_step else len(matrix.indexes)
                self._made[target] = aligned(rows * matrix.width).reshape(rows, matrix.width)
        self._values = values | self._made
        for stage in loop.stages:
            self._starts = self._table(stage.starts)
            for operation in stage.operations:
                self._translate(operation)

    def run(self) -> dict[int, F32]:
        code = np.array([(*i[:3], *i.target, *i.source, *i.extra) for i in self._code], np.int64)
        scales = np.array([self._scales.get(n, 1) for n in range(len(code))], np.float32)
        x, peepholes, y = np.empty((3, 5 * self._cells + 3), np.float32)
        _interpret(
            self._loop.steps, len(code), code, scales, np.concatenate(self._tables),
            self._base, self._base.ctypes.data, self._cells, self._masked, x, peepholes, y,
        )  # fmt: skip
        return {m: values for m, values in self._made.items() if not self._matrices[m].in_step}

    def _place(self, values: F32) -> int:
        self._alive.append(values := np.ascontiguousarray(values, np.float32))
        return (values.ctypes.data - self._base.ctypes.data) // 4

    def _table(self, numbers: I32) -> int:
        self._tables.append(numbers)
        self._table_size += len(numbers)
        return self._table_size - len(numbers)

    def _columns(self, number: int, column: int = 0) -> _Columns:
        matrix = self._matrices[number]
        return _Columns(self._place(self._values[number]) + column, matrix.width, matrix.in_step)

    def _emit(self, kind: int, dim: int, target: _Columns, source: _Columns, *extra: int) -> None:
        extra += (0,) * (4 - len(extra))
        self._code.append(_Instruction(kind, self._starts, dim, target, source, extra))

    def _copy(self, kind: int, number: int, term: Term) -> None:
        if term.matrix is None:
            source = _Columns(self._place(np.ones(term.dim)), 0)
        else:
            source = self._columns(term.matrix, term.start)
        self._scales[len(self._code)] = term.scale
        rows = (-1, *term.rows) if isinstance(term.rows, Span) else (self._table(term.rows),)
        self._emit(kind, term.dim, self._columns(number, term.column), source, *rows)

    def _translate(self, operation: Operation) -> None:
        number, matrix = operation.target, self._matrices[operation.target]
        if isinstance(operation, Gather):
            for term in operation.terms:
                self._copy(_ADD if term.add else _SET, number, term)
            return

        def copy(kind: int, start: int = 0) -> None:
            rows = Span(0, len(matrix.indexes), 0)
            self._copy(kind, number, Term(operation.source, start, matrix.width, 0, rows))

        def apply(kind: int, *extra: int) -> None:
            source = self._columns(operation.source)
            self._emit(kind, matrix.width, self._columns(number), source, *extra)

        match operation.node.component if isinstance(operation, Propagate) else None:
            case Fused(weights=weights, vectors=vectors, rectifies=rectifies) as fused:
                if weights:
                    apply(_PRODUCT, self._place(fused.panels), fused.panels.shape[2])
                else:
                    copy(_SET)
                if vectors:
                    apply(_RECTIFY if rectifies else _SCALE, self._place(vectors.values))
            case LstmCell(cells=cells, masked=masked, peepholes=peepholes):
                self._cells, self._masked = cells, masked
                apply(_CELL, self._place(peepholes.values))
            case Product(input_dim=width):
                for start in range(0, width, matrix.width):
                    copy(_MULTIPLY if start else _SET, start)
            case Sigmoid():
                apply(_SIGMOID)
            case Tanh():
                apply(_TANH)
            case _:
                copy(_SET)


@compiled
def _interpret(
    steps: int,
    size: int,
    code: I64,
    scales: F32,
    tables: I32,
    memory: F32,
    address: int,
    cells: Const,
    masked: Const,
    x: F32,
    peepholes: F32,
    y: F32,
) -> int:
    for step in range(steps):
        for number in range(size):
            at = number * _FIELDS
            kind, dim, extra = code[at], code[at + 2], code[at + 9]
            first = tables[code[at + 1] + step]
            count = tables[code[at + 1] + step + 1] - first
            target_width, source_width = code[at + 4], code[at + 7]
            target = code[at + 3] + (1 - code[at + 5]) * first * target_width
            source = code[at + 6] + (1 - code[at + 8]) * first * source_width
            if count == 0:
                continue
            if kind <= _MULTIPLY:
                for r in range(count):
                    row, to = first + r, target + r * target_width
                    if extra >= 0:
                        row = tables[extra + row]
                    else:
                        row = row + code[at + 12] if code[at + 10] <= row < code[at + 11] else -1
                    if row >= 0:
                        origin = source + (row - first) * source_width
                        _combine(kind, memory, to, origin, dim, scales[number])
                    elif kind == _SET:
                        for j in range(dim):
                            memory[to + j] = float32(0)
            elif kind == _PRODUCT:
                a, b, result = address + 4 * source, address + 4 * extra, address + 4 * target
                multiply(count, source_width, dim, a, b, code[at + 10], result)
            elif kind == _SCALE:
                for r in range(count):
                    finish_row(memory, target + r * dim, dim, memory, extra, 0)
            elif kind == _RECTIFY:
                for r in range(count):
                    finish_row(memory, target + r * dim, dim, memory, extra, 1)
            elif kind == _SIGMOID:
                for j in range(count * dim):
                    memory[target + j] = sigmoid32(memory[source + j])
            elif kind == _TANH:
                for j in range(count * dim):
                    memory[target + j] = tanh32(memory[source + j])
            else:
                _move(memory, extra, peepholes, 0, 3 * cells)
                for r in range(count):
                    _move(memory, source + r * source_width, x, 0, 5 * cells + 3 * masked)
                    _cell_row(0, x, peepholes, cells, masked, y)
                    _move(y, 0, memory, target + r * dim, 2 * cells)
    return 0


def _combine(kind: int, memory: F32, to: int, origin: int, dim: int, scale: float32) -> None:
    if kind == _SET:
        for j in range(dim):
            memory[to + j] = scale * memory[origin + j]
    elif kind == _ADD:
        for j in range(dim):
            memory[to + j] += scale * memory[origin + j]
    else:
        for j in range(dim):
            memory[to + j] *= memory[origin + j]


def _move(source: F32, origin: int, target: F32, to: int, count: int) -> None:
    for j in range(count):
        target[to + j] = source[origin + j]
