"""The output layer, computed only for the (frame, pdf) cells that a lattice touches.

Every path crosses every frame once, so the softmax's normaliser cancels in all the sequence
criteria, and an output that no path touches gets no derivative. The normaliser matters only where
an output may fall under the softmax's floor. A cheap upper bound rules that out for most rows;
the others get the full softmax, so the result is always that of the dense computation.
"""

from dataclasses import dataclass
from itertools import takewhile
from math import inf, log, sqrt
from typing import TypeGuard

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, F64, I32, Array, array_module, ranges, starts_of
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.backend.sparse import Pattern, SparseMatrix, sum_runs
from kaldi_py.lattice.cells import Cells
from kaldi_py.nnet.components.base import Component, Update
from kaldi_py.nnet.components.linear import Affine, Scale, Shift, SumGroup, append_ones
from kaldi_py.nnet.components.softmax import LogSoftmax, Softmax, log_sum_exp
from kaldi_py.nnet.descriptors import Node
from kaldi_py.nnet.graph import OUTPUT, Graph
from kaldi_py.nnet.parameters import Parameter

HIDDEN = "input of the output layer"
"""The node that `SparseOutput` adds to the graph. No file can give a node this name."""

# With fewer weights, the full softmax costs less than proving that it is not needed.
_SMALL_LAYER = 1 << 16
# Smaller derivatives change nothing in float32, and their products would be slow denormals.
_NEGLIGIBLE = 1e-15


@dataclass(frozen=True)
class Selection:
    """The outputs to compute for one example."""

    frames: np.ndarray
    """The frame of each row. Those that can have no derivative come last."""
    num_active: int
    num_active_entries: int
    pattern: Pattern
    cell: I32
    """The cell that each entry of the pattern belongs to; after mixing up, a cell has several."""
    cell_order: I32
    """The cells, in the order of their entries."""
    member_start: I32
    """After mixing up, where the entries of each of those start."""


class SparseOutput:
    """The end of a graph: Affine, any fixed Scale and Shift, a softmax, and perhaps SumGroup.

    Without a softmax, the outputs are the scores. Without the affine layer, or if the scores must
    be `normalised`, the graph computes every logit, and this picks the cells from them.
    """

    def __init__(self, graph: Graph, normalised: bool = False) -> None:
        tail = _tail(graph)
        self.normalised = normalised
        self.groups: SumGroup | None = None
        self.weights: Parameter | None = None
        self.log_floor = -inf
        kinds = [node.component for node in tail] + [None, None]
        if isinstance(kinds[0], SumGroup) and isinstance(kinds[1], Softmax):
            self.groups = kinds[0]
        taken = int(bool(self.groups))
        if isinstance(last := kinds[taken], Softmax | LogSoftmax):
            taken += 1
            if isinstance(last, Softmax) and last.floor:
                self.log_floor = log(last.floor)
        self.fixed = [c for c in takewhile(_is_fixed, kinds[taken:]) if _is_fixed(c)][::-1]
        if not normalised and isinstance(last := kinds[taken + len(self.fixed)], Affine):
            self.weights, taken = last.weights, taken + len(self.fixed) + 1
        sources = tail[taken - 1].sources if taken else graph.nodes[OUTPUT].sources
        self.width = self.groups.input_dim if self.groups else graph.nodes[OUTPUT].dim
        graph.add(HIDDEN, None, *sources)
        if self.weights:
            xp = array_module(self.weights.values)
            self.scale = xp.ones(self.width, np.float32)
            self.shift = xp.zeros(self.width, np.float32)
            for component in self.fixed:
                if isinstance(component, Scale):
                    self.scale *= component.vector.values
                    self.shift *= component.vector.values
                else:
                    self.shift += component.vector.values

    def select(self, cells: Cells) -> Selection:
        counts = np.diff(cells.frame_start)
        is_active = counts > (not self.normalised)
        frames = np.argsort(~is_active, kind="stable")
        cell = order = ranges(cells.frame_start[frames], counts[frames])
        member_start = np.zeros(0, np.int32)
        row_start, column = starts_of(counts[frames]), cells.label[cell]
        if self.groups:
            sizes = self.groups.sizes[column]
            member_start = starts_of(sizes)
            row_start = member_start[row_start]
            column = ranges(self.groups.starts.stored[column], sizes).astype(np.int32)
            cell = np.repeat(cell, sizes)
        pattern = Pattern.from_rows(row_start, column, self.width)
        active = int(is_active.sum())
        return Selection(frames, active, int(row_start[active]), pattern, cell, order, member_start)

    def forward(self, hidden: F32, selection: Selection) -> "SparsePass":
        xp, pattern = array_module(hidden), selection.pattern
        if self.weights:
            x, scale = append_ones(hidden), self.scale[pattern.column]
            logits = pattern.sample_product(x, self.weights.values)
            if self.fixed:
                logits = logits * scale + self.shift[pattern.column]
        else:
            x, scale, logits = hidden, 1.0, hidden[pattern.row, pattern.column]
        log_q = logits.astype(np.float64)
        normalisers = None
        if self.normalised or self.log_floor > -inf:
            normalisers = self._log_normalisers(x, logits, pattern)
            log_q -= normalisers[pattern.row]
            xp.maximum(log_q, self.log_floor, out=log_q)
        if self.groups:
            q = xp.exp(log_q)
            log_q = xp.log(sum_runs(selection.member_start, q))
        log_posteriors = xp.empty_like(log_q)
        log_posteriors[selection.cell_order] = log_q
        if self.groups:
            scale = scale * q / xp.exp(log_posteriors)[selection.cell]
        return SparsePass(self, selection, x, normalisers, log_posteriors, scale)

    def _log_normalisers(self, x: F32, logits: F32, pattern: Pattern) -> F32:
        """Return each row's normaliser, or an upper bound if even that floors nothing."""
        if not self.weights or self.weights.stored.size < _SMALL_LAYER or array_module(x) is not np:
            return log_sum_exp(self.all_logits(x))
        weights = self.weights.values
        # By Cauchy-Schwarz, w.x <= w.centre + |w| |x - centre|.
        centre = np.ones(len(x), np.float32) @ x / len(x)
        radius = np.empty(len(x), np.float32)
        _distances(len(x), x, x.shape[1], centre, radius)
        bounds = np.empty(len(weights), np.float32)
        _logit_bounds(
            len(weights), weights, x.shape[1], centre, radius.max(), self.scale, self.shift, bounds
        )
        normalisers = np.full(len(x), log_sum_exp(bounds))
        lowest = np.minimum.reduceat(logits, pattern.row_start[:-1])
        if len(risky := np.flatnonzero(lowest - normalisers < self.log_floor)):
            normalisers[risky] = log_sum_exp(self.all_logits(x[risky]))
        return normalisers

    def all_logits(self, x: F32) -> F32:
        """Return them in a new matrix."""
        if not self.weights:
            return x.copy()
        logits = x @ self.weights.values.T
        if self.fixed:
            logits *= self.scale
            logits += self.shift
        return logits


