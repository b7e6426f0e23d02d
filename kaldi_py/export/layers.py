"""Each component's forward pass, as ONNX operators on a matrix of frames."""

import numpy as np

from kaldi_py.export.builder import Builder
from kaldi_py.nnet.components import activations, gates, linear, norms, pooling, softmax
from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.components.convolution import Convolution
from kaldi_py.nnet.components.modes import TwoModes
from kaldi_py.nnet.components.norms import MEAN_SQUARE_FLOOR


class NotExportable(Exception):
    """The message completes "it cannot be exported, because"."""


def apply(op: Builder, component: Component, x: str) -> str:
    match component:
        case TwoModes(frozen=frozen):
            return apply(op, frozen, x)
        case linear.Affine(weights=weights):
            return _affine(op, x, weights.stored)
        case linear.Linear(weights=weights):
            return op("MatMul", x, weights.stored.T)
        case linear.Scale(vector=vector):
            return op("Mul", x, np.resize(vector.stored, component.input_dim))
        case linear.Shift(vector=vector):
            return op("Add", x, np.resize(vector.stored, component.input_dim))
        case linear.ScaleShift(scale=scale, shift=shift):
            return apply(op, shift, apply(op, scale, x))
        case linear.Multiply(factor=factor):
            return x if factor == 1 else op("Mul", x, float(factor))
        case linear.Permute(columns=columns):
            return op("Gather", x, columns.stored, axis=1)
        case linear.SumBlocks(output_dim=dim, scale=scale):
            blocks = op("Reshape", x, [0, -1, dim])
            return op("Mul", op("ReduceSum", blocks, [1], keepdims=0), float(scale))
        case linear.SumGroup(sizes=sizes):
            places = np.arange(sizes.max())
            members = np.where(
                places < sizes[:, None], component.starts.stored[:-1, None] + places, -1
            )
            grouped = op("Gather", op("Pad", x, [0, 0, 0, 1]), members, axis=1)
            return op("ReduceSum", grouped, [2], keepdims=0)
        case Convolution():
            return _convolution(op, component, x)
        case gates.Product(output_dim=dim):
            return op("ReduceProd", op("Reshape", x, [0, -1, dim]), axes=[1], keepdims=0)
        case activations.Relu():
            return op("Relu", x)
        case activations.Tanh():
            return op("Tanh", x)
        case activations.Sigmoid():
            return op("Sigmoid", x)
        case activations.ParametricRelu(above=above, below=below):
            return op("Mul", x, op("Where", op("Less", x, 0.0), below.stored, above.stored))
        case norms.Pnorm():
            return _pnorm(op, component, x)
        case norms.Normalize(target_rms=rms):
            return op("Div", x, _rms_ratio(op, x, rms))
        case norms.BlockNormalize():
            return _block_normalize(op, component, x)
        case softmax.Softmax(floor=floor):
            y = op("Softmax", x, axis=1)
            return op("Max", y, floor) if floor else y
        case softmax.LogSoftmax():
            return op("LogSoftmax", x, axis=1)
        case softmax.BlockSoftmax(blocks=blocks):
            parts = [op("Softmax", op.columns(x, b.start, b.stop), axis=1) for b in blocks]
            return op("Concat", *parts, axis=1)
        case pooling.Moments() | pooling.MeanAndDeviation():
            raise NotExportable("it pools statistics over time")
    if component.sees_sequences:
        raise NotExportable("it is not feed-forward")
    raise NotExportable("there is no ONNX form for it")


def _affine(op: Builder, x: str, weights: np.ndarray) -> str:
    return op("Gemm", x, weights[:, :-1], weights[:, -1], transB=1)


def _convolution(op: Builder, layer: Convolution, x: str) -> str:
    weights = layer.weights.stored
    # A tap of -1 takes the last position, which the padding fills with zeros.
    positions = op("Reshape", op("Pad", x, [0, 0, 0, layer.channels]), [0, -1, layer.channels])
    patches = op("Gather", positions, layer.taps.stored, axis=1)
    y = _affine(op, op("Reshape", patches, [-1, weights.shape[1] - 1]), weights)
    return op("Reshape", y, [-1, layer.output_dim])


def _pnorm(op: Builder, layer: norms.Pnorm, x: str) -> str:
    groups = op("Reshape", x, [0, layer.output_dim, layer.group])
    if layer.p == 2:
        return op("ReduceL2", groups, axes=[2], keepdims=0)
    sizes = op("Abs", groups)
    largest = op("Max", op("ReduceMax", sizes, axes=[2]), float(np.finfo(np.float32).tiny))
    total = op("ReduceSum", op("Pow", op("Div", sizes, largest), float(layer.p)), [2])
    return op("Flatten", op("Mul", largest, op("Pow", total, 1 / layer.p)))


def _rms_ratio(op: Builder, x: str, target: float) -> str:
    """Return each row's root mean square over the target."""
    relative = op("Div", op("ReduceMean", op("Mul", x, x), axes=[1]), float(target) ** 2)
    return op("Sqrt", op("Max", relative, MEAN_SQUARE_FLOOR))


def _block_normalize(op: Builder, layer: norms.BlockNormalize, x: str) -> str:
    blocks, target = op("Reshape", x, [-1, layer.block.input_dim]), float(layer.block.target_rms)
    ratio = _rms_ratio(op, blocks, target)
    y = op("Div", blocks, ratio)
    if layer.add_log_rms:
        y = op("Concat", y, op("Log", op("Mul", ratio, target)), axis=1)
    return op("Reshape", y, [-1, layer.output_dim])
