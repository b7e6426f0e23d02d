"""What a computation costs in arithmetic and in memory."""

from collections import Counter

import numpy as np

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
    operations_of,
    sources_of,
)


def count_operations(computation: Computation) -> tuple[int, int]:
    """Return the floating-point operations of the forward pass and of the backward pass."""
    matrices, forward, backward = computation.matrices, 0, 0
    for operation in (op for command in computation.forward for op in operations_of(command)):
        target = matrices[operation.target]
        rows = len(target.indexes)
        if isinstance(operation, Propagate) and (component := operation.node.component):
            work = rows * component.operations_per_row()
            learns = any(parameter.learning for parameter in component.parameters())
            passes = matrices[operation.source].has_deriv + (
                learns and computation.request.parameter_derivs
            )
            forward, backward = forward + work, backward + work * passes * target.has_deriv
        elif isinstance(operation, Pool):
            work = (rows + len(matrices[operation.source].indexes)) * target.width
            forward, backward = forward + work, backward + work * target.has_deriv
        elif isinstance(operation, Gather):
            for term in operation.terms:
                span = term.rows
                used = span.end - span.begin if isinstance(span, Span) else int((span >= 0).sum())
                scaling = term.scale != 1 and term.matrix is not None
                forward += used * term.dim * (term.add + scaling)
                backward += used * term.dim * (1 + scaling) * term.has_deriv
    return forward, backward


def peak_bytes(computation: Computation) -> int:
    """Return the most that the matrices and their derivatives take at once.

    Weights, and what components keep or use for themselves, are not counted.
    """
    memory = _Memory(computation)
    for matrix in (*computation.inputs.values(), *computation.carried.values()):
        memory.hold(("value", matrix), memory.allocate(matrix))
    for command in computation.forward:
        if isinstance(command, Release):
            memory.drop(("value", command.matrix))
        for operation in operations_of(command):
            memory.forward(operation)
    outputs = set(computation.outputs.values())
    for matrix in set(range(len(computation.matrices))) - outputs:
        memory.drop(("value", matrix))
    for matrix in outputs:
        memory.hold_deriv(matrix)
    for command in computation.backward:
        operations = list(operations_of(command))
        for operation in operations:
            for source in sources_of(operation):
                memory.hold_deriv(source)
        for operation in operations:
            for role in ("deriv", "saved input", "saved output"):
                memory.drop((role, operation.target))
    return memory.peak


class _Memory:
    """Counts the holders of each allocation, as the interpreter does."""

    def __init__(self, computation: Computation) -> None:
        self._matrices = computation.matrices
        self._step_rows = {
            operation.target: int(np.diff(s.starts).max())
            for loop in computation.forward
            if isinstance(loop, Loop)
            for s in loop.stages
            for operation in s.operations
            if not isinstance(operation, Store)
        }
        self._sizes: list[int] = []
        self._held: dict[tuple[str, int], int] = {}
        self._holders: Counter[int] = Counter()
        self._total = self.peak = 0

    def allocate(self, number: int, every_step: bool = False) -> int:
        matrix = self._matrices[number]
        rows = len(matrix.indexes)
        self._sizes.append(
            4 * matrix.width * (rows if every_step else self._step_rows.get(number, rows))
        )
        return len(self._sizes) - 1

    def hold(self, holder: tuple[str, int], allocation: int) -> None:
        self._held[holder] = allocation
        self._total += 0 if self._holders[allocation] else self._sizes[allocation]
        self._holders[allocation] += 1
        self.peak = max(self.peak, self._total)

    def hold_deriv(self, matrix: int) -> None:
        if self._matrices[matrix].has_deriv and ("deriv", matrix) not in self._held:
            self.hold(("deriv", matrix), self.allocate(matrix))

    def drop(self, holder: tuple[str, int]) -> None:
        if (allocation := self._held.pop(holder, None)) is not None:
            self._holders[allocation] -= 1
            self._total -= 0 if self._holders[allocation] else self._sizes[allocation]

    def forward(self, operation: Operation) -> None:
        target = self._matrices[operation.target]
        # A loop that will run backward keeps the values of all its steps.
        allocation = self.allocate(operation.target, every_step=target.has_deriv)
        if isinstance(operation, Gather) and operation.shares:
            allocation = self._held.get(("value", sources_of(operation)[0]), allocation)
        elif isinstance(operation, Propagate):
            source = self._held["value", operation.source]
            if operation.in_place and self._matrices[operation.source].width == target.width:
                allocation = source
            if target.has_deriv:
                self.hold(("saved input", operation.target), source)
                self.hold(("saved output", operation.target), allocation)
        self.hold(("value", operation.target), allocation)
