"""Prototypes: text files with a component on each line, from which a network is initialised."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import KaldiError
from kaldi_py.io.matrices import read_matrix
from kaldi_py.io.streams import open_object, read_lines
from kaldi_py.io.tokens import quote, split_words
from kaldi_py.nnet.document import MAX_DIM, MAX_FLOAT, BadRecord, Record
from kaldi_py.nnet.nnet1.network import MAX_DEPTH, Nnet1, read_nnet1
from kaldi_py.nnet.nnet1.types import (
    PARALLEL,
    TYPES,
    check_settings,
    check_weights,
    new_record,
)

log = logging.getLogger(__name__)

MAX_COMPONENTS = 10_000
MAX_PARAMETERS = 1_000_000_000

_NESTED = ("NestedNnet", "NestedNnetFilename", "NestedNnetProto")
_VECTOR = {"ReadVector": None, "BuildVector": None}
# What a line may give besides its component's settings. A default of None is not a number.
_OPTIONS: dict[str, dict[str, Any]] = {
    "AffineTransform": {"ParamStddev": 0.1, "BiasMean": -2.0, "BiasRange": 2.0},
    "LinearTransform": {"ParamStddev": 0.1, "ReadMatrix": None},
    "ParametricRelu": {"Alpha": 1.0, "Beta": 0.0},
    "BlockSoftmax": {"BlockDims": None},
    "Splice": _VECTOR,
    "Copy": _VECTOR,
    "AddShift": {"InitParam": 0.0},
    "Rescale": {"InitParam": 0.0},
    "LstmProjected": {"ParamRange": 0.1},
    "BlstmProjected": {"ParamRange": 0.1},
    PARALLEL: dict.fromkeys(_NESTED),
}
_FILLED_WITH = {
    "alpha": "Alpha",
    "beta": "Beta",
    "shift_data": "InitParam",
    "scale_data": "InitParam",
}
_INTEGER = re.compile(r"[-+]?\d{1,9}", re.ASCII)


def init_from_proto(lines: Iterable[tuple[int, str]], name: str, seed: int) -> Nnet1:
    """Make a network from a prototype's numbered lines."""
    return _Builder(np.random.default_rng(seed % 2**32)).network(lines, name)


class _Line:
    def __init__(self, text: str) -> None:
        # Kaldi's make_lstm_proto.py leaves out the space between a number and the next tag.
        self.words = deque(split_words(re.sub(r"(?<=\d)(?=</?\w+>)", " ", text)))

    def word(self, after: str) -> str:
        if not self.words:
            raise BadRecord(f"the line ends too early, after {after}")
        return self.words.popleft()

    def tag(self, *allowed: str) -> str:
        word = self.words.popleft() if self.words else ""
        if word not in (tags := [f"<{name}>" for name in allowed]):
            wanted = " or ".join(tags) or "the end of the line"
            raise BadRecord(f"expected {wanted}, but found {quote(word)}")
        return word[1:-1]

    def number(self, tag: str) -> float:
        word = self.word(f"<{tag}>")
        if tag.endswith("Dim"):
            return _integer(word, tag)
        try:
            if abs(value := float(word)) <= MAX_FLOAT:
                return value
        except ValueError:
            pass
        raise BadRecord(f"<{tag}> needs a number, but has {quote(word)}")

    def until(self, *closings: str) -> list[str]:
        """Take the words before a closing token, or else the rest of the line."""
        taken = []
        while self.words and (word := self.words.popleft()) not in closings:
            if word.startswith("<"):
                raise BadRecord(f"expected {closings[0]}, but found {quote(word)}")
            taken.append(word)
        return taken


def _integer(word: str, tag: str) -> int:
    if not _INTEGER.fullmatch(word):
        raise BadRecord(f"<{tag}> needs an integer of up to nine digits, but has {quote(word)}")
    return int(word)


def _ranges(words: list[str]) -> list[int]:
    """Expand each `first`, `first:last` or `first:step:last`."""
    values: list[int] = []
    for word in words:
        parts = [_integer(part, "BuildVector") for part in word.split(":")]
        step = parts[1] if len(parts) == 3 else 1
        if len(parts) > 3 or step < 1 or parts[0] > parts[-1]:
            raise BadRecord(f"{quote(word)} is no rising range, first:last or first:step:last")
        if len(values) + len(more := range(parts[0], parts[-1] + 1, step)) > MAX_DIM:
            raise BadRecord(f"<BuildVector> gives more than {MAX_DIM} numbers")
        values += more
    return values


def _parse(text: str) -> tuple[Record, dict[str, Any]]:
    """Return a component without its weights, and the options that say how to make those."""
    line = _Line(text)
    record = new_record(line.word("its start"))
    for name in ("InputDim", "OutputDim"):
        record.fields[name] = line.number(line.tag(name))
    kind, options = TYPES[record.type], dict(_OPTIONS.get(record.type, {}))
    integers: list[int] = []
    while line.words:
        tag = line.tag(*options, *kind.settings)
        if tag in _NESTED:
            group = ["NestedNnetProto"] if tag == "NestedNnetProto" else _NESTED[:2]
            names = line.until(f"</{tag}>", *(f"</{name}>" for name in group))
            options[group[0]] = (options[group[0]] or []) + names
        elif tag == "BuildVector":
            integers += _ranges(line.until("</BuildVector>"))
        elif tag == "ReadVector":
            words = " ".join(line.until("]")).removeprefix("[").removesuffix("]").split()
            integers += [_integer(word, tag) for word in words]
        elif tag == "BlockDims":
            integers = [_integer(word, tag) for word in re.split("[,:]", line.word(f"<{tag}>"))]
        elif tag == "ReadMatrix":
            options[tag] = line.word(f"<{tag}>")
        else:
            (options if tag in options else record.fields)[tag] = line.number(tag)
    if kind.integers:
        record.fields[kind.integers] = np.array(integers, np.int32)
    return record, options


