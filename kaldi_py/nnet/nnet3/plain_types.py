"""The component types that have no parameters and no randomness."""

from collections.abc import Callable

import numpy as np

from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.components.batch_norm import BatchNorm
from kaldi_py.nnet.components.gates import Product, Truncation, TruncationLimits
from kaldi_py.nnet.components.linear import Multiply, Permute, SumBlocks
from kaldi_py.nnet.components.norms import BlockNormalize, Normalize
from kaldi_py.nnet.components.pooling import MeanAndDeviation, Moments
from kaldi_py.nnet.components.repair import Repair, RepairedRelu, RepairedSigmoid, RepairedTanh
from kaldi_py.nnet.components.softmax import LogSoftmax, Softmax
from kaldi_py.nnet.document import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    INTS,
    MAX_CONTEXT,
    MAX_DIM,
    VECTOR,
    BadRecord,
    Record,
)
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.fields import (
    ComponentType,
    Fields,
    Random,
    block_dim,
    divisor,
    filled,
    optional,
    shaped,
    unless,
)
from kaldi_py.nnet.nnet3.layers import Extraction, Layer, Pooling
from kaldi_py.nnet.nnet3.summaries import dims, settings, share

_AVERAGES = {"ValueAvg": VECTOR, "DerivAvg": VECTOR, "Count": DOUBLE, "OderivRms": VECTOR}
_COUNTS = dict.fromkeys(["OderivCount", "NumDimsSelfRepaired", "NumDimsProcessed"], DOUBLE)
_REPAIR = {
    "SelfRepairLowerThreshold": "self-repair-lower-threshold",
    "SelfRepairUpperThreshold": "self-repair-upper-threshold",
    "SelfRepairScale": "self-repair-scale",
}
_TRUNCATION_COUNTS = (
    "NumElementsClipped",
    "NumElementsZeroed",
    "NumElementsProcessed",
    "NumZeroingBoundaries",
)


def _create_nonlinear(line: Line, random: Random) -> Fields:
    dim = line.dim("dim")
    return {
        "Dim": dim,
        **unless(dim, BlockDim=line.dim("block-dim", dim)),
        **dict.fromkeys(["ValueAvg", "DerivAvg", "OderivRms"], np.zeros(0, np.float32)),
        **dict.fromkeys(["Count", *_COUNTS], 0.0),
        **{field: line.real(key) for field, key in _REPAIR.items() if key in line},
    }


def _describe_nonlinear(record: Record, layer: Layer) -> str:
    fields = record.fields
    text = settings(dim=record["Dim"], block_dim=fields.get("BlockDim"))
    text += settings(**{key: fields.get(field) for field, key in _REPAIR.items()})
    if record["Count"] > 0 and len(record["ValueAvg"]):
        repaired = share(fields.get("NumDimsSelfRepaired", 0), fields.get("NumDimsProcessed", 0))
        text += settings(
            count=f"{record['Count']:.3g}",
            self_repaired_proportion=repaired,
            value_avg=record["ValueAvg"],
            deriv_avg=record["DerivAvg"] if len(record["DerivAvg"]) else None,
        )
    if fields.get("OderivCount", 0) > 0 and len(record["OderivRms"]):
        text += settings(oderiv_rms=record["OderivRms"], oderiv_count=record["OderivCount"])
    return text


def _nonlinear(
    make: Callable[[str, int, Repair], Component], lower: float = 0.0, upper: float = np.inf
) -> ComponentType:
    """The bounds are the defaults for self-repair."""

    def lower_record(record: Record, name: str) -> Component:
        dim = record.dim("Dim")
        record.number("Count", -np.inf)
        for field in "ValueAvg", "DerivAvg", *{"OderivRms"} & record.fields.keys():
            shaped(record, field, dim if len(record[field]) else 0)
        repair = Repair(
            optional(record, "SelfRepairScale", 0.0, 0, 0.1),
            record.fields.get("SelfRepairLowerThreshold", lower),
            record.fields.get("SelfRepairUpperThreshold", upper),
            block_dim(record, dim),
        )
        return make(name, dim, repair)

    fields = {"Dim": INT, "BlockDim": INT} | _AVERAGES | _COUNTS | dict.fromkeys(_REPAIR, FLOAT)
    return ComponentType(fields, _create_nonlinear, lower_record, _describe_nonlinear)


def _create_normalize(line: Line, random: Random) -> Fields:
    dim = line.dim("input-dim" if "input-dim" in line else "dim")
    return {
        "InputDim": dim,
        **unless(dim, BlockDim=line.dim("block-dim", dim)),
        "TargetRms": line.real("target-rms", 1.0),
        "AddLogStddev": line.flag("add-log-stddev", False),
    }


def _normalize(record: Record, name: str) -> Component:
    dim = record.dim("Dim" if "Dim" in record.fields else "InputDim")
    block, rms = block_dim(record, dim), optional(record, "TargetRms", 1.0, 1e-10)
    add_log = record.fields.get("AddLogStddev", False)
    if block == dim and not add_log:
        return Normalize(dim, rms)
    return BlockNormalize(dim, block, rms, add_log)


