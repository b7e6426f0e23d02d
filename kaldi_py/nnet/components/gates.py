"""The row-wise parts of an LSTM whose recurrence is a cycle in the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, Step
from kaldi_py.nnet.components.linear import Multiply, learns, update_by_gradient
from kaldi_py.nnet.components.scalars import sigmoid32, tanh32
from kaldi_py.nnet.components.statistics import accumulate
from kaldi_py.nnet.indexes import sequence_of, time_of
from kaldi_py.nnet.parameters import Parameter

_ROWS_PER_BLOCK = 8
_SUMS = 13


class Product(Component):
    """Multiply the blocks of `output_dim` columns, element by element."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        self.input_dim, self.output_dim = input_dim, output_dim

    def propagate(self, x: F32, step: Step) -> F32:
        dim = self.output_dim
        y = x[:, :dim] * x[:, dim : 2 * dim]
        for start in range(2 * dim, self.input_dim, dim):
            y *= x[:, start : start + dim]
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        factors = x.reshape(len(x), -1, self.output_dim)
        if factors.shape[1] == 2:
            others = factors[:, ::-1]
        else:
            others = array_module(x).ones_like(factors)
            others[:, 1:] = factors[:, :-1].cumprod(axis=1)
            others[:, :-1] *= factors[:, :0:-1].cumprod(axis=1)[:, ::-1]
        return array_module(x).ascontiguousarray(others * y_deriv[:, None]).reshape(x.shape)


@dataclass(frozen=True)
class TruncationLimits:
    """Limits on the norm of a row's derivative; 0 for none."""

    clip_above: float
    zero_above: float
    zero_every: int
    """Zeroing applies where the recurrence, `delay` frames long, crosses a multiple of this."""
    delay: int


class Truncation(Multiply):
    """Scale the value, and keep the derivative from growing along a recurrence."""

    def __init__(self, name: str, dim: int, scale: float, limits: TruncationLimits) -> None:
        super().__init__(dim, scale)
        self.name, self.limits = name, limits

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        xp, limits, indexes = array_module(y_deriv), self.limits, step.indexes[: len(y_deriv)]
        # Each sequence has its boundaries at other frames, so that no frame is special.
        boundary = (time_of(indexes) - sequence_of(indexes)) % limits.zero_every < limits.delay
        zero_above = np.where(boundary, limits.zero_above or np.inf, np.inf).astype(np.float32)
        events = xp.empty((len(y_deriv), 2), np.float32)
        _truncate(
            len(y_deriv), y_deriv, self.input_dim, self.factor,
            limits.clip_above or np.inf, xp.asarray(zero_above), events,
        )  # fmt: skip
        if step.run.statistics is not None:
            clipped, zeroed = events.sum(axis=0, dtype=np.float64)
            counts = {"count": len(events), "boundaries": np.count_nonzero(boundary)}
            accumulate(step.run.statistics, self.name, clipped=clipped, zeroed=zeroed, **counts)
        return y_deriv


@kernel
def _truncate(
    row: int, deriv: F32, dim: int, scale: float, clip_above: float, zero_above: F32, events: F32
) -> None:
    squares = float32(0)
    for j in range(lane(), dim, lanes()):
        squares += deriv[row * dim + j] * deriv[row * dim + j]
    norm = scale * sqrt(block_sum(squares))
    factor = float32(scale * clip_above / norm) if norm > clip_above else float32(scale)
    factor = float32(0) if norm > zero_above[row] else factor
    for j in range(lane(), dim, lanes()):
        deriv[row * dim + j] *= factor
    if lane() == 0:
        events[2 * row] = float32(1) if norm > clip_above else float32(0)
        events[2 * row + 1] = float32(1) if norm > zero_above[row] else float32(0)


