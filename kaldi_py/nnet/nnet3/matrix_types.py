"""The component types whose parameters are a matrix."""

import numpy as np

from kaldi_py.nnet.components.convolution import Convolution
from kaldi_py.nnet.components.linear import Affine, Linear
from kaldi_py.nnet.components.winograd import Winograd
from kaldi_py.nnet.document import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    INTS,
    MATRIX,
    MAX_DIM,
    VECTOR,
    BadRecord,
    Record,
)
from kaldi_py.nnet.nnet3.config import Line, to_integer
from kaldi_py.nnet.nnet3.fields import (
    MARK,
    PAIRS,
    TRAINED,
    TWO_FLOATS,
    TWO_INTS,
    ComponentType,
    Fields,
    Random,
    divisor,
    filled,
    learning,
    load_matrix,
    normal,
    shaped,
    time_offsets,
    trained,
    unless,
)
from kaldi_py.nnet.nnet3.layers import Layer, Spliced
from kaldi_py.nnet.nnet3.summaries import dims, norms, rms, settings, spread, training
from kaldi_py.nnet.parameters import Learning, OnlineFisher

_WEIGHTS = {"LinearParams": MATRIX, "BiasParams": VECTOR}
_TDNN_UPDATE_PERIOD = 4


def _given_matrix(line: Line, bias: bool) -> np.ndarray:
    matrix = load_matrix(line.text("matrix"))
    shape = len(matrix), matrix.shape[1] - bias
    if min(shape) < 1 or shape != (
        line.dim("output-dim", shape[0]),
        line.dim("input-dim", shape[1]),
    ):
        raise BadRecord(
            f"the matrix has {shape[1]} inputs and {shape[0]} outputs, which do not fit"
        )
    return matrix


def _random_matrix(line: Line, random: Random, rows: int, columns: int) -> np.ndarray:
    stddev = line.real("param-stddev", -1)
    return normal(random, (rows, columns), columns**-0.5 if stddev < 0 else stddev)


def _random_bias(line: Line, random: Random, dim: int, stddev: float = 1.0) -> np.ndarray:
    return normal(random, (dim,), line.real("bias-stddev", stddev), line.real("bias-mean", 0.0))


def _split(matrix: np.ndarray) -> Fields:
    return {"LinearParams": matrix[:, :-1], "BiasParams": matrix[:, -1]}