def _describe_normalize(record: Record, layer: Layer) -> str:
    return dims(record, layer) + settings(
        target_rms=record.fields.get("TargetRms", 1),
        add_log_stddev=record.fields.get("AddLogStddev", False),
        block_dim=record.fields.get("BlockDim"),
    )


def _create_batch_norm(line: Line, random: Random) -> Fields:
    block = line.dim("block-dim", line.dim("dim"))
    return {
        "Dim": line.dim("dim"),
        "BlockDim": block,
        "Epsilon": line.real("epsilon", 1e-3),
        "TargetRms": line.real("target-rms", 1.0),
        "TestMode": line.flag("test-mode", False),
        "Count": 0.0,
        **dict.fromkeys(["StatsMean", "StatsVar"], np.zeros(block, np.float32)),
    }


def _batch_norm(record: Record, name: str) -> Component:
    dim = record.dim("Dim")
    block = block_dim(record, dim)
    mean, variance = (shaped(record, f, block).astype(float) for f in ("StatsMean", "StatsVar"))
    moments = (mean, variance) if record["Count"] else None
    epsilon, rms = (record.number(field, 1e-30, 1e10) for field in ("Epsilon", "TargetRms"))
    return BatchNorm(name, dim, block, epsilon, rms, moments)


def _describe_batch_norm(record: Record, layer: Layer) -> str:
    return settings(
        dim=record["Dim"],
        block_dim=record["BlockDim"],
        epsilon=record["Epsilon"],
        target_rms=record["TargetRms"],
        count=record["Count"],
        test_mode=record["TestMode"],
    ) + (record["Count"] > 0) * settings(
        data_mean=record["StatsMean"], data_stddev=np.sqrt(record["StatsVar"].clip(0))
    )


def _no_op(record: Record, name: str) -> Component | Layer:
    dim, scale = record.dim("Dim"), record.fields.get("BackpropScale", 1.0)
    return Layer(dim, dim, None) if scale == 1 else Multiply(dim, 1.0, scale)


def _describe_no_op(record: Record, layer: Layer) -> str:
    scale = record.fields.get("BackpropScale", 1.0)
    return settings(dim=record["Dim"], **unless(1, backprop_scale=scale))


def _create_blocks(line: Line, random: Random) -> Fields:
    return {"InputDim": line.dim("input-dim"), "OutputDim": line.dim("output-dim")}


def _blocks(record: Record) -> tuple[int, int]:
    return record.dim("InputDim"), divisor(record["OutputDim"], record["InputDim"])


def _product(record: Record, name: str) -> Component:
    if record["InputDim"] == record["OutputDim"]:
        raise BadRecord("the input must have at least two blocks to multiply")
    return Product(*_blocks(record))


def _permute(record: Record, name: str) -> Component:
    columns = filled(record, "ColumnMap")
    if not np.array_equal(np.sort(columns), np.arange(len(columns))):
        raise BadRecord(f"the column map must hold each of 0 to {len(columns) - 1} once")
    return Permute(columns, len(columns))


def _describe_permute(record: Record, layer: Layer) -> str:
    shown = [*map(str, record["ColumnMap"][:5])] + ["..."] * (layer.input_dim > 5)
    return f", dim={layer.input_dim} , column-map=[ {' '.join(shown)} ]"


def _create_truncation(line: Line, random: Random) -> Fields:
    return {
        "Dim": line.dim("dim"),
        "Scale": line.real("scale", 1.0),
        "ClippingThreshold": line.real("clipping-threshold", 30.0),
        "ZeroingThreshold": line.real("zeroing-threshold", 15.0),
        "ZeroingInterval": line.integer("zeroing-interval", 20),
        "RecurrenceInterval": line.integer("recurrence-interval", 1),
        **dict.fromkeys(_TRUNCATION_COUNTS, 0.0),
    }


def _truncation(record: Record, name: str) -> Component:
    limits = TruncationLimits(
        record.number("ClippingThreshold", 0, 1e38),
        record.number("ZeroingThreshold", 0, 1e38),
        record.number("ZeroingInterval", 1),
        record.number("RecurrenceInterval", 1),
    )
    return Truncation(name, record.dim("Dim"), optional(record, "Scale", 1.0, 0), limits)


def _describe_truncation(record: Record, layer: Layer) -> str:
    clipped, zeroed, count, boundaries = (record[field] for field in _TRUNCATION_COUNTS)
    return settings(
        dim=record["Dim"],
        scale=record.fields.get("Scale", 1),
        count=f"{count:.3g}",
        recurrence_interval=record["RecurrenceInterval"],
        clipping_threshold=record["ClippingThreshold"],
        clipped_proportion=share(clipped, count),
        zeroing_threshold=record["ZeroingThreshold"],
        zeroing_interval=record["ZeroingInterval"],
        zeroed_proportion=share(zeroed, boundaries),
        count_zeroing_boundaries=f"{np.trunc(boundaries):.0f}",
    )


def _create_extraction(line: Line, random: Random) -> Fields:
    return {
        "InputDim": line.dim("input-dim"),
        "InputPeriod": line.integer("input-period", 1),
        "OutputPeriod": line.integer("output-period", 1),
        "IncludeVarinance": line.flag("include-variance", True),
    }