class LstmCell(Component):
    """One step of an LSTM with peepholes: (i, f, g, o, previous c) -> (c, m).

    The first four blocks are the gates' inputs without their peephole terms. If `masked`, three
    more columns scale the input, forget and output gates. Each of the five nonlinearities
    (i, f, g, o, then the tanh of c) has a threshold and a scale in `repair`: a unit whose mean
    slope is under the threshold has its input pushed towards zero.
    """

    def __init__(self, name: str, peepholes: Parameter, masked: bool, repair: np.ndarray) -> None:
        self.name, self.peepholes, self.masked = name, peepholes, masked
        self.repair = Parameter(np.array(repair, np.float32).reshape(2, 5, 1))
        self.cells = peepholes.stored.shape[1]
        self.input_dim, self.output_dim = 5 * self.cells + 3 * masked, 2 * self.cells

    def parameters(self) -> Sequence[Parameter]:
        return self.peepholes, self.repair

    def propagate(self, x: F32, step: Step) -> F32:
        y = array_module(x).empty((len(x), self.output_dim), np.float32)
        cell_forward(len(x), x, self.peepholes.values, self.cells, int(self.masked), y)
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        xp, statistics = array_module(x), step.run.statistics
        pushes = xp.zeros((5, self.cells), np.float32)
        if statistics is not None:
            seen, (thresholds, scales) = statistics.get(self.name, {}), self.repair.values
            flat = pushes + seen.get("slope", 0) < thresholds * (1 + seen.get("count", 0))
            pushes += flat * scales
        x_deriv = xp.zeros_like(x)
        sums = xp.zeros((-(-len(x) // _ROWS_PER_BLOCK), _SUMS, self.cells), np.float32)
        _cell_backprop(
            len(sums), x, y_deriv, len(x), self.peepholes.values, pushes,
            self.cells, int(self.masked), x_deriv, sums,
        )  # fmt: skip
        total = sums.sum(axis=0)
        if statistics is not None:
            value, slope = total[3:].astype(np.float64).reshape(2, 5, self.cells)
            repaired = flat.mean(axis=1) * len(x)
            accumulate(
                statistics, self.name, count=len(x), value=value, slope=slope, repaired=repaired
            )
        if learns(self.peepholes, step):
            update_by_gradient(self.peepholes, total[:3], step)
        return x_deriv


def _mask(x: F32, at: int, masked: int) -> float32:
    value = float32(1)
    if masked != 0:
        value = x[at]
    return value


@kernel
def cell_forward(row: int, x: F32, peep: F32, n: Const, masked: Const, y: F32) -> None:
    start = row * (5 * n + 3 * masked)
    keep_i = _mask(x, start + 5 * n, masked)
    keep_f = _mask(x, start + 5 * n + 1, masked)
    keep_o = _mask(x, start + 5 * n + 2, masked)
    for j in range(lane(), n, lanes()):
        at = start + j
        before = x[at + 4 * n]
        i = sigmoid32(x[at] + peep[j] * before)
        f = sigmoid32(x[at + n] + peep[n + j] * before)
        c = keep_f * f * before + keep_i * i * tanh32(x[at + 2 * n])
        o = sigmoid32(x[at + 3 * n] + peep[2 * n + j] * c)
        y[2 * row * n + j] = c
        y[2 * row * n + n + j] = keep_o * o * tanh32(c)


def _gate_deriv(y: float32, deriv: float32, push: float32) -> float32:
    return deriv * y * (float32(1) - y) - push * (y + y - float32(1))


def _tanh_deriv(y: float32, deriv: float32, push: float32) -> float32:
    return deriv * (float32(1) - y * y) - push * y


@kernel
def _cell_backprop(
    block: int,
    x: F32,
    y_deriv: F32,
    rows: int,
    peep: F32,
    pushes: F32,
    n: Const,
    masked: Const,
    x_deriv: F32,
    sums: F32,
) -> None:
    """Each block's sums are the peepholes' gradient (3 rows), then values (5) and slopes (5)."""
    one = float32(1)
    for row in range(block * _ROWS_PER_BLOCK, min(rows, (block + 1) * _ROWS_PER_BLOCK)):
        start = row * (5 * n + 3 * masked)
        keep_i = _mask(x, start + 5 * n, masked)
        keep_f = _mask(x, start + 5 * n + 1, masked)
        keep_o = _mask(x, start + 5 * n + 2, masked)
        for j in range(lane(), n, lanes()):
            at = start + j
            before = x[at + 4 * n]
            i = sigmoid32(x[at] + peep[j] * before)
            f = sigmoid32(x[at + n] + peep[n + j] * before)
            g = tanh32(x[at + 2 * n])
            c = keep_f * f * before + keep_i * i * g
            o = sigmoid32(x[at + 3 * n] + peep[2 * n + j] * c)
            h = tanh32(c)

            dm = keep_o * y_deriv[2 * row * n + n + j]
            d_o = _gate_deriv(o, dm * h, pushes[3 * n + j])
            dc = _tanh_deriv(h, dm * o, pushes[4 * n + j])
            dc += y_deriv[2 * row * n + j] + d_o * peep[2 * n + j]
            d_i = _gate_deriv(i, dc * keep_i * g, pushes[j])
            d_f = _gate_deriv(f, dc * keep_f * before, pushes[n + j])
            x_deriv[at] = d_i
            x_deriv[at + n] = d_f
            x_deriv[at + 2 * n] = _tanh_deriv(g, dc * keep_i * i, pushes[2 * n + j])
            x_deriv[at + 3 * n] = d_o
            x_deriv[at + 4 * n] = dc * keep_f * f + d_i * peep[j] + d_f * peep[n + j]

            to = block * _SUMS * n + j
            sums[to] += d_i * before
            sums[to + n] += d_f * before
            sums[to + 2 * n] += d_o * c
            sums[to + 3 * n] += i
            sums[to + 4 * n] += f
            sums[to + 5 * n] += g
            sums[to + 6 * n] += o
            sums[to + 7 * n] += h
            sums[to + 8 * n] += i * (one - i)
            sums[to + 9 * n] += f * (one - f)
            sums[to + 10 * n] += one - g * g
            sums[to + 11 * n] += o * (one - o)
            sums[to + 12 * n] += one - h * h
