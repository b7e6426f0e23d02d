"""Each nnet1 component type: what its file form holds, and the rules that those fields obey."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.io.tokens import quote
from kaldi_py.nnet.components.activations import Sigmoid, Tanh
from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.components.softmax import OutputSoftmax, Softmax
from kaldi_py.nnet.descriptors import Source
from kaldi_py.nnet.document import MAX_CONTEXT, MAX_FLOAT, BadRecord, Record
from kaldi_py.nnet.nnet1 import lowering
from kaldi_py.nnet.nnet1.lowering import Place

Shapes = dict[str, tuple[int, ...]]

PARALLEL = "ParallelComponent"


def _same_dims(record: Record) -> None:
    if record["InputDim"] != record["OutputDim"]:
        raise BadRecord(
            f"<InputDim> {record['InputDim']} must equal <OutputDim> {record['OutputDim']}"
        )


@dataclass(frozen=True)
class ComponentType:
    """After its type and dimensions, a component holds its settings and then bare arrays."""

    lower: Callable[[Record, Place], Source]
    settings: dict[str, float] = field(default_factory=dict)
    """The tagged numbers, with their defaults."""
    weights: Callable[[Record], Shapes] = lambda record: {}
    integers: str | None = None
    """The name of its integer vector, if it has one."""
    check: Callable[[Record], None] = _same_dims
    info: str = ""
    """For nnet-info: a format whose names are fields. An array stands for its statistics."""


def _any_dims(record: Record) -> None:
    pass


def _matrix(record: Record) -> Shapes:
    return {"linearity": (record["OutputDim"], record["InputDim"])}


def _vectors(*names: str) -> Callable[[Record], Shapes]:
    return lambda record: dict.fromkeys(names, (record["OutputDim"],))


def _plain(make: Callable[[int], Component]) -> ComponentType:
    return ComponentType(lambda record, place: place.add(make(place.source.dim)))


def _check_blocks(record: Record) -> None:
    _same_dims(record)
    sizes = record["block_dims"]
    if (total := sizes.sum()) != record["OutputDim"] or sizes.min() < 1:
        raise BadRecord(
            f"the blocks must be positive and add up to <OutputDim> {record['OutputDim']}, "
            f"but add up to {total}"
        )


def _check_dropout(record: Record) -> None:
    _same_dims(record)
    if not 0 <= np.float32(record["DropoutRate"]) < 1:
        raise BadRecord(
            f"<DropoutRate> is {record['DropoutRate']:g}, but must be from 0 to under 1"
        )


def _check_splice(record: Record) -> None:
    offsets, dim = record["frame_offsets"].astype(np.int64), record["InputDim"]
    if len(offsets) * dim != record["OutputDim"]:
        raise BadRecord(
            f"{len(offsets)} offsets of {dim} inputs give {len(offsets) * dim} outputs, "
            f"but <OutputDim> is {record['OutputDim']}"
        )
    if abs(offsets).max() > MAX_CONTEXT:
        raise BadRecord(f"the offsets must be within {MAX_CONTEXT} frames")


def _check_copy(record: Record) -> None:
    columns = record["columns"]
    if len(columns) != record["OutputDim"]:
        raise BadRecord(
            f"it lists {len(columns)} columns, but <OutputDim> is {record['OutputDim']}"
        )
    if columns.min() < 1 or columns.max() > record["InputDim"]:
        raise BadRecord(f"the columns must be from 1 to <InputDim> {record['InputDim']}")


def _check_parallel(record: Record) -> None:
    inputs = [net.input_dim for net in record["nested"]]
    outputs = [net.output_dim for net in record["nested"]]
    if not inputs:
        raise BadRecord("it has no nested networks")
    if (sum(inputs), sum(outputs)) != (record["InputDim"], record["OutputDim"]):
        takes, gives = (f"{sum(d)} ({' + '.join(map(str, d))})" for d in (inputs, outputs))
        raise BadRecord(
            f"<InputDim> is {record['InputDim']} and <OutputDim> {record['OutputDim']}, but the "
            f"nested networks' inputs add up to {takes} and their outputs to {gives}"
        )


def _side_by_side(record: Record, place: Place) -> Source:
    outputs, start = [], place.source.start
    for number, net in enumerate(record["nested"], 1):
        columns = Source(place.source.node, start, net.input_dim)
        name = f"{place.name}.{number}."
        outputs.append(net.add_to(Place(place.graph, name, columns, place.learns)))
        start += net.input_dim
    return place.graph.add(place.name, None, *outputs)


def _lstm_shapes(cells: int, inputs: int, outputs: int) -> Shapes:
    return {
        "w_gifo_x_": (4 * cells, inputs),
        "w_gifo_r_": (4 * cells, outputs),
        "bias_": (4 * cells,),
        **{f"peephole_{gate}_c_": (cells,) for gate in "ifo"},
        "w_r_m_": (outputs, cells),
    }


def _recurrent(lower: Callable[[Record, Place], Source], *prefixes: str) -> ComponentType:
    def weights(record: Record) -> Shapes:
        outputs = record["OutputDim"] // len(prefixes)
        shapes = _lstm_shapes(record["CellDim"], record["InputDim"], outputs)
        return {prefix + name: shape for prefix in prefixes for name, shape in shapes.items()}

    def check(record: Record) -> None:
        record.dim("CellDim")
        if record["OutputDim"] % len(prefixes):
            raise BadRecord(f"<OutputDim> is {record['OutputDim']}, but must be even")

    settings = {"CellDim": 0, "LearnRateCoef": 1.0, "BiasLearnRateCoef": 1.0}
    settings |= {"CellClip": 50.0, "DiffClip": 1.0, "CellDiffClip": 0.0, "GradClip": 250.0}
    info = (
        f"cell-dim {'2x' * (len(prefixes) == 2)}{{CellDim}} ( learn_rate_coef_ {{LearnRateCoef}}, "
        "bias_learn_rate_coef_ {BiasLearnRateCoef}, cell_clip_ {CellClip}, diff_clip_ {DiffClip}, "
        "grad_clip_ {GradClip} )"
    )
    for prefix in prefixes:
        info += {"": "", "f_": "\n  Forward Direction weights:"}.get(
            prefix, "\n  Backward Direction weights:"
        )
        for name in _lstm_shapes(1, 1, 1):
            info += f"\n  {prefix}{name}{{grad}}  {{{prefix}{name}}}"
    return ComponentType(lower, settings, weights, check=check, info=info)


_LINEARITY_INFO = "\n  linearity{grad}{linearity}, lr-coef {LearnRateCoef}"

TYPES = {
    "AffineTransform": ComponentType(
        lowering.affine,
        {"LearnRateCoef": 1.0, "BiasLearnRateCoef": 1.0, "MaxNorm": 0.0},
        lambda record: _matrix(record) | _vectors("bias")(record),
        check=_any_dims,
        info=_LINEARITY_INFO
        + ", max-norm {MaxNorm}\n  bias{grad}{bias}, lr-coef {BiasLearnRateCoef}",
    ),
    "LinearTransform": ComponentType(
        lowering.linear, {"LearnRateCoef": 1.0}, _matrix, check=_any_dims, info=_LINEARITY_INFO
    ),
    "Sigmoid": _plain(Sigmoid),
    "Tanh": _plain(Tanh),
    "ParametricRelu": ComponentType(
        lowering.parametric_relu,
        {"AlphaLearnRateCoef": 0.0, "BetaLearnRateCoef": 0.0},
        _vectors("alpha", "beta"),
        info="\n  alpha{grad}{alpha}, alpha-lr-coef {AlphaLearnRateCoef}"
        "\n  beta{grad}{beta}, beta-lr-coef {BetaLearnRateCoef}",
    ),
    "Softmax": _plain(OutputSoftmax),
    "HiddenSoftmax": _plain(Softmax),
    "BlockSoftmax": ComponentType(
        lowering.block_softmax,
        integers="block_dims",
        check=_check_blocks,
        info="\n  softmax-dims {block_dims}",
    ),
    "Dropout": ComponentType(
        lowering.dropout,
        {"DropoutRate": 0.5},
        check=_check_dropout,
        info="<DropoutRate> {DropoutRate}",
    ),
    "Splice": ComponentType(
        lowering.splice,
        integers="frame_offsets",
        check=_check_splice,
        info="\n  frame_offsets [ {frame_offsets}]",
    ),
    "Copy": ComponentType(
        lowering.copy, integers="columns", check=_check_copy, info="\n  min {min}, max {max}"
    ),
    "AddShift": ComponentType(
        lowering.shift,
        {"LearnRateCoef": 1.0},
        _vectors("shift_data"),
        info="\n  shift_data{grad}{shift_data}, lr-coef {LearnRateCoef}",
    ),
    "Rescale": ComponentType(
        lowering.rescale,
        {"LearnRateCoef": 1.0},
        _vectors("scale_data"),
        info="\n  scale_data{grad}{scale_data}, lr-coef {LearnRateCoef}",
    ),
    "LengthNormComponent": ComponentType(lowering.length_norm),
    "LstmProjected": _recurrent(lowering.lstm, ""),
    "BlstmProjected": _recurrent(lowering.blstm, "f_", "b_"),
    PARALLEL: ComponentType(_side_by_side, check=_check_parallel),
}

_BY_MARKER = {f"<{name.lower()}>": name for name in TYPES} | {
    "<lengthnorm>": "LengthNormComponent",
    "<lstmprojectedstreams>": "LstmProjected",
    "<blstmprojectedstreams>": "BlstmProjected",
}


def new_record(marker: str, input_dim: int = 0, output_dim: int = 0) -> Record:
    """Start a component from its opening token, in any letter case, with the default settings."""
    if not (name := _BY_MARKER.get(marker.lower())):
        known = " ".join(f"<{name}>" for name in TYPES)
        raise BadRecord(
            f"{quote(marker)} is not a supported component; the nnet1 types are {known}"
        )
    return Record(name, {"InputDim": input_dim, "OutputDim": output_dim, **TYPES[name].settings})


def check_settings(record: Record) -> None:
    """Check all but the weights. Afterwards the weights' shapes can be trusted."""
    record.dim("InputDim"), record.dim("OutputDim")
    for name in TYPES[record.type].settings:
        record.number(name, 0 if name.endswith("Coef") else -MAX_FLOAT, MAX_FLOAT)
    TYPES[record.type].check(record)


def check_weights(record: Record) -> None:
    for name, shape in TYPES[record.type].weights(record).items():
        if record[name].shape != shape:
            found, wanted = (" x ".join(map(str, s)) for s in (record[name].shape, shape))
            raise BadRecord(f"its {name} has {found} values, but its dimensions need {wanted}")
        if not np.isfinite(record[name]).all():
            raise BadRecord(f"its {name} holds a NaN or an infinity")
