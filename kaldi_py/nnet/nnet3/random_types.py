"""The dropout and SpecAugment component types."""

from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.components.dropout import (
    Dropout,
    FrequencyMask,
    GateMask,
    SharedDropout,
    TimeMask,
)
from kaldi_py.nnet.document import BOOL, FLOAT, INT, BadRecord, Record
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.fields import (
    MARK,
    ComponentType,
    Fields,
    Random,
    block_dim,
    optional,
    unless,
)
from kaldi_py.nnet.nnet3.layers import Layer, MaskSource
from kaldi_py.nnet.nnet3.summaries import settings


def _proportion(record: Record) -> float:
    return record.number("DropoutProportion", 0, 1)


def _create_dropout(line: Line, random: Random) -> Fields:
    return {
        "Dim": line.dim("dim"),
        "DropoutProportion": line.real("dropout-proportion"),
        "DropoutPerFrame": line.flag("dropout-per-frame", False),
        "TestMode": line.flag("test-mode", False),
    }


def _dropout(record: Record, name: str) -> Component | Layer:
    dim, per_frame = record.dim("Dim"), record.fields.get("DropoutPerFrame", False)
    if not _proportion(record):
        return Layer(dim, dim, None)
    return Dropout(dim, _proportion(record), per_frame=per_frame)


def _describe_dropout(record: Record, layer: Layer) -> str:
    return settings(
        dim=record["Dim"],
        dropout_proportion=record["DropoutProportion"],
        dropout_per_frame=record.fields.get("DropoutPerFrame", False),
    )


def _create_mask(line: Line, random: Random) -> Fields:
    return {
        "OutputDim": line.dim("output-dim"),
        "DropoutProportion": line.real("dropout-proportion", 0.5),
        "TestMode": line.flag("test-mode", False),
        **unless(False, Continuous=line.flag("continuous", False)),
    }


def _mask(record: Record, name: str) -> Layer:
    dim, proportion = record.dim("OutputDim"), _proportion(record)
    mask = GateMask(dim, proportion, "Continuous" in record.fields) if proportion else None
    return MaskSource(dim, dim, mask)


def _describe_mask(record: Record, layer: Layer) -> str:
    return settings(
        output_dim=record["OutputDim"],
        dropout_proportion=record["DropoutProportion"],
        continuous=record.fields.get("Continuous"),
    )


def _create_general(line: Line, random: Random) -> Fields:
    masked = line.real("specaugment-max-proportion", 0.0)
    regions = line.integer("specaugment-max-regions", 1)
    return {
        "Dim": line.dim("dim"),
        "BlockDim": line.dim("block-dim", line.dim("dim")),
        "TimePeriod": line.integer("time-period", 0),
        "DropoutProportion": line.real("dropout-proportion", 0.5),
        **unless(0, SpecAugmentMaxProportion=masked),
        **unless(1, SpecAugmentMaxRegions=regions if masked else 1),
        **unless(False, TestMode=line.flag("test-mode", False)),
        **unless(False, Continuous=line.flag("continuous", False)),
    }


def _general(record: Record, name: str) -> Component | Layer:
    dim, continuous = record.dim("Dim"), "Continuous" in record.fields
    sharing = dim, block_dim(record, dim), record.number("TimePeriod", 0)
    if masked := optional(record, "SpecAugmentMaxProportion", 0, 0, 1):
        if continuous:
            raise BadRecord("a SpecAugment mask cannot be continuous")
        return FrequencyMask(*sharing, masked, optional(record, "SpecAugmentMaxRegions", 1, 1))
    if not _proportion(record):
        return Layer(dim, dim, None)
    return SharedDropout(*sharing, _proportion(record), continuous)


def _describe_general(record: Record, layer: Layer) -> str:
    masked = record.fields.get("SpecAugmentMaxProportion")
    return settings(
        dim=record["Dim"],
        block_dim=record["BlockDim"],
        dropout_proportion=record["DropoutProportion"],
        continuous=record.fields.get("Continuous"),
        specaugment_max_proportion=masked,
        specaugment_max_regions=record.fields.get("SpecAugmentMaxRegions", 1) if masked else None,
        time_period=record["TimePeriod"] or None,
    )


def _create_time_mask(line: Line, random: Random) -> Fields:
    return {
        "Dim": line.dim("dim"),
        "ZeroedProportion": line.real("zeroed-proportion", 0.25),
        "TimeMaskMaxFrames": line.integer("time-mask-max-frames", 10),
    }


def _time_mask(record: Record, name: str) -> Component | Layer:
    dim, frames = record.dim("Dim"), record.dim("TimeMaskMaxFrames")
    proportion = record.number("ZeroedProportion", 0, 1)
    return TimeMask(dim, proportion, frames) if proportion else Layer(dim, dim, None)


def _describe_time_mask(record: Record, layer: Layer) -> str:
    return settings(
        dim=record["Dim"],
        zeroed_proportion=record["ZeroedProportion"],
        time_mask_max_frames=record["TimeMaskMaxFrames"],
    )


TYPES = {
    "DropoutComponent": ComponentType(
        {"Dim": INT, "DropoutProportion": FLOAT, "DropoutPerFrame": BOOL, "TestMode": BOOL},
        _create_dropout,
        _dropout,
        _describe_dropout,
    ),
    "DropoutMaskComponent": ComponentType(
        {"OutputDim": INT, "DropoutProportion": FLOAT, "TestMode": BOOL, "Continuous": MARK},
        _create_mask,
        _mask,
        _describe_mask,
    ),
    "GeneralDropoutComponent": ComponentType(
        {"Dim": INT, "BlockDim": INT, "TimePeriod": INT, "DropoutProportion": FLOAT}
        | {"SpecAugmentMaxProportion": FLOAT, "SpecAugmentMaxRegions": INT}
        | {"TestMode": MARK, "Continuous": MARK},
        _create_general,
        _general,
        _describe_general,
    ),
    "SpecAugmentTimeMaskComponent": ComponentType(
        {"Dim": INT, "ZeroedProportion": FLOAT, "TimeMaskMaxFrames": INT, "TestMode": MARK},
        _create_time_mask,
        _time_mask,
        _describe_time_mask,
    ),
}
