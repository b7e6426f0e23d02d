"""A whole recurrent layer as one component, with the loop over time inside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, I32, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Component, Step
from kaldi_py.nnet.components.scalars import clipped, sigmoid32, tanh32
from kaldi_py.nnet.parameters import Parameter


@dataclass(frozen=True)
class Clipping:
    """Caps on absolute values; 0 for none."""

    cell: float
    gate_deriv: float
    cell_deriv: float


@dataclass(frozen=True)
class _Trace:
    """Arrays of (time, stream, column). `cells` and `outputs` have a zero frame at either end."""

    gates: F32
    cells: F32
    gated: F32
    outputs: F32
    lengths: I32
    peepholes: F32


class ProjectedLstm(Component):
    """An LSTM with peepholes and a projection (Sak, Senior and Beaufays, 2014).

    Its input is what the frame adds to the candidate and to the input, forget and output gates,
    side by side. Each sequence starts from a zero state, and frames past its end are zero.
    """

    sees_sequences = True

    def __init__(
        self,
        recurrent: Parameter,
        peepholes: Sequence[Parameter],
        projection: Parameter,
        clipping: Clipping,
        backwards: bool = False,
    ) -> None:
        self.recurrent, self.peepholes, self.projection = recurrent, peepholes, projection
        self.clipping = clipping
        self.direction = -1 if backwards else 1
        self.input_dim, self.output_dim = recurrent.stored.shape
        self.num_cells = self.input_dim // 4

    def parameters(self) -> Sequence[Parameter]:
        return self.recurrent, *self.peepholes, self.projection

    def propagate(self, x: F32, step: Step) -> F32:
        assert step.lengths is not None
        xp, streams, cells = array_module(x), len(step.lengths), self.num_cells
        frames = len(x) // streams
        step.memo = trace = _Trace(
            gates=x.reshape(frames, streams, -1).copy(),
            cells=xp.zeros((frames + 2, streams, cells), np.float32),
            gated=xp.zeros((frames, streams, cells), np.float32),
            outputs=xp.zeros((frames + 2, streams, self.output_dim), np.float32),
            lengths=xp.asarray(step.lengths, np.int32),
            peepholes=xp.stack([peephole.values for peephole in self.peepholes]),
        )
        recurrent, projection = (
            xp.ascontiguousarray(p.values.T) for p in (self.recurrent, self.projection)
        )
        fed_back = xp.empty((streams, self.input_dim), np.float32)
        for t in range(frames)[:: self.direction]:
            xp.dot(trace.outputs[t + 1 - self.direction], recurrent, out=fed_back)
            _advance(
                streams, streams, cells, t, self.direction, trace.lengths, fed_back,
                trace.peepholes, _cap(self.clipping.cell), trace.gates, trace.cells, trace.gated,
            )  # fmt: skip
            xp.dot(trace.gated[t], projection, out=trace.outputs[t + 1])
        return _rows(trace.outputs[1:-1]).copy()

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        xp, trace = array_module(y_deriv), step.memo
        frames, streams, cells = trace.gated.shape
        output_derivs = xp.zeros((frames, streams, self.output_dim), np.float32)
        _rows(output_derivs)[: len(y_deriv)] = y_deriv
        gate_derivs = xp.zeros_like(trace.gates)
        carried = xp.zeros((streams, cells), np.float32)
        peephole_derivs = xp.zeros((3, streams, cells), np.float32)
        caps = _cap(self.clipping.gate_deriv), _cap(self.clipping.cell_deriv)
        for t in range(frames)[:: -self.direction]:
            if 0 <= t + self.direction < frames:
                output_derivs[t] += gate_derivs[t + self.direction] @ self.recurrent.values
            _retreat(
                streams, streams, cells, t, self.direction, trace.lengths,
                output_derivs[t] @ self.projection.values, trace.peepholes, *caps, trace.gates,
                trace.cells, carried, gate_derivs, peephole_derivs,
            )  # fmt: skip

        before = trace.outputs[1 - self.direction :][:frames]
        ones = xp.ones((streams, 1), np.float32)
        for parameter, inputs, derivs in (
            (self.recurrent, _rows(before), _rows(gate_derivs).copy()),
            (self.projection, _rows(trace.gated), _rows(output_derivs)),
            *((p, ones.copy(), d) for p, d in zip(self.peepholes, peephole_derivs, strict=True)),
        ):
            if parameter.learning and step.run.update:
                step.run.update(parameter, inputs, derivs)
        return _rows(gate_derivs)


def _rows(frames: F32) -> F32:
    return frames.reshape(-1, frames.shape[-1])


def _cap(setting: float) -> float:
    return setting if setting > 0 else inf


@kernel
def _advance(
    s: int,
    streams: int,
    n: int,
    t: int,
    direction: int,
    lengths: I32,
    fed_back: F32,
    peepholes: F32,
    cap: float,
    gates: F32,
    cells: F32,
    gated: F32,
) -> None:
    """Turn frame t of `gates` into the gates' values, and fill in its cells and gated outputs."""
    if t < lengths[s]:
        row = t * streams + s
        g, now, before = 4 * row * n, (row + streams) * n, (row + (1 - direction) * streams) * n
        # Short loops over few arrays each are the ones that the compiler vectorises.
        for k in range(4):
            for j in range(lane(), n, lanes()):
                gates[g + k * n + j] += fed_back[(4 * s + k) * n + j]
        for j in range(lane(), n, lanes()):
            gates[g + j] = tanh32(gates[g + j])
        for k in range(2):
            at = g + (k + 1) * n
            for j in range(lane(), n, lanes()):
                gates[at + j] = sigmoid32(gates[at + j] + peepholes[k * n + j] * cells[before + j])
        for j in range(lane(), n, lanes()):
            cell = gates[g + j] * gates[g + n + j] + gates[g + 2 * n + j] * cells[before + j]
            cells[now + j] = clipped(cell, float32(cap))
        for j in range(lane(), n, lanes()):
            shown = sigmoid32(gates[g + 3 * n + j] + peepholes[2 * n + j] * cells[now + j])
            gates[g + 3 * n + j] = shown
            gated[row * n + j] = shown * tanh32(cells[now + j])


