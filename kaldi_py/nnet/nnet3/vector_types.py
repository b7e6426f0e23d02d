"""The component types that have one parameter for each column, or a few."""

from collections.abc import Callable

import numpy as np

from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.components.gates import LstmCell
from kaldi_py.nnet.components.linear import Scale, ScaleShift, Shift
from kaldi_py.nnet.document import BOOL, DOUBLE, FLOAT, INT, MATRIX, VECTOR, BadRecord, Record
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.fields import (
    TRAINED,
    ComponentType,
    Fields,
    Random,
    divisor,
    filled,
    learning,
    load_vector,
    normal,
    shaped,
    trained,
    unless,
)
from kaldi_py.nnet.nnet3.layers import Layer
from kaldi_py.nnet.nnet3.summaries import dims, rms, settings, spread, training
from kaldi_py.nnet.parameters import OnlineFisher, Parameter

_GATES = "i_t_sigmoid", "f_t_sigmoid", "c_t_tanh", "o_t_sigmoid", "m_t_tanh"


def _vector(line: Line, random: Random, key: str, mean: float, dim_key: str = "dim") -> np.ndarray:
    """Read the file that `key` names, or draw the values."""
    if key not in line:
        stddev, mean = line.real("param-stddev", 0.0), line.real("param-mean", mean)
        return normal(random, (line.dim(dim_key),), stddev, mean)
    vector = load_vector(line.text(key))
    if line.integer(dim_key, len(vector)) != len(vector):
        raise BadRecord(f"the vector has {len(vector)} values, but {dim_key}= says otherwise")
    return vector


def _trained_vector(
    record: Record, name: str, field: str, fisher: OnlineFisher | None
) -> Parameter:
    filled(record, field)
    return record.share(field, learning(record, name, fisher))


def _range(name: str, vector: np.ndarray) -> str:
    return settings(**{f"{name}_min": vector.min(), f"{name}_max": vector.max()})


def _fixed(field: str, make: Callable[[Parameter], Component]) -> ComponentType:
    key = field.lower()

    def create(line: Line, random: Random) -> Fields:
        if key in line:
            return {field: load_vector(line.text(key))}
        if field == "Scales" and "scale" in line:
            return {field: np.full(line.dim("dim"), line.real("scale"), np.float32)}
        return {field: normal(random, (line.dim("dim"),), 1.0)}

    def lower(record: Record, name: str) -> Component:
        filled(record, field)
        return make(record.share(field))

    return ComponentType(
        {field: VECTOR}, create, lower, lambda r, layer: dims(r, layer) + spread(key, r[field])
    )


def _describe_scale(record: Record, layer: Layer) -> str:
    scales = record["Params"]
    return training(record, layer) + _range("scales", scales) + spread("scales", scales)


def _create_natural_scale(line: Line, random: Random) -> Fields:
    return trained(line) | {
        "Params": _vector(line, random, "scales", 1.0),
        "IsGradient": False,
        "Rank": line.integer("rank", 8),
        "UpdatePeriod": line.integer("update-period", 10),
        "NumSamplesHistory": line.real("num-samples-history", 2000.0),
        "Alpha": line.real("alpha", 4.0),
    }


def _natural_scale(record: Record, name: str) -> Component:
    schedule = record["UpdatePeriod"], record["NumSamplesHistory"], record["Alpha"]
    fisher = OnlineFisher(0, record["Rank"], *schedule)
    return Scale(_trained_vector(record, name, "Params", fisher))


def _describe_natural_scale(record: Record, layer: Layer) -> str:
    return _describe_scale(record, layer) + settings(
        rank=record["Rank"],
        update_period=record["UpdatePeriod"],
        num_samples_history=record["NumSamplesHistory"],
        alpha=record["Alpha"],
    )


def _create_offset(line: Line, random: Random) -> Fields:
    size = "block-dim" if "block-dim" in line or "vector" in line else "dim"
    offsets = _vector(line, random, "vector", 0.0, size)
    return trained(line) | {
        "Offsets": offsets,
        "Dim": line.dim("dim", len(offsets)),
        "UseNaturalGradient": line.flag("use-natural-gradient", True),
    }


def _offset(record: Record, name: str) -> Component:
    offsets = _trained_vector(record, name, "Offsets", OnlineFisher(0, 20, 4, 2000.0, 4.0))
    dim = record.dim("Dim") if "Dim" in record.fields else len(offsets.stored)
    divisor(len(offsets.stored), dim)
    return Shift(offsets, dim)


def _describe_offset(record: Record, layer: Layer) -> str:
    offsets, natural = record["Offsets"], record.fields.get("UseNaturalGradient", True)
    text = training(record, layer) + _range("offsets", offsets)
    text += settings(block_dim=len(offsets), use_natural_gradient=natural)
    return text + spread("offsets", offsets)


def _create_scale_and_offset(line: Line, random: Random) -> Fields:
    block = line.dim("block-dim", line.dim("dim"))
    return trained(line) | {
        "Dim": line.dim("dim"),
        "Scales": np.ones(block, np.float32),
        "Offsets": np.zeros(block, np.float32),
        "UseNaturalGradient": line.flag("use-natural-gradient", True),
        "Rank": line.integer("rank", 20),
    }


