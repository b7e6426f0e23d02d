"""Runs a computation on NumPy or CuPy arrays."""

import copy
from collections import Counter
from collections.abc import Iterator
from types import ModuleType

import numpy as np

from kaldi_py.backend.arrays import F32, Array, array_module
from kaldi_py.nnet.compiler.computation import (
    Command,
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
)
from kaldi_py.nnet.components.base import Run, Step
from kaldi_py.nnet.indexes import time_of
from kaldi_py.nnet.parameters import OnlineFisher, Parameter
from kaldi_py.nnet.runtime import native_loop
from kaldi_py.nnet.runtime.copies import add_term_deriv, copy_term, pool, pool_deriv


class Execution:
    """One forward pass and, if the request asked for derivatives, its backward pass."""

    def __init__(self, computation: Computation, run: Run) -> None:
        self._computation, self._matrices, self._run = computation, computation.matrices, run
        self._xp: ModuleType = np
        self._values: dict[int, F32] = {}
        self._derivs: dict[int, F32] = {}
        self._saved: dict[tuple[int, int], tuple[F32, F32, Step]] = {}
        self._deferred: dict[Parameter, list[tuple[F32, F32]]] = {}
        self._with_deriv: Array = None
        """Under a limit on derivative times, the rows of the current backprop that are inside."""
        self.kept: dict[str, F32] = {}
        """After the forward pass, what the next segment of a stream is to be given."""

    def forward(
        self, inputs: dict[str, F32], carried: dict[str, F32] | None = None
    ) -> dict[str, F32]:
        computation = self._computation
        self._values = {matrix: inputs[name] for name, matrix in computation.inputs.items()}
        self._values |= {computation.carried[name]: x for name, x in (carried or {}).items()}
        self._xp = array_module(next(iter(self._values.values()), np.zeros(0)))
        for command in computation.forward:
            if isinstance(command, Release):
                self._values.pop(command.matrix, None)
            elif not (isinstance(command, Loop) and self._run_natively(command)):
                for operation, first, end in self._calls(command):
                    self._values[operation.target] = self._forward(operation, first, end)
        values, self._values = self._values, {}
        self.kept = {name: values[matrix] for name, matrix in computation.kept.items()}
        return {name: values[matrix] for name, matrix in computation.outputs.items()}

    def backward(self, output_derivs: dict[str, F32]) -> dict[str, F32]:
        """Call the run's update for each parameter, and return the wanted input derivatives.

        The given matrices are overwritten. A derivative may stop short of the last rows, which
        are then zero and cost nothing.
        """
        computation = self._computation
        for name, deriv in output_derivs.items():
            self._add_deriv(computation.outputs[name], deriv)
        run = self._backward_run()
        for command in computation.backward:
            for operation, first, end in self._calls(command, backward=True):
                if self._matrices[operation.target].has_deriv:
                    self._backward(operation, first, end, run)
        for parameter, calls in self._deferred.items():
            if calls and self._run.update:
                self._run.update(parameter, *self._stacked(calls))
        self._saved.clear()
        return {
            name: self._full_deriv(matrix, len(self._matrices[matrix].indexes))
            for name, matrix in computation.inputs.items()
            if name in computation.request.input_derivs
        }

    def _run_natively(self, loop: Loop) -> bool:
        """Run the loop in compiled code if that can be done, and return whether it was."""
        run, operations = self._run, list(operations_of(loop))
        observed = run.watch or run.statistics is not None or run.activations is not None
        if (
            self._xp is not np
            or observed
            or any(self._matrices[operation.target].has_deriv for operation in operations)
            or not native_loop.can_run(op.node for op in operations if isinstance(op, Propagate))
        ):
            return False
        self._values |= native_loop.run_loop(loop, self._matrices, self._values)
        return True

    def _calls(
        self, command: Command, backward: bool = False
    ) -> Iterator[tuple[Operation, int, int]]:
        """Yield each operation to run, with its first row and the end of its rows."""
        if isinstance(command, Loop):
            order = slice(None, None, -1 if backward else 1)
            stages = [(s.starts.tolist(), s.operations[order]) for s in command.stages[order]]
            for step in range(command.steps)[order]:
                for starts, operations in stages:
                    if (first := starts[step]) < (end := starts[step + 1]):
                        for operation in operations:
                            yield operation, first, end
        elif not isinstance(command, Release):
            yield command, 0, len(self._matrices[command.target].indexes)

    def _forward(self, operation: Operation, first: int, end: int) -> F32:
        if isinstance(operation, Gather):
            return self._gather(operation, first, end)
        x, matrix = self._values[operation.source], self._matrices[operation.target]
        if isinstance(operation, Propagate):
            node, run = operation.node, self._run
            assert node.component
            step = Step(
                run,
                node.name,
                matrix.indexes[first:end],
                self._computation.request.lengths,
                self._matrices[operation.source].has_deriv,
                operation.in_place,
            )
            y = node.component.propagate(x, step)
            if matrix.has_deriv:
                self._saved[operation.target, first] = x, y, step
            if run.watch:
                run.watch(node.name, "value", y)
            return y
        if isinstance(operation, Pool):
            return pool(operation, x)
        if not first:
            self._values[operation.target] = self._xp.empty(
                (len(matrix.indexes), matrix.width), np.float32
            )
        self._values[operation.target][first:end] = x
        return self._values[operation.target]

    def _gather(self, gather: Gather, first: int, end: int) -> F32:
        terms = gather.terms
        if gather.shares:
            term, terms = terms[0], terms[1:]
            assert term.matrix is not None and isinstance(term.rows, Span)
            row = first + term.rows.shift - self._origin(term, first)
            target = self._values[term.matrix][row : row + end - first]
            if term.scale != 1:
                target *= np.float32(term.scale)
        else:
            target = self._xp.empty((end - first, self._matrices[gather.target].width), np.float32)
        for term in terms:
            # In the first steps of a loop, a matrix that is not read yet may not exist.
            source = None if term.matrix is None else self._values.get(term.matrix, target)
            copy_term(term, source, target, first, self._origin(term, first))
        return target

    def _origin(self, term: Term, first: int) -> int:
        """Return the number of the first row that the term's matrix holds now."""
        return first if term.matrix is not None and self._matrices[term.matrix].in_step else 0

    def _backward(self, operation: Operation, first: int, end: int, run: Run) -> None:
        if isinstance(operation, Store):
            if operation.target in self._derivs:
                rows = len(self._matrices[operation.target].indexes)
                whole = self._full_deriv(operation.target, rows)
                if self._matrices[operation.source].has_deriv:
                    self._add_deriv(operation.source, whole[first:end])
                if not first:
                    del self._derivs[operation.target]
            return
        deriv = self._derivs.pop(operation.target, None)
        if deriv is None:
            # A step that nothing depends on still has its rows in the stacked update.
            if not self._matrices[operation.target].in_step or isinstance(operation, Gather):
                return
            deriv = self._xp.zeros(
                (end - first, self._matrices[operation.target].width), np.float32
            )
        if not self._limit_times(operation.target, deriv, first):
            return
        if isinstance(operation, Gather):
            self._scatter(operation, deriv, first, end)
        elif isinstance(operation, Pool):
            rows = len(self._matrices[operation.source].indexes)
            self._add_deriv(operation.source, pool_deriv(operation, deriv, rows))
        else:
            assert operation.node.component
            x, y, step = self._saved.pop((operation.target, first))
            step.run, rows = run, len(deriv)
            if run.watch:
                run.watch(step.node, "deriv", deriv)
            x_deriv = operation.node.component.backprop(x[:rows], y[:rows], deriv, step)
            if step.wants_input_deriv and x_deriv is not None:
                self._add_deriv(operation.source, x_deriv)

    def _limit_times(self, matrix: int, deriv: F32, first: int) -> bool:
        """Zero the rows that the request denies a derivative; return whether any are left."""
        self._with_deriv = None
        if limits := self._computation.request.deriv_times:
            t = time_of(self._matrices[matrix].indexes[first : first + len(deriv)])
            inside = (limits[0] <= t) & (t <= limits[1])
            if not inside.any():
                return False
            if not inside.all():
                self._with_deriv = self._xp.asarray(np.flatnonzero(inside))
                deriv[self._xp.asarray(np.flatnonzero(~inside))] = 0
        return True

    def _scatter(self, gather: Gather, gathered: F32, first: int, end: int) -> None:
        for term in reversed(gather.terms):
            if not term.has_deriv or term.matrix is None:
                continue
            source = self._matrices[term.matrix]
            rows = end - first if source.in_step else len(source.indexes)
            if (
                isinstance(term.rows, Span)
                and term.rows == (0, len(source.indexes), 0)
                and (rows, source.width) == gathered.shape
                and term.dim == source.width
                and source.in_step == self._matrices[gather.target].in_step
                and term.matrix not in self._derivs
            ):
                spare = term is gather.terms[0] and term.scale == 1
                self._derivs[term.matrix] = gathered if spare else gathered * np.float32(term.scale)
            else:
                deriv = self._full_deriv(term.matrix, rows)
                add_term_deriv(term, gathered, deriv, first, self._origin(term, first))

    def _add_deriv(self, matrix: int, deriv: F32) -> None:
        if (other := self._derivs.get(matrix)) is not None:
            deriv, other = (deriv, other) if len(deriv) >= len(other) else (other, deriv)
            deriv[: len(other)] += other
        self._derivs[matrix] = deriv

    def _full_deriv(self, matrix: int, rows: int) -> F32:
        if matrix not in self._derivs or len(self._derivs[matrix]) < rows:
            self._add_deriv(
                matrix, self._xp.zeros((rows, self._matrices[matrix].width), np.float32)
            )
        return self._derivs[matrix]

    def _backward_run(self) -> Run:
        """Return a run whose update puts off the parameters that are used more than once."""
        uses = Counter(
            parameter
            for command in self._computation.backward
            for operation in operations_of(command)
            if isinstance(operation, Propagate) and operation.node.component
            for parameter in [*operation.node.component.parameters()]
            * (1 + isinstance(command, Loop))
        )
        self._deferred = {parameter: [] for parameter, count in uses.items() if count > 1}
        if not (self._run.update and (self._deferred or self._computation.request.deriv_times)):
            return self._run
        run = copy.copy(self._run)
        run.update, run.random = self._update, self._run.random
        return run

    def _update(self, parameter: Parameter, inputs: F32, derivs: F32) -> None:
        assert self._run.update
        # Where the rows are not frames, those without a derivative have already added nothing.
        fisher = parameter.learning and parameter.learning.fisher
        by_frame = not (isinstance(fisher, OnlineFisher) and fisher.of_gradient)
        if self._with_deriv is not None and fisher and by_frame:
            inputs, derivs = inputs[self._with_deriv], derivs[self._with_deriv]
        if parameter in self._deferred:
            self._deferred[parameter].append((inputs[: len(derivs)], derivs))
        else:
            self._run.update(parameter, inputs, derivs)

    def _stacked(self, calls: list[tuple[F32, F32]]) -> Iterator[F32]:
        return (self._xp.concatenate(parts[::-1]) for parts in zip(*calls, strict=True))
