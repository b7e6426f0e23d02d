"""nnet2 configs: a line for each component, with its type and then `name=value` words."""

from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.io.matrices import read_matrix, read_vector
from kaldi_py.io.streams import open_object
from kaldi_py.io.tokens import Reader, quote, split_words
from kaldi_py.nnet.document import MAX_CONTEXT, MAX_DIM, BadRecord, Record
from kaldi_py.nnet.nnet2.network import Nnet2
from kaldi_py.nnet.nnet2.types import TYPES

MAX_WEIGHTS = 2**31 - 1
Fields = dict[str, Any]


class _Settings:
    """The words of one line. Each is taken once, so those left over are mistakes."""

    def __init__(self, words: Iterable[str], random: np.random.Generator) -> None:
        self.random = random
        self.left: dict[str, str] = {}
        self.known: list[str] = []
        for word in words:
            name, equals, value = word.partition("=")
            if not equals or name in self.left:
                raise BadRecord(f"{quote(word)} is not name=value, or repeats a name")
            self.left[name] = value

    def has(self, name: str) -> bool:
        self.known.append(name)
        return name in self.left

    def text(self, name: str) -> str:
        if not self.has(name):
            near = f" (the line has {', '.join(map(quote, self.left))})" if self.left else ""
            raise BadRecord(f"{name}= is missing{near}")
        return self.left.pop(name)

    def real(self, name: str, default: float) -> float:
        return _number(name, self.text(name), float, 0, 1e30) if self.has(name) else default

    def integer(self, name: str, default: int | None = None, least: int = 1) -> int:
        if default is not None and not self.has(name):
            return default
        return _number(name, self.text(name), int, least, MAX_DIM)

    def integers(self, name: str) -> np.ndarray:
        words = self.text(name).split(":")
        return np.array([_number(name, w, int, -MAX_DIM, MAX_DIM) for w in words], np.int32)

    def array(self, name: str, read: Callable[[Reader], np.ndarray]) -> np.ndarray:
        with open_object(self.text(name)) as reader:
            values = read(reader).astype(np.float32)
        if not values.size or not np.isfinite(values).all():
            raise BadRecord(f"{reader.name} is empty, or holds a NaN or an infinity")
        return values


def init_from_config(lines: Iterable[tuple[int, str]], name: str, seed: int) -> Nnet2:
    """Make a network from the numbered lines of the file `name`."""
    random = np.random.default_rng(seed)
    components = []
    dim = None
    for number, line in lines:
        if line.startswith("#"):
            continue
        kind, *rest = split_words(line)
        words = list(takewhile(lambda word: not word.startswith("#"), rest))
        try:
            if kind not in TYPES:
                raise BadRecord(f"{quote(kind)} is not one of the types {', '.join(TYPES)}")
            settings = _Settings(words, random)
            record = Record(kind, _MAKERS.get(kind, _nonlinear)(settings))
            if settings.left:
                raise BadRecord(
                    f"{kind} takes {', '.join(dict.fromkeys(settings.known))} here, "
                    f"but not {quote(next(iter(settings.left)))}"
                )
            layer = TYPES[kind].lower(record)
            if dim not in (None, layer.input_dim):
                raise BadRecord(f"{kind} takes {layer.input_dim} inputs, but gets {dim}")
        except (BadRecord, KaldiError) as error:
            raise KaldiError(f"{name}, line {number}: {str(error).rstrip('.')}.") from None
        components.append(record)
        dim = layer.output_dim
    if not components:
        raise KaldiError(f"{name} has no components.")
    return Nnet2(components, name)


def _number(name: str, word: str, kind: type, least: float, most: float) -> Any:
    try:
        if least <= (value := kind(word)) <= most:
            return value
    except ValueError:
        pass
    what = "an integer" if kind is int else "a number"
    raise BadRecord(f"{name} must be {what} from {least:g} to {most:g}, not {quote(word)}")


def _nonlinear(settings: _Settings) -> Fields:
    empty = np.zeros(0, np.float32)
    return {"Dim": settings.integer("dim"), "ValueSum": empty, "DerivSum": empty, "Count": 0.0}


def _stored_weights(settings: _Settings) -> Fields:
    matrix = settings.array("matrix", read_matrix)
    rows, columns = matrix.shape
    if columns < 2:
        raise BadRecord("the matrix needs a column of weights, and then one of biases")
    for name, size in ("input-dim", columns - 1), ("output-dim", rows):
        if (stated := settings.integer(name, size)) != size:
            raise BadRecord(f"{name} is {stated}, but the matrix has {size}")
    return {"LinearParams": matrix[:, :-1], "BiasParams": matrix[:, -1]}


def _affine(settings: _Settings) -> Fields:
    fields: Fields = {"LearningRate": settings.real("learning-rate", 0.001)}
    if settings.has("matrix"):
        return fields | _stored_weights(settings)
    inputs, outputs = settings.integer("input-dim"), settings.integer("output-dim")
    if inputs * outputs > MAX_WEIGHTS:
        raise BadRecord(f"{outputs} x {inputs} weights are more than the limit of {MAX_WEIGHTS}")
    for tag, shape, stddev in (
        ("LinearParams", (outputs, inputs), settings.real("param-stddev", inputs**-0.5)),
        ("BiasParams", (outputs,), settings.real("bias-stddev", 1.0)),
    ):
        fields[tag] = settings.random.standard_normal(shape, np.float32)
        fields[tag] *= stddev
    return fields


def _preconditioned(settings: _Settings) -> Fields:
    return _affine(settings) | {
        "Alpha": settings.real("alpha", 0.1),
        "MaxChange": settings.real("max-change", 0.0),
    }


def _preconditioned_online(settings: _Settings) -> Fields:
    return _affine(settings) | {
        "RankIn": settings.integer("rank-in", 30),
        "RankOut": settings.integer("rank-out", 80),
        "UpdatePeriod": settings.integer("update-period", 1),
        "NumSamplesHistory": settings.real("num-samples-history", 2000.0),
        "Alpha": settings.real("alpha", 4.0),
        "MaxChangePerSample": settings.real("max-change-per-sample", 0.1),
    }


def _pnorm(settings: _Settings) -> Fields:
    inputs, outputs = settings.integer("input-dim", least=0), settings.integer("output-dim")
    return {"InputDim": inputs or 10 * outputs, "OutputDim": outputs, "P": settings.real("p", 2.0)}


def _splice(settings: _Settings) -> Fields:
    dim = settings.integer("input-dim")
    if settings.has("context"):
        context = settings.integers("context")
    else:
        left, right = (
            _number(name, settings.text(name), int, 0, MAX_CONTEXT)
            for name in ("left-context", "right-context")
        )
        context = np.arange(-left, right + 1, dtype=np.int32)
    constant = settings.integer("const-component-dim", 0, least=0)
    return {"InputDim": dim, "Context": context, "ConstComponentDim": constant}


_MAKERS: dict[str, Callable[[_Settings], Fields]] = {
    "AffineComponent": lambda settings: _affine(settings) | {"IsGradient": False},
    "AffineComponentPreconditioned": _preconditioned,
    "AffineComponentPreconditionedOnline": _preconditioned_online,
    "FixedAffineComponent": _stored_weights,
    "FixedBiasComponent": lambda settings: {"Bias": settings.array("bias", read_vector)},
    "FixedScaleComponent": lambda settings: {"Scales": settings.array("scales", read_vector)},
    "PnormComponent": _pnorm,
    "SpliceComponent": _splice,
    "SumGroupComponent": lambda settings: {"Sizes": settings.integers("sizes")},
}
"""The types not listed are nonlinearities, which have only a dimension."""
