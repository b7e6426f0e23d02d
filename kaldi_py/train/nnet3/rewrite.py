"""Changes to a training computation that spare the CPU its largest copies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.backend.blas import add_product
from kaldi_py.nnet.compiler.computation import (
    Computation,
    Gather,
    Propagate,
    Span,
    operations_of,
    sources_of,
)
from kaldi_py.nnet.components.activations import Relu
from kaldi_py.nnet.components.base import Component, Step
from kaldi_py.nnet.components.convolution import Convolution
from kaldi_py.nnet.components.linear import Affine, Linear, learns
from kaldi_py.train.rules.tiles import TiledRows


def avoid_copies(computation: Computation) -> None:
    """Rewrite a computation that has not been optimised yet. Its update must take `TiledRows`."""
    _rectify_in_place(computation)
    if not computation.request.deriv_times:
        _read_splices_in_place(computation)


class _OverwritingRelu(Component):
    def __init__(self, relu: Relu) -> None:
        self._relu, self.input_dim, self.output_dim = relu, relu.input_dim, relu.output_dim

    def propagate(self, x: F32, step: Step) -> F32:
        step.may_overwrite = True
        return self._relu.propagate(x, step)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32:
        return self._relu.backprop(x, y, y_deriv, step)


def _rectify_in_place(computation: Computation) -> None:
    """Neither a product nor the ReLU after it needs the matrix between them to go backwards."""
    operations = [op for command in computation.forward for op in operations_of(command)]
    readers = Counter(matrix for op in operations for matrix in sources_of(op))
    readers.update(computation.outputs.values())
    steps = [command for command in computation.forward if isinstance(command, Propagate)]
    products = {s.target for s in steps if isinstance(s.node.component, Affine | Convolution)}
    for step in steps:
        is_spare = step.source in products and readers[step.source] == 1
        if is_spare and isinstance(relu := step.node.component, Relu):
            step.node = replace(step.node, component=_OverwritingRelu(relu))


class _SplicedLinear(Linear):
    def __init__(self, layer: Linear, starts: Sequence[int]) -> None:
        super().__init__(layer.weights)
        self._starts = starts

    def _spliced(self, x: F32, count: int) -> TiledRows:
        return TiledRows([[x[start : start + count] for start in self._starts]])

    def propagate(self, x: F32, step: Step) -> F32:
        step.memo = x
        return self._spliced(x, len(step.indexes)).times(self.weights.values.T)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        x, x_deriv = step.memo, None
        if step.wants_input_deriv:
            x_deriv = np.zeros(x.shape, np.float32)
            for _, columns, tile in self._spliced(x_deriv, len(y_deriv)).tiles:
                add_product(tile, y_deriv, self.weights.values[:, columns])
        if learns(self.weights, step) and step.run.update:
            inputs: Any = self._spliced(x, len(y_deriv))
            step.run.update(self.weights, inputs, y_deriv)
        return x_deriv


def _read_splices_in_place(computation: Computation) -> None:
    """Let a bottleneck layer read its wide input where it lies, and not from a spliced copy."""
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
