"""Descriptions of a network's parameters, gradients and buffers, nested networks included."""

from collections.abc import Callable, Mapping

import numpy as np

from kaldi_py.backend.arrays import F32, to_host
from kaldi_py.nnet.document import Record
from kaldi_py.nnet.graph import INPUT
from kaldi_py.nnet.nnet1.network import NAME, Nnet1
from kaldi_py.nnet.nnet1.types import TYPES

_BLOCK = 1 << 15


def moments(values: F32, sign: int = 1) -> str:
    """Describe the distribution of sign * values."""
    rows = np.atleast_2d(to_host(values))
    least, most, count = float(rows.min()), float(rows.max()), rows.size
    step = max(_BLOCK // rows.shape[1], 1)
    blocks = [rows[start : start + step] for start in range(0, len(rows), step)]
    # In this unit, fourth powers fit a float32.
    unit = max(abs(least), abs(most)) or 1.0
    sums = np.zeros(3)
    with np.errstate(all="ignore"):
        mean = least if least == most else sum(float(block.sum()) for block in blocks) / count
        for block in blocks:
            centred = ((block - mean) / (sign * unit)).ravel()
            squares = centred * centred
            pairs = (centred, centred), (squares, centred), (squares, squares)
            sums += [np.einsum("i,i", *pair) for pair in pairs]
        variance, third, fourth = sums / count
        least, most = sorted([sign * least, sign * most])
        return (
            f" ( min {least:g}, max {most:g}, mean {sign * mean:g}, "
            f"stddev {unit * np.sqrt(variance):g}, skewness {third / variance**1.5:g}, "
            f"kurtosis {fourth / variance**2 - 3:g} ) "
        )


def _fields(record: Record, grad: str = "") -> str:
    kind = TYPES[record.type]
    shown = {name: f"{record[name]:g}" for name in kind.settings}
    shown |= {name: moments(record[name]) for name in kind.weights(record)}
    if kind.integers:
        numbers = record[kind.integers].tolist()
        shown[kind.integers] = "".join(f"{number} " for number in numbers)
        shown |= {"min": str(min(numbers) - 1), "max": str(max(numbers) - 1)}
    return kind.info.format(grad=grad, **shown)


def _nested(record: Record, title: str, show: Callable[[int, Nnet1], str]) -> str:
    nets = enumerate(record.fields.get("nested", ()), 1)
    return "".join(f"\nnested_{title} #{i} {{\n{show(i, net)}}}" for i, net in nets)


def describe(net: Nnet1) -> str:
    text = f"num-components {len(net.components)}\n"
    if net.components:
        text += f"input-dim {net.input_dim}\noutput-dim {net.output_dim}\n"
        text += f"number-of-parameters {net.num_parameters() / 1e6:g} millions\n"
    for number, record in enumerate(net.components, 1):
        text += (
            f"component {number} : <{record.type}>, input-dim {record['InputDim']}, "
            f"output-dim {record['OutputDim']}, {_fields(record)}"
            f"{_nested(record, 'network', lambda _, nested: describe(nested))}\n"
        )
    return text


def describe_gradient(gradient: Nnet1) -> str:
    """Describe a network that holds a gradient in place of its weights."""
    return "".join(
        f"Component {number} : <{record.type}>, "
        f"{_fields(record, '_grad') if gradient.weight_fields(record) else ''}"
        f"{_nested(record, 'gradient', lambda _, nested: describe_gradient(nested))}\n"
        for number, record in enumerate(gradient.components, 1)
    )


def describe_buffers(
    net: Nnet1, statistics: Mapping[str, str], backward: bool, prefix: str = NAME
) -> str:
    """List the `moments` of each component's output or of its derivative, given by node name."""
    what, title = ("diff-output", "backpropagate") if backward else ("output", "propagate")
    text = ""
    if prefix == NAME and INPUT in statistics:
        text = f"[0] {what} of <Input> {statistics[INPUT]}\n"
    for number, record in enumerate(net.components, 1):
        name = f"{prefix}{number}"
        # A BLSTM is a node for each direction.
        found = "".join(statistics.get(name + half, "") for half in ("", "f", "b"))

        def branch(i: int, nested: Nnet1, name: str = name) -> str:
            return describe_buffers(nested, statistics, backward, f"{name}.{i}.")

        text += f"[{number}] {what} of <{record.type}>{found}{_nested(record, title, branch)}\n"
    return text