def _ranks(line: Line, shape: tuple[int, ...], most_in: int = 20) -> tuple[int, int]:
    rank_in, rank_out = line.integer("rank-in", -1), line.integer("rank-out", -1)
    return (
        rank_in if rank_in >= 0 else min(most_in, (shape[1] + 1) // 2),
        rank_out if rank_out >= 0 else min(80, (shape[0] + 1) // 2),
    )


def _schedule(line: Line) -> Fields:
    return {
        "UpdatePeriod": line.integer("update-period", 4),
        "NumSamplesHistory": line.real("num-samples-history", 2000.0),
        "Alpha": line.real("alpha", 4.0),
    }


def _trained_matrix(line: Line) -> Fields:
    return trained(line) | unless(0, OrthonormalConstraint=line.real("orthonormal-constraint", 0.0))


def _two_sided(line: Line, ranks: tuple[int, int]) -> Fields:
    return {
        "UseNaturalGradient": line.flag("use-natural-gradient", True),
        "AlphaInOut": (line.real("alpha-in", 4.0), line.real("alpha-out", 4.0)),
        "RankInOut": ranks,
    }


def _create_fixed(line: Line, random: Random) -> Fields:
    if "matrix" in line:
        return _split(_given_matrix(line, bias=True))
    return _split(normal(random, (line.dim("output-dim"), line.dim("input-dim") + 1), 1.0))


def _create_affine(line: Line, random: Random) -> Fields:
    if "matrix" in line:
        return _trained_matrix(line) | _split(_given_matrix(line, bias=True))
    linear = _random_matrix(line, random, line.dim("output-dim"), line.dim("input-dim"))
    bias = _random_bias(line, random, len(linear))
    return _trained_matrix(line) | {"LinearParams": linear, "BiasParams": bias}


def _create_natural(line: Line, random: Random) -> Fields:
    fields = _create_affine(line, random) | _schedule(line)
    fields["RankIn"], fields["RankOut"] = _ranks(line, fields["LinearParams"].shape)
    return fields


def _create_linear(line: Line, random: Random) -> Fields:
    if "matrix" in line:
        matrix = _given_matrix(line, bias=False)
    else:
        matrix = _random_matrix(line, random, line.dim("output-dim"), line.dim("input-dim"))
    natural = line.flag("use-natural-gradient", True)
    own = {"Params": matrix, "UseNaturalGradient": natural, "RankInOut": _ranks(line, matrix.shape)}
    return _trained_matrix(line) | _schedule(line) | own


def _create_tdnn(line: Line, random: Random) -> Fields:
    offsets, rows = line.integers("time-offsets"), line.dim("output-dim")
    linear = _random_matrix(line, random, rows, line.dim("input-dim") * len(offsets))
    return {
        **trained(line),
        **_two_sided(line, _ranks(line, linear.shape)),
        "TimeOffsets": offsets,
        "LinearParams": linear,
        "BiasParams": _random_bias(line, random, rows * line.flag("use-bias", True)),
        "OrthonormalConstraint": line.real("orthonormal-constraint", 0.0),
        "NumSamplesHistory": line.real("num-samples-history", 2000.0),
    }


def _filter_offsets(line: Line) -> np.ndarray:
    """Return the sorted (time, height) pairs."""
    if "offsets" not in line:
        times, heights = line.integers("time-offsets"), line.integers("height-offsets")
        if len(times) * len(heights) > MAX_DIM:
            raise BadRecord(f"the filter has more than {MAX_DIM} offsets")
        return np.array(sorted((t, h) for t in times for h in heights), np.int32)
    pairs = [list(map(to_integer, pair.split(","))) for pair in line.text("offsets").split(";")]
    if any(len(pair) != 2 for pair in pairs):
        raise BadRecord("offsets= should be like -1,0;0,0;1,0")
    return np.array(sorted(pairs), np.int32)


def _create_convolution(line: Line, random: Random) -> Fields:
    offsets = _filter_offsets(line)
    filters_in, filters_out = line.dim("num-filters-in"), line.dim("num-filters-out")
    linear = _random_matrix(line, random, filters_out, filters_in * len(offsets))
    if line.flag("init-unit", False):
        centre = ~offsets.any(axis=1)
        if filters_in != filters_out or not centre.any():
            raise BadRecord("init-unit needs the offset 0,0 and as many filters in as out")
        linear = np.kron(centre, np.eye(filters_in)).astype(np.float32)
    all_required = line.text("required-time-offsets", "undef") == "undef"
    required = offsets[:, 0] if all_required else line.integers("required-time-offsets")
    return {
        **trained(line),
        **_two_sided(line, _ranks(line, (filters_out, linear.shape[1] + 1), most_in=80)),
        **dict.fromkeys(["Model", "ConvolutionModel", "/ConvolutionModel"], True),
        "NumFiltersIn": filters_in,
        "NumFiltersOut": filters_out,
        "HeightIn": line.dim("height-in"),
        "HeightOut": line.dim("height-out"),
        "HeightSubsampleOut": line.dim("height-subsample-out", 1),
        "Offsets": offsets,
        "RequiredTimeOffsets": np.unique(required),
        "LinearParams": linear,
        "BiasParams": _random_bias(line, random, filters_out, stddev=0.0),
        "MaxMemoryMb": line.real("max-memory-mb", 200.0),
        "NumMinibatchesHistory": line.real("num-minibatches-history", 4.0),
    }


def _affine(record: Record, how: Learning | None) -> Affine:
    filled(record, "LinearParams")
    return Affine(record.share_affine("LinearParams", "BiasParams", how))


def _fisher(record: Record) -> OnlineFisher:
    fields = record.fields
    ranks = fields.get("RankInOut") or (record["RankIn"], record["RankOut"])
    alpha, alpha_out = fields.get("AlphaInOut") or (record["Alpha"], None)
    if "NumMinibatchesHistory" in fields:
        history = record["NumMinibatchesHistory"]
        return OnlineFisher(ranks[0], ranks[1], 1, 2000.0, alpha, alpha_out, history, True)
    period = fields.get("UpdatePeriod", _TDNN_UPDATE_PERIOD)
    return OnlineFisher(ranks[0], ranks[1], period, record["NumSamplesHistory"], alpha, alpha_out)


def _linear(record: Record, name: str, matrix: str = "Params") -> Linear:
    filled(record, matrix)
    return Linear(record.share(matrix, learning(record, name, _fisher(record))))


def _natural(record: Record, name: str) -> Affine:
    return _affine(record, learning(record, name, _fisher(record), bias=True))


def _tdnn(record: Record, name: str) -> Layer:
    offsets, has_bias = time_offsets(record["TimeOffsets"]), len(record["BiasParams"])
    inner = _natural(record, name) if has_bias else _linear(record, name, "LinearParams")
    input_dim = inner.input_dim // divisor(len(offsets), inner.input_dim)
    return Spliced(input_dim, inner.output_dim, inner, offsets)


def _convolution(record: Record, name: str) -> Layer:
    channels, filters = record.dim("NumFiltersIn"), record.dim("NumFiltersOut")
    height_in, height_out = record.dim("HeightIn"), record.dim("HeightOut")
    offsets = filled(record, "Offsets").astype(np.int64)
    times, frame = np.unique(offsets[:, 0], return_inverse=True)
    required = time_offsets(record["RequiredTimeOffsets"])
    if max(height_in * channels * len(times), height_out * max(filters, len(offsets))) > MAX_DIM:
        raise BadRecord(f"it has more than {MAX_DIM} inputs, outputs or filter positions")
    if (
        not np.array_equal(offsets, np.unique(offsets, axis=0))
        or not np.isin(required, times).all()
    ):
        raise BadRecord("the offsets must differ, and include the required time offsets")
    heights = np.arange(height_out)[:, None] * record.dim("HeightSubsampleOut") + offsets[:, 1]
    inside = (heights >= 0) & (heights < height_in)
    if not (inside.any(axis=0).all() and inside[:, np.isin(offsets[:, 0], required)].any(1).all()):
        raise BadRecord(f"an output height or an offset misses all {height_in} input heights")
    shaped(record, "LinearParams", filters, channels * len(offsets))
    taps = np.where(inside, frame * height_in + heights, -1)
    dim = height_in * channels
    inner = Convolution(_natural(record, name).weights, taps, channels, dim * len(times))
    first = int(offsets[0, 1])
    is_grid = offsets.tolist() == [[t, first + k] for t in times for k in range(3)]
    if is_grid and record["HeightSubsampleOut"] == 1 and Winograd.pays(inner):
        inner = Winograd(inner, len(times), first)
    optional = frozenset(times.tolist()) - set(required)
    return Spliced(dim, inner.output_dim, inner, time_offsets(times), optional)


def _constraint(record: Record) -> str:
    return settings(orthonormal_constraint=record.fields.get("OrthonormalConstraint") or None)


def _describe_fisher(record: Record) -> str:
    fisher = _fisher(record)
    return settings(
        rank_in=fisher.rank_in,
        rank_out=fisher.rank_out,
        num_samples_history=fisher.num_samples_history,
        update_period=fisher.update_period,
    )


def _describe_fixed(record: Record, layer: Layer) -> str:
    weights = rms("linear-params", record["LinearParams"]) + spread("bias", record["BiasParams"])
    return dims(record, layer) + weights


def _describe_affine(record: Record, layer: Layer) -> str:
    weights = norms("linear-params", record["LinearParams"]) + spread("bias", record["BiasParams"])
    return training(record, layer) + _constraint(record) + weights


def _describe_natural(record: Record, layer: Layer) -> str:
    fisher = _describe_fisher(record) + settings(alpha=record["Alpha"])
    return _describe_affine(record, layer) + fisher


def _describe_linear(record: Record, layer: Layer) -> str:
    text = training(record, layer) + norms("params", record["Params"]) + _constraint(record)
    text += settings(use_natural_gradient=record["UseNaturalGradient"]) + _describe_fisher(record)
    return text + settings(alpha=record["Alpha"])


def _commas(numbers: np.ndarray) -> str:
    return ",".join(map(str, numbers))


def _describe_tdnn(record: Record, layer: Layer) -> str:
    text = training(record, layer) + _constraint(record)
    text += settings(time_offsets=_commas(record["TimeOffsets"]))
    text += norms("linear-params", record["LinearParams"])
    text += spread("bias", bias) if len(bias := record["BiasParams"]) else ", has-bias=false"
    if not record["UseNaturalGradient"]:
        return text + ", use-natural-gradient=false"
    alpha_in, alpha_out = record.fields.get("AlphaInOut") or (record["Alpha"],) * 2
    return text + _describe_fisher(record) + settings(alpha_in=alpha_in, alpha_out=alpha_out)


def _describe_convolution(record: Record, layer: Layer) -> str:
    linear, bias, fisher = record["LinearParams"], record["BiasParams"], _fisher(record)
    text = f"{training(record, layer)} num-filters-in={record['NumFiltersIn']}" + settings(
        num_filters_out=record["NumFiltersOut"],
        height_in=record["HeightIn"],
        height_out=record["HeightOut"],
        height_subsample_out=record["HeightSubsampleOut"],
        **{"{time,height}-offsets": f"[{' '.join(map(_commas, record['Offsets']))}]"},
        required_time_offsets=f"[{_commas(record['RequiredTimeOffsets'])}]",
    )
    text += dims(record, layer) + rms("filter-params", linear) + spread("bias-params", bias)
    text += settings(
        num_params=linear.size + bias.size,
        max_memory_mb=record["MaxMemoryMb"],
        use_natural_gradient=int(record["UseNaturalGradient"]),
    )
    return text + record["UseNaturalGradient"] * settings(
        num_minibatches_history=fisher.num_minibatches_history,
        rank_in=fisher.rank_in,
        rank_out=fisher.rank_out,
        alpha=fisher.alpha,
    )


_CONSTRAINT = {"OrthonormalConstraint": FLOAT}
_TWO_SIDED = {"AlphaInOut": TWO_FLOATS, "RankInOut": TWO_INTS}

TYPES = {
    "FixedAffineComponent": ComponentType(
        _WEIGHTS, _create_fixed, lambda record, name: _affine(record, None), _describe_fixed
    ),
    "AffineComponent": ComponentType(
        TRAINED | _WEIGHTS | _CONSTRAINT,
        _create_affine,
        lambda record, name: _affine(record, learning(record, name, None, bias=True)),
        _describe_affine,
    ),
    "NaturalGradientAffineComponent": ComponentType(
        {**TRAINED, **_WEIGHTS, "RankIn": INT, "RankOut": INT, **_CONSTRAINT, "UpdatePeriod": INT}
        | dict.fromkeys(["NumSamplesHistory", "Alpha", "MaxChangePerSample"], FLOAT)
        | dict.fromkeys(["UpdateCount", "ActiveScalingCount", "MaxChangeScaleStats"], DOUBLE),
        _create_natural,
        _natural,
        _describe_natural,
    ),
    "LinearComponent": ComponentType(
        {**TRAINED, "Params": MATRIX, **_CONSTRAINT, "UseNaturalGradient": BOOL}
        | {"RankInOut": TWO_INTS, "Alpha": FLOAT, "NumSamplesHistory": FLOAT, "UpdatePeriod": INT},
        _create_linear,
        _linear,
        _describe_linear,
    ),
    "TdnnComponent": ComponentType(
        {**TRAINED, "TimeOffsets": INTS, **_WEIGHTS, **_CONSTRAINT, "UseNaturalGradient": BOOL}
        | {"NumSamplesHistory": FLOAT, "Alpha": FLOAT, **_TWO_SIDED},
        _create_tdnn,
        _tdnn,
        _describe_tdnn,
    ),
    "TimeHeightConvolutionComponent": ComponentType(
        {**TRAINED, "Model": MARK, "ConvolutionModel": MARK}
        | dict.fromkeys(["NumFiltersIn", "NumFiltersOut", "HeightIn", "HeightOut"], INT)
        | {"HeightSubsampleOut": INT, "Offsets": PAIRS, "RequiredTimeOffsets": INTS}
        | {"/ConvolutionModel": MARK, **_WEIGHTS, "MaxMemoryMb": FLOAT}
        | {"UseNaturalGradient": BOOL, "NumMinibatchesHistory": FLOAT, **_TWO_SIDED},
        _create_convolution,
        _convolution,
        _describe_convolution,
    ),
}