def _extraction(record: Record, name: str) -> Layer:
    step, period = (record.number(f"{side}Period", 1, MAX_CONTEXT) for side in ("Input", "Output"))
    if period % step:
        raise BadRecord("the output period must be a multiple of the input period")
    moments = Moments(record.dim("InputDim"), record["IncludeVarinance"])
    return Extraction(moments.input_dim, moments.output_dim, moments, step, period)


def _create_pooling(line: Line, random: Random) -> Fields:
    return {
        "InputDim": line.dim("input-dim"),
        "InputPeriod": line.integer("input-period", 1),
        "LeftContext": line.integer("left-context"),
        "RightContext": line.integer("right-context"),
        "NumLogCountFeatures": line.integer("num-log-count-features", 0),
        "OutputStddevs": line.flag("output-stddevs", False),
        "VarianceFloor": line.real("variance-floor", 1e-10),
    }


def _pooling(record: Record, name: str) -> Layer:
    dim, step = record.number("InputDim", 2, MAX_DIM), record.number("InputPeriod", 1, MAX_CONTEXT)
    left, right = (record.number(f"{side}Context", 0, MAX_DIM) for side in ("Left", "Right"))
    if left % step or right % step or not left + right:
        raise BadRecord("the contexts must be multiples of the input period, and not both 0")
    floor = record.number("VarianceFloor", 1e-37, 1) if record["OutputStddevs"] else None
    if floor and dim % 2 == 0:
        raise BadRecord(f"{dim} inputs cannot be a count, sums and sums of squares")
    inner = MeanAndDeviation(dim, record.number("NumLogCountFeatures", 0, MAX_DIM), floor)
    return Pooling(dim, inner.output_dim, inner, left, right, step)


_DIMS = {"InputDim": INT, "OutputDim": INT}

TYPES = {
    "RectifiedLinearComponent": _nonlinear(RepairedRelu, 0.05, 0.95),
    "SigmoidComponent": _nonlinear(RepairedSigmoid, 0.05),
    "TanhComponent": _nonlinear(RepairedTanh, 0.2),
    "SoftmaxComponent": _nonlinear(lambda name, dim, repair: Softmax(dim, 1e-20)),
    "LogSoftmaxComponent": _nonlinear(lambda name, dim, repair: LogSoftmax(dim)),
    "NormalizeComponent": ComponentType(
        {"Dim": INT, "InputDim": INT, "BlockDim": INT, "TargetRms": FLOAT, "AddLogStddev": BOOL}
        | _AVERAGES,
        _create_normalize,
        _normalize,
        _describe_normalize,
    ),
    "BatchNormComponent": ComponentType(
        {"Dim": INT, "BlockDim": INT, "Epsilon": FLOAT, "TargetRms": FLOAT, "TestMode": BOOL}
        | {"Count": DOUBLE, "StatsMean": VECTOR, "StatsVar": VECTOR},
        _create_batch_norm,
        _batch_norm,
        _describe_batch_norm,
    ),
    "NoOpComponent": ComponentType(
        {"Dim": INT, "BackpropScale": FLOAT} | _AVERAGES | _COUNTS,
        lambda line, _: {"Dim": line.dim("dim"), "BackpropScale": line.real("backprop-scale", 1.0)},
        _no_op,
        _describe_no_op,
    ),
    "ElementwiseProductComponent": ComponentType(_DIMS, _create_blocks, _product, dims),
    "SumBlockComponent": ComponentType(
        {**_DIMS, "Scale": FLOAT},
        lambda line, random: {**_create_blocks(line, random), "Scale": line.real("scale", 1.0)},
        lambda record, name: SumBlocks(*_blocks(record), record["Scale"]),
        lambda record, layer: dims(record, layer) + settings(scale=record["Scale"]),
    ),
    "PermuteComponent": ComponentType(
        {"ColumnMap": INTS},
        lambda line, random: {"ColumnMap": line.integers("column-map")},
        _permute,
        _describe_permute,
    ),
    "BackpropTruncationComponent": ComponentType(
        {"Dim": INT, "Scale": FLOAT, "ClippingThreshold": FLOAT, "ZeroingThreshold": FLOAT}
        | {"ZeroingInterval": INT, "RecurrenceInterval": INT}
        | dict.fromkeys(_TRUNCATION_COUNTS, DOUBLE),
        _create_truncation,
        _truncation,
        _describe_truncation,
    ),
    "StatisticsExtractionComponent": ComponentType(
        {"InputDim": INT, "InputPeriod": INT, "OutputPeriod": INT, "IncludeVarinance": BOOL},
        _create_extraction,
        _extraction,
        dims,
    ),
    "StatisticsPoolingComponent": ComponentType(
        dict.fromkeys(["InputDim", "InputPeriod", "LeftContext", "RightContext"], INT)
        | {"NumLogCountFeatures": INT, "OutputStddevs": BOOL, "VarianceFloor": FLOAT},
        _create_pooling,
        _pooling,
        dims,
    ),
}