@dataclass(frozen=True)
class SparsePass:
    layer: SparseOutput
    selection: Selection
    x: F32
    normalisers: F32 | None
    log_posteriors: F64
    """Per cell. Unless they are normalised, they may be off by a constant for each frame."""
    slopes: F32
    """Per entry, the slope of its cell's log-posterior in the logit, before any fixed scale."""

    def log_probability(self, pdfs: I32) -> Array:
        """Return the log-probability of one pdf a row, under the full softmax."""
        xp, logits = array_module(self.x), self.layer.all_logits(self.x)
        if groups := self.layer.groups:
            is_member = groups.group.values == pdfs[:, None]
            own = log_sum_exp(xp.where(is_member, logits, float32(-inf)))
        else:
            own = logits[xp.arange(len(pdfs)), pdfs]
        return (own - log_sum_exp(logits)).sum()

    def backward(self, signal: F64, update: Update) -> F32:
        """Take a derivative per cell, and return the hidden layer's.

        Unless the scores are normalised, the derivatives must sum to 0 in each frame.
        """
        values = (signal[self.selection.cell] * self.slopes).astype(np.float32)
        values *= abs(values) > _NEGLIGIBLE
        values[self.selection.num_active_entries :] = 0
        deriv = SparseMatrix(self.selection.pattern, values, self.selection.num_active)
        if not (weights := self.layer.weights):
            dense = deriv.to_dense()
            if self.layer.normalised and self.normalisers is not None:
                softmax = array_module(dense).exp(self.x - self.normalisers[:, None])
                dense -= softmax * dense.sum(axis=1, keepdims=True)
            return dense
        hidden_deriv = deriv.times(weights.values, self.x.shape[1] - 1)
        if weights.learning:
            update(weights, self.x, deriv)
        return hidden_deriv


def _is_fixed(component: Component | None) -> TypeGuard[Scale | Shift]:
    return (
        isinstance(component, Scale | Shift)
        and not component.vector.learning
        and len(component.vector.stored) == component.output_dim
    )


def _tail(graph: Graph) -> list[Node]:
    """Return the chain of components that leads to the output, last first."""
    chain = []
    node: Node | None = graph.nodes[OUTPUT]
    while node:
        chain += [node] * bool(node.component)
        node = graph.sole_source(node)
    return chain


@kernel
def _distances(row: int, x: F32, dim: int, centre: F32, out: F32) -> None:
    squares = float32(0)
    for k in range(lane(), dim, lanes()):
        squares += (x[row * dim + k] - centre[k]) * (x[row * dim + k] - centre[k])
    squares = block_sum(squares)
    if lane() == 0:
        out[row] = sqrt(squares)


@kernel
def _logit_bounds(
    j: int, weights: F32, dim: int, centre: F32, radius: float, scale: F32, shift: F32, out: F32
) -> None:
    dot = float32(0)
    squares = float32(0)
    for k in range(lane(), dim - 1, lanes()):
        dot += weights[j * dim + k] * centre[k]
        squares += weights[j * dim + k] * weights[j * dim + k]
    middle = scale[j] * (block_sum(dot) + weights[j * dim + dim - 1]) + shift[j]
    reach = abs(scale[j]) * sqrt(block_sum(squares)) * radius
    if lane() == 0:
        out[j] = middle + reach