def _scale_and_offset(record: Record, name: str) -> Component:
    shaped(record, "Offsets", divisor(len(record["Scales"]), record.dim("Dim")))
    fisher = OnlineFisher(0, record["Rank"], 1, 2000.0, 4.0)
    scales, offsets = (_trained_vector(record, name, f, fisher) for f in ("Scales", "Offsets"))
    return ScaleShift(scales, offsets, record["Dim"])


def _describe_scale_and_offset(record: Record, layer: Layer) -> str:
    scales = record["Scales"]
    block = unless(record["Dim"], block_size=len(scales))
    text = training(record, layer) + settings(rank=record["Rank"], **block)
    return text + spread("scales", scales) + spread("offsets", record["Offsets"])


def _create_lstm(line: Line, random: Random) -> Fields:
    cells = line.dim("cell-dim")
    gate = line.real("sigmoid-self-repair-threshold", 0.05)
    tanh = line.real("tanh-self-repair-threshold", 0.2)
    repair = [gate, gate, tanh, gate, tanh] + 5 * [line.real("self-repair-scale", 1e-5)]
    return {
        **trained(line),
        **unless(False, UseDropout=line.flag("use-dropout", False)),
        "Params": normal(random, (3, cells), line.real("param-stddev", 1.0)),
        "ValueAvg": np.zeros((5, cells), np.float32),
        "DerivAvg": np.zeros((5, cells), np.float32),
        "SelfRepairConfig": np.array(repair, np.float32),
        "SelfRepairProb": np.zeros(5, np.float32),
        "Count": 0.0,
    }


def _lstm(record: Record, name: str) -> Component:
    cells = filled(record, "Params").shape[1]
    for field, rows in ("Params", 3), ("ValueAvg", 5), ("DerivAvg", 5):
        shaped(record, field, rows, cells)
    shaped(record, "SelfRepairProb", 5)
    record.number("Count", -np.inf)
    fisher = OnlineFisher(20, 0, 2, 1000.0, 4.0, of_gradient=True)
    peepholes = record.share("Params", learning(record, name, fisher))
    masked = record.fields.get("UseDropout", False)
    return LstmCell(name, peepholes, masked, shaped(record, "SelfRepairConfig", 10))


def _describe_lstm(record: Record, layer: Layer) -> str:
    peepholes, repair, count = record["Params"], record["SelfRepairConfig"], record["Count"]
    text = training(record, layer)
    text += settings(
        cell_dim=peepholes.shape[1], use_dropout=record.fields.get("UseDropout", False)
    )
    text += "".join(map(rms, ("w_ic", "w_fc", "w_oc"), peepholes))
    text += f", count={count:.3g}" * (count > 0)
    for i, gate in enumerate(_GATES):
        text += f", {gate}={{ self-repair-lower-threshold={repair[i]:g}"
        text += settings(self_repair_scale=repair[5 + i])
        text += (count != 0) * settings(
            self_repaired_proportion=record["SelfRepairProb"][i],
            value_avg=record["ValueAvg"][i],
            deriv_avg=record["DerivAvg"][i],
        )
        text += " }"
    return text


TYPES = {
    "FixedScaleComponent": _fixed("Scales", Scale),
    "FixedBiasComponent": _fixed("Bias", Shift),
    "PerElementScaleComponent": ComponentType(
        {**TRAINED, "Params": VECTOR},
        lambda line, random: {**trained(line), "Params": _vector(line, random, "vector", 1.0)},
        lambda record, name: Scale(_trained_vector(record, name, "Params", None)),
        _describe_scale,
    ),
    "NaturalGradientPerElementScaleComponent": ComponentType(
        {name: kind for name, kind in TRAINED.items() if name != "IsGradient"}
        | {"Params": VECTOR, "IsGradient": BOOL, "Rank": INT, "UpdatePeriod": INT}
        | dict.fromkeys(["NumSamplesHistory", "Alpha", "MaxChangePerMinibatch"], FLOAT),
        _create_natural_scale,
        _natural_scale,
        _describe_natural_scale,
    ),
    "PerElementOffsetComponent": ComponentType(
        {**TRAINED, "Offsets": VECTOR, "Dim": INT, "UseNaturalGradient": BOOL},
        _create_offset,
        _offset,
        _describe_offset,
    ),
    "ScaleAndOffsetComponent": ComponentType(
        {**TRAINED, "Dim": INT, "Scales": VECTOR, "Offsets": VECTOR}
        | {"UseNaturalGradient": BOOL, "Rank": INT},
        _create_scale_and_offset,
        _scale_and_offset,
        _describe_scale_and_offset,
    ),
    "LstmNonlinearityComponent": ComponentType(
        {**TRAINED, "Params": MATRIX, "ValueAvg": MATRIX, "DerivAvg": MATRIX}
        | {"SelfRepairConfig": VECTOR, "SelfRepairProb": VECTOR}
        | {"UseDropout": BOOL, "Count": DOUBLE},
        _create_lstm,
        _lstm,
        _describe_lstm,
    ),
}