@dataclass
class _Builder:
    rng: np.random.Generator
    chain: list[tuple[str, int]] = field(default_factory=list)
    """The file and line of each prototype being read, outermost first."""
    components: int = 0
    parameters: int = 0

    def network(self, lines: Iterable[tuple[int, str]], name: str) -> Nnet1:
        net = Nnet1([], name)
        for number, text in lines:
            text = text.removeprefix("<NnetProto>").removesuffix("</NnetProto>")
            if not text.strip() or text[0] == "#":
                continue
            log.debug("%s", text)
            self.chain.append((name, number))
            try:
                net.append(self._component(text))
            except BadRecord as error:
                trail = " -> ".join(f"{file}, line {line}" for file, line in self.chain)
                raise KaldiError(f"{trail}: {str(error).rstrip('.')}.") from None
            self.chain.pop()
        if not net.components:
            if self.chain:
                raise BadRecord(f"{name} has no components")
            raise KaldiError(f"{name} has no components.")
        return net

    def _component(self, text: str) -> Record:
        record, options = _parse(text)
        if record.type == PARALLEL:
            # Kaldi's order, which decides who gets which columns: first files, then prototypes.
            files, protos = options["NestedNnet"] or [], options["NestedNnetProto"] or []
            record.fields["nested"] = [*map(self._load, files), *map(self._include, protos)]
        check_settings(record)
        shapes = TYPES[record.type].weights(record)
        sizes = sum(int(np.prod(shape)) for shape in shapes.values())
        self._count(1, sizes + np.size(record.fields.get(TYPES[record.type].integers or "", ())))
        with np.errstate(over="ignore", invalid="ignore"):
            for name, shape in shapes.items():
                record.fields[name] = self._weights(name, shape, options).astype(np.float32)
        check_weights(record)
        return record

    def _count(self, components: int, parameters: int) -> None:
        self.components += components
        self.parameters += parameters
        if self.components > MAX_COMPONENTS or self.parameters > MAX_PARAMETERS:
            raise BadRecord(
                f"the network is over the limit of {MAX_COMPONENTS} components or "
                f"{MAX_PARAMETERS} parameters"
            )

    def _weights(self, name: str, shape: tuple[int, ...], options: dict[str, Any]) -> F32:
        if name in _FILLED_WITH:
            return np.full(shape, options[_FILLED_WITH[name]])
        if options.get("ReadMatrix"):
            try:
                with open_object(self._find(options["ReadMatrix"])) as reader:
                    return read_matrix(reader)
            except KaldiError as error:
                raise BadRecord(str(error)) from None
        if name == "linearity":
            return options["ParamStddev"] * self.rng.standard_normal(shape, np.float32)
        uniform = self.rng.random(shape, np.float32) - 0.5
        if name == "bias":
            return options["BiasMean"] + options["BiasRange"] * uniform
        values = 2 * options["ParamRange"] * uniform
        if name in ("f_bias_", "b_bias_"):
            values.reshape(4, -1)[2] += 1  # A BLSTM starts with its forget gates open.
        return values

    def _find(self, name: str) -> str:
        """Look for a file in the working directory, then beside the prototype that names it."""
        beside = os.path.join(os.path.dirname(self.chain[-1][0]), name)
        if name == "-" or name.endswith("|") or os.path.exists(name):
            return name
        if not os.path.exists(beside):
            raise BadRecord(f"cannot find {name}" + f", nor {beside}" * (beside != name))
        return beside

    def _load(self, name: str) -> Nnet1:
        try:
            net = read_nnet1(self._find(name))
        except KaldiError as error:
            raise BadRecord(str(error)) from None
        if not (names := [name for name, _ in net.records()]):
            raise BadRecord(f"{name} has no components")
        self._check_depth(max(name.count(".") for name in names) // 2)
        self._count(len(names), net.num_parameters())
        log.info("Loaded nested <Nnet> from file : %s", name)
        return net

    def _include(self, name: str) -> Nnet1:
        path = self._find(name)
        if os.path.realpath(path) in (os.path.realpath(file) for file, _ in self.chain):
            raise BadRecord(f"{path} includes itself")
        self._check_depth(0)
        try:
            lines = list(read_lines(path))
        except KaldiError as error:
            raise BadRecord(str(error)) from None
        net = self.network(lines, path)
        log.info("Initialized nested <Nnet> from prototype : %s", name)
        return net

    def _check_depth(self, below: int) -> None:
        if len(self.chain) + below > MAX_DEPTH:
            raise BadRecord(f"networks are nested more than {MAX_DEPTH} deep")
