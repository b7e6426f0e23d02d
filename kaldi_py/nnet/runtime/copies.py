"""Moves rows between matrices: one term of a gather, a pooling, and the derivatives of both."""

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, F64, I32, I64, Const, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.compiler.computation import Pool, Span, Term


def copy_term(term: Term, source: F32 | None, target: F32, first: int, origin: int) -> None:
    """Write a term. The target's rows are numbered from `first`, and the source's from `origin`."""
    if source is None or isinstance(term.rows, Span):
        _copy_range(term, source, target, first, origin)
    else:
        _copy_by_index(
            len(target), term.rows, first,
            source, source.shape[1], term.start, term.dim, term.scale, term.add,
            target, target.shape[1], term.column,
        )  # fmt: skip


def _copy_range(term: Term, source: F32 | None, target: F32, first: int, origin: int) -> None:
    columns = target[:, term.column : term.column + term.dim]
    if not isinstance(term.rows, Span):
        present = term.rows[first : first + len(target), None] >= 0
        columns[...] = present * float32(term.scale) + (columns if term.add else 0)
        return
    begin, end, shift = _clipped(term.rows, first, len(target), origin)
    if end - begin < len(target):
        if not term.add:
            columns[:begin] = columns[end:] = 0
        if begin == end:
            return
        columns = columns[begin:end]
    if source is None:
        values = float32(term.scale)
    elif term.scale == 1:
        values = source[begin + shift : end + shift, term.start : term.start + term.dim]
    else:
        _scale_rows(
            end - begin, source[begin + shift :], source.shape[1], term.start, term.dim,
            term.scale, term.add, target[begin:], target.shape[1], term.column,
        )  # fmt: skip
        return
    if term.add:
        columns += values
    else:
        columns[...] = values


def add_term_deriv(term: Term, gathered: F32, deriv: F32, first: int, origin: int) -> None:
    """The adjoint of `copy_term`: add the derivative of its target to that of its source."""
    if isinstance(term.rows, Span):
        begin, end, shift = _clipped(term.rows, first, len(gathered), origin)
        if begin < end:
            _scale_rows(
                end - begin, gathered[begin:], gathered.shape[1], term.column, term.dim,
                term.scale, True, deriv[begin + shift :], deriv.shape[1], term.start,
            )  # fmt: skip
    elif len(gathered):
        # Rows that may collide go to one block, in which each thread has its own columns.
        blocks, each = (1, len(gathered)) if term.repeats else (len(gathered), 1)
        _add_by_index(
            blocks, each, term.rows, first,
            gathered, gathered.shape[1], term.column, term.dim, term.scale,
            deriv, deriv.shape[1], term.start,
        )  # fmt: skip


def pool(command: Pool, source: F32) -> F32:
    xp, width = array_module(source), source.shape[1]
    sums = xp.zeros((len(command.edges), width))
    _sum_stretches(len(sums) - 1, command.edges, source, width, sums)
    sums = xp.cumsum(sums, axis=0)
    return (sums[command.end] - sums[command.begin]).astype(np.float32)


def pool_deriv(command: Pool, pooled: F32, rows: int) -> F32:
    xp, width = array_module(pooled), pooled.shape[1]
    changes, pooled = xp.zeros((len(command.edges), width)), pooled.astype(np.float64)
    xp.add.at(changes, command.begin[: len(pooled)], pooled)
    xp.add.at(changes, command.end[: len(pooled)], -pooled)
    deriv = xp.empty((rows, width), np.float32)
    _fill_stretches(len(changes) - 1, command.edges, xp.cumsum(changes, axis=0), width, deriv)
    return deriv


def _clipped(span: Span, first: int, count: int, origin: int) -> tuple[int, int, int]:
    """Return the span as it falls on `count` target rows from `first`."""
    begin = min(max(span.begin - first, 0), count)
    return begin, min(max(span.end - first, begin), count), span.shift + first - origin


@kernel
def _scale_rows(
    row: int,
    source: F32,
    source_width: int,
    start: int,
    dim: int,
    scale: float,
    add: Const,
    target: F32,
    target_width: int,
    column: int,
) -> None:
    origin, place = row * source_width + start, row * target_width + column
    for j in range(lane(), dim, lanes()):
        value = float32(scale) * source[origin + j]
        target[place + j] = target[place + j] + value if add != 0 else value


@kernel
def _copy_by_index(
    row: int,
    rows: I32,
    first: int,
    source: F32,
    source_width: int,
    start: int,
    dim: int,
    scale: float,
    add: Const,
    target: F32,
    target_width: int,
    column: int,
) -> None:
    origin, place = rows[first + row] * source_width + start, row * target_width + column
    if rows[first + row] >= 0:
        for j in range(lane(), dim, lanes()):
            value = float32(scale) * source[origin + j]
            target[place + j] = target[place + j] + value if add != 0 else value
    elif add == 0:
        for j in range(lane(), dim, lanes()):
            target[place + j] = float32(0)


@kernel
def _add_by_index(
    block: int,
    each: int,
    rows: I32,
    first: int,
    gathered: F32,
    gathered_width: int,
    column: int,
    dim: int,
    scale: float,
    deriv: F32,
    width: int,
    start: int,
) -> None:
    for row in range(block * each, (block + 1) * each):
        if rows[first + row] >= 0:
            origin, place = row * gathered_width + column, rows[first + row] * width + start
            for j in range(lane(), dim, lanes()):
                deriv[place + j] += float32(scale) * gathered[origin + j]


@kernel
def _sum_stretches(stretch: int, edges: I64, source: F32, width: int, sums: F64) -> None:
    for row in range(edges[stretch], edges[stretch + 1]):
        for j in range(lane(), width, lanes()):
            sums[(stretch + 1) * width + j] += source[row * width + j]


@kernel
def _fill_stretches(stretch: int, edges: I64, values: F64, width: int, target: F32) -> None:
    for row in range(edges[stretch], edges[stretch + 1]):
        for j in range(lane(), width, lanes()):
            target[row * width + j] = float32(values[stretch * width + j])
