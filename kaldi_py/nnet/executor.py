"""Runs a computation on NumPy or CuPy arrays."""

import numpy as np

from kaldi_py.backend.arrays import F32, I32, array_module
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Run, Step
from kaldi_py.nnet.computation import (
    Backprop,
    Command,
    Computation,
    Gather,
    Propagate,
    Release,
    Scatter,
)


class Execution:
    """One forward pass and, if the request asked for derivatives, its backward pass."""

    def __init__(self, computation: Computation, run: Run) -> None:
        self._computation, self._run = computation, run
        self._values: dict[int, F32] = {}
        self._derivs: dict[int, F32] = {}
        self._saved: dict[int, tuple[F32, F32, Step]] = {}
        self._to_save = {c.forward.target for c in computation.backward if isinstance(c, Backprop)}

    def forward(self, inputs: dict[str, F32]) -> dict[str, F32]:
        matrix_of = self._computation.matrix_of
        self._values = {matrix_of[name]: x for name, x in inputs.items() if name in matrix_of}
        for command in self._computation.forward:
            self._execute(command)
        return {name: self._values[matrix_of[name]] for name in self._computation.request.outputs}

    def backward(self, output_derivs: dict[str, F32]) -> dict[str, F32]:
        """Call the run's update for each parameter, and return the wanted input derivatives.

        The given matrices are overwritten. A derivative may stop short of the last rows, which
        are then zero and cost nothing.
        """
        matrix_of = self._computation.matrix_of
        for name, deriv in output_derivs.items():
            self._add_deriv(matrix_of[name], deriv)
        for command in self._computation.backward:
            self._execute(command)
        return {n: self._derivs[matrix_of[n]] for n in self._computation.request.input_derivs}

    def _execute(self, command: Command) -> None:
        match command:
            case Propagate(node, source, target, indexes, wants_input_deriv):
                assert node.component
                lengths = self._computation.request.lengths
                step = Step(self._run, node.name, indexes, lengths, wants_input_deriv)
                self._values[target] = node.component.propagate(self._values[source], step)
                if target in self._to_save:
                    self._saved[target] = self._values[source], self._values[target], step
            case Backprop(Propagate(node, source, target)):
                assert node.component
                x, y, step = self._saved.pop(target)
                y_deriv = self._derivs.pop(target)
                rows = len(y_deriv)
                x_deriv = node.component.backprop(x[:rows], y[:rows], y_deriv, step)
                if step.wants_input_deriv:
                    self._add_deriv(source, x_deriv)
            case Gather():
                self._gather(command)
            case Scatter():
                self._scatter(command)
            case Release(matrix):
                del self._values[matrix]

    def _add_deriv(self, matrix: int, deriv: F32) -> None:
        if (other := self._derivs.get(matrix)) is not None:
            deriv, other = (deriv, other) if len(deriv) >= len(other) else (other, deriv)
            deriv[: len(other)] += other
        self._derivs[matrix] = deriv

    def _gather(self, command: Gather) -> None:
        xp = array_module(self._values[command.pieces[0].matrix])
        self._values[command.target] = target = xp.empty(command.shape, np.float32)
        for piece in command.pieces:
            source = self._values[piece.matrix]
            _copy_rows(
                len(target), source, source.shape[1], piece.start, piece.dim,
                xp.asarray(piece.rows), piece.rows.shape[1],
                target, target.shape[1], piece.target_start,
            )  # fmt: skip

    def _scatter(self, command: Scatter) -> None:
        gathered, piece = self._derivs[command.gathered], command.piece
        xp = array_module(gathered)
        deriv = xp.zeros(command.shape, np.float32)
        _add_uses(
            len(deriv), deriv, deriv.shape[1], piece.start, piece.dim,
            xp.asarray(command.use_start), xp.asarray(command.uses), piece.rows.shape[1],
            gathered, *gathered.shape, piece.target_start,
        )  # fmt: skip
        self._add_deriv(piece.matrix, deriv)


@kernel
def _copy_rows(
    row: int,
    source: F32,
    source_width: int,
    start: int,
    dim: int,
    rows: I32,
    copies: int,
    target: F32,
    target_width: int,
    target_start: int,
) -> None:
    for k in range(copies):
        origin = rows[row * copies + k] * source_width + start
        for j in range(lane(), dim, lanes()):
            target[row * target_width + target_start + k * dim + j] = source[origin + j]


@kernel
def _add_uses(
    row: int,
    deriv: F32,
    width: int,
    start: int,
    dim: int,
    use_start: I32,
    uses: I32,
    copies: int,
    gathered: F32,
    gathered_rows: int,
    gathered_width: int,
    gathered_start: int,
) -> None:
    for u in range(use_start[row], use_start[row + 1]):
        user = uses[u] // copies
        if user < gathered_rows:
            origin = user * gathered_width + gathered_start + uses[u] % copies * dim
            for j in range(lane(), dim, lanes()):
                deriv[row * width + start + j] += gathered[origin + j]
