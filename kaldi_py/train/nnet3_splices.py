"""Lets a bottleneck layer read its wide input where it lies, instead of from a spliced copy.

In a TDNN-F those copies and their derivatives are the largest matrices of a step.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.backend.blas import add_product
from kaldi_py.nnet.components.base import Step
from kaldi_py.nnet.components.linear import Linear, learns
from kaldi_py.nnet.computation import Computation, Gather, Propagate, Span, operations_of


class SplicedRows:
    """Ranges of one matrix's rows, side by side."""

    def __init__(self, source: F32, starts: Sequence[int], count: int) -> None:
        self.parts = [source[start : start + count] for start in starts]
        self.shape = count, len(starts) * source.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def with_columns(self, matrix: F32) -> list[tuple[F32, F32]]:
        """Pair each part with the columns that belong to it in a matrix as wide as the whole."""
        dim = self.shape[1] // len(self.parts)
        return [(part, matrix[:, k * dim : (k + 1) * dim]) for k, part in enumerate(self.parts)]

    def __matmul__(self, matrix: F32) -> F32:
        (first, factor), *others = self.with_columns(matrix.T)
        product = first @ factor.T
        for part, factor in others:
            add_product(product, part, factor.T)
        return product

    def copy(self) -> F32:
        return np.concatenate(self.parts, axis=1)


class _SplicedLinear(Linear):
    """For a run whose update takes `SplicedRows`."""

    def __init__(self, layer: Linear, starts: Sequence[int]) -> None:
        super().__init__(layer.weights)
        self._starts = starts

    def propagate(self, x: F32, step: Step) -> F32:
        step.memo = x
        return SplicedRows(x, self._starts, len(step.indexes)) @ self.weights.values.T

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        x, x_deriv = step.memo, None
        if step.wants_input_deriv:
            x_deriv = np.zeros(x.shape, np.float32)
            targets = SplicedRows(x_deriv, self._starts, len(y_deriv))
            for part, weights in targets.with_columns(self.weights.values):
                add_product(part, y_deriv, weights)
        if learns(self.weights, step) and step.run.update:
            inputs: Any = SplicedRows(x, self._starts, len(y_deriv))
            step.run.update(self.weights, inputs, y_deriv)
        return x_deriv


def read_in_place(computation: Computation) -> None:
    """Rewrite a computation for the CPU that has not been optimised yet."""
    if computation.request.deriv_times:
        return
    # The executor stacks the rows of a layer that is used twice, and that takes plain matrices.
    uses = Counter(
        id(operation.node.component)
        for command in computation.forward
        for operation in operations_of(command)
        if isinstance(operation, Propagate)
    )
    commands = computation.forward
    for i in reversed(range(len(commands) - 1)):
        gather, product = commands[i : i + 2]
        if (
            isinstance(gather, Gather)
            and isinstance(product, Propagate)
            and product.source == gather.target
            and type(layer := product.node.component) is Linear
            and uses[id(layer)] == 1
            and gather.terms[0].dim >= layer.output_dim
            and (splice := _as_splice(gather, computation))
        ):
            node = replace(product.node, component=_SplicedLinear(layer, splice[1]))
            commands[i : i + 2] = [Propagate(product.target, splice[0], node)]


def _as_splice(gather: Gather, computation: Computation) -> tuple[int, list[int]] | None:
    """Return the source and the first rows, if the gather only puts row ranges side by side."""
    if (source := gather.terms[0].matrix) is None or len(gather.terms) < 2:
        return None
    held, made = computation.matrices[source], computation.matrices[gather.target]
    starts = [
        term.rows.shift
        for k, term in enumerate(gather.terms)
        if isinstance(term.rows, Span)
        and term.rows[:2] == (0, len(made.indexes))
        and (term.matrix, term.dim, term.column) == (source, held.width, k * held.width)
        and (term.scale, term.has_deriv) == (1, held.has_deriv)
    ]
    return (source, starts) if len(starts) == len(gather.terms) else None
