"""The output layer, computed only for the (frame, pdf) cells that a lattice touches.

Every path crosses every frame once, so the softmax's normaliser cancels in all the sequence
criteria, and an output that no path touches gets no derivative. The normaliser matters only where
an output may fall under the softmax's floor. A cheap upper bound rules that out for most rows;
the others get the full softmax, so the result is always that of the dense computation.
"""

from dataclasses import dataclass
from math import inf, log, sqrt

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, F64, I32, array_module, ranges, starts_of
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.backend.sparse import Pattern, SparseMatrix
from kaldi_py.errors import KaldiError
from kaldi_py.lattice.cells import Cells
from kaldi_py.nnet.components.base import Update
from kaldi_py.nnet.components.linear import Affine, Scale, Shift, SumGroup, append_ones
from kaldi_py.nnet.components.softmax import Softmax, log_sum_exp
from kaldi_py.nnet.graph import OUTPUT, Graph, Node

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
    """The frame of each row. Those with one cell have no derivative, and come last."""
    num_active: int
    num_active_entries: int
    pattern: Pattern
    cell: I32
    """The cell that each entry of the pattern belongs to; after mixing up, a cell has several."""
    num_cells: int


class SparseOutput:
    """The end of a graph: Affine, any fixed Scale and Shift, Softmax, and perhaps SumGroup."""

    def __init__(self, graph: Graph) -> None:
        tail = _tail(graph)
        self.groups = self.softmax = None
        if tail and isinstance(last := tail[0].component, SumGroup):
            self.groups, tail = last, tail[1:]
        if tail and isinstance(last := tail[0].component, Softmax):
            self.softmax, tail = last, tail[1:]
        self.fixed: list[Scale | Shift] = []
        while tail and isinstance(last := tail[0].component, Scale | Shift):
            self.fixed, tail = [last, *self.fixed], tail[1:]
        if not (self.softmax and tail and isinstance(last := tail[0].component, Affine)):
            raise KaldiError(
                "Sequence training needs a network that ends in an affine layer and a softmax."
            )
        self.weights = last.weights
        self.log_floor = log(self.softmax.floor) if self.softmax.floor else -inf
        graph.add(HIDDEN, None, *tail[0].sources)

        xp = array_module(self.weights.values)
        self.scale = xp.ones(last.output_dim, np.float32)
        self.shift = xp.zeros(last.output_dim, np.float32)
        for component in self.fixed:
            if isinstance(component, Scale):
                self.scale *= component.vector.values
                self.shift *= component.vector.values
            else:
                self.shift += component.vector.values

    def select(self, cells: Cells) -> Selection:
        counts = np.diff(cells.frame_start)
        frames = np.argsort(counts < 2, kind="stable")
        cell = ranges(cells.frame_start[frames], counts[frames])
        row_start, column = starts_of(counts[frames]), cells.label[cell]
        if self.groups:
            sizes = self.groups.sizes[column]
            row_start = starts_of(sizes)[row_start]
            column = ranges(self.groups.starts.stored[column], sizes).astype(np.int32)
            cell = np.repeat(cell, sizes)
        pattern = Pattern.from_rows(row_start, column, len(self.scale))
        active = int((counts > 1).sum())
        return Selection(frames, active, int(row_start[active]), pattern, cell, len(cells))

    def forward(self, hidden: F32, selection: Selection) -> "SparsePass":
        xp, pattern = array_module(hidden), selection.pattern
        x = append_ones(hidden)
        scale = self.scale[pattern.column]
        logits = pattern.sample_product(x, self.weights.values) * scale + self.shift[pattern.column]
        log_q = logits.astype(np.float64)
        if self.log_floor > -inf:
            log_q -= self._log_normalisers(x, logits, pattern)[pattern.row]
            xp.maximum(log_q, self.log_floor, out=log_q)
        if self.groups:
            q = xp.exp(log_q)
            sums = xp.bincount(selection.cell, q, selection.num_cells)
            return SparsePass(self, selection, x, xp.log(sums), scale * q / sums[selection.cell])
        log_posteriors = xp.empty_like(log_q)
        log_posteriors[selection.cell] = log_q
        return SparsePass(self, selection, x, log_posteriors, scale)

    def _log_normalisers(self, x: F32, logits: F32, pattern: Pattern) -> F32:
        """Return each row's normaliser, or an upper bound if even that floors nothing."""
        weights = self.weights.values
        if weights.size < _SMALL_LAYER or array_module(x) is not np:
            return self._exact_log_normalisers(x)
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
            normalisers[risky] = self._exact_log_normalisers(x[risky])
        return normalisers

    def _exact_log_normalisers(self, x: F32) -> F32:
        logits = x @ self.weights.values.T
        if self.fixed:
            logits *= self.scale
            logits += self.shift
        return log_sum_exp(logits)


@dataclass(frozen=True)
class SparsePass:
    layer: SparseOutput
    selection: Selection
    x: F32
    log_posteriors: F64
    """Per cell. They may all be too low by a constant for each frame."""
    slopes: F32
    """Per entry, the derivative of its cell's log-posterior by the affine layer's output."""

    def backward(self, signal: F64, update: Update) -> F32:
        """Take a derivative per cell that sums to 0 in each frame; return the hidden layer's."""
        values = (signal[self.selection.cell] * self.slopes).astype(np.float32)
        values *= abs(values) > _NEGLIGIBLE
        values[self.selection.num_active_entries :] = 0
        deriv = SparseMatrix(self.selection.pattern, values, self.selection.num_active)
        weights = self.layer.weights
        hidden_deriv = deriv.times(weights.values, self.x.shape[1] - 1)
        if weights.learning:
            update(weights, self.x, deriv)
        return hidden_deriv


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