@kernel
def _retreat(
    s: int,
    streams: int,
    n: int,
    t: int,
    direction: int,
    lengths: I32,
    gated_deriv: F32,
    peepholes: F32,
    gate_cap: float,
    cell_cap: float,
    gates: F32,
    cells: F32,
    carried: F32,
    derivs: F32,
    peephole_derivs: F32,
) -> None:
    """Find frame t's gate derivatives. `carried` is what later steps add to the cells'."""
    if t < lengths[s]:
        row, one, cap = t * streams + s, float32(1), float32(gate_cap)
        g, now, before = 4 * row * n, (row + streams) * n, (row + (1 - direction) * streams) * n
        for j in range(lane(), n, lanes()):
            shown, squashed = gates[g + 3 * n + j], tanh32(cells[now + j])
            through = gated_deriv[s * n + j] * shown
            d_shown = through * squashed * (one - shown)
            d_cell = through * (one - squashed * squashed) + d_shown * peepholes[2 * n + j]
            carried[s * n + j] = clipped(carried[s * n + j] + d_cell, float32(cell_cap))
            derivs[g + 3 * n + j] = clipped(d_shown, cap)
        for j in range(lane(), n, lanes()):
            candidate, admitted = gates[g + j], gates[g + n + j]
            through = carried[s * n + j] * admitted
            derivs[g + j] = clipped(through * (one - candidate * candidate), cap)
            derivs[g + n + j] = clipped(through * candidate * (one - admitted), cap)
        for j in range(lane(), n, lanes()):
            kept = gates[g + 2 * n + j]
            through = carried[s * n + j] * kept
            d_kept = clipped(through * cells[before + j] * (one - kept), cap)
            derivs[g + 2 * n + j] = d_kept
            carried[s * n + j] = (
                through + d_kept * peepholes[n + j] + derivs[g + n + j] * peepholes[j]
            )
        for k in range(3):
            at, seen = g + (k + 1) * n, now if k == 2 else before
            for j in range(lane(), n, lanes()):
                peephole_derivs[(k * streams + s) * n + j] += derivs[at + j] * cells[seen + j]
