"""All the nnet3 component types: reading, writing, creating and lowering one component."""

from dataclasses import replace

from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.nnet.components.modes import TwoModes
from kaldi_py.nnet.document import BadRecord, Record
from kaldi_py.nnet.nnet3 import matrix_types, plain_types, random_types, vector_types
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.fields import Random
from kaldi_py.nnet.nnet3.layers import Layer

TYPES = matrix_types.TYPES | vector_types.TYPES | plain_types.TYPES | random_types.TYPES
BATCH_NORM = "BatchNormComponent"


def _unsupported(kind: str) -> str:
    known = ", ".join(sorted(name.removesuffix("Component") for name in TYPES))
    return f"type {quote(kind)} is not supported. The nnet3 types are {known}, each + Component"


def read_component(reader: Reader, name: str) -> Record:
    opening = reader.token()
    if (kind := opening[1:-1]) not in TYPES or opening != f"<{kind}>":
        if not reader.peek():
            raise reader.cut_short()
        raise reader.error(f"in component {name}, {_unsupported(opening.strip('<>'))}")
    kinds, fields = TYPES[kind].fields, {}
    # Old models close a NaturalGradientAffineComponent with its opening tag.
    closings = [f"</{kind}>"] + [opening] * (kind == "NaturalGradientAffineComponent")
    tags = [*(f"<{field}>" for field in kinds), *closings]
    while (tag := reader.expect(*tags)) not in closings:
        fields[tag[1:-1]] = kinds[tag[1:-1]].read(reader)
    return Record(kind, fields)


def write_component(writer: Writer, record: Record) -> None:
    writer.token(f"<{record.type}>")
    for name, kind in TYPES[record.type].fields.items():
        if name in record.fields:
            writer.token(f"<{name}>")
            kind.write(writer, record[name])
    writer.token(f"</{record.type}>")


def create_component(line: Line, random: Random) -> Record:
    with line.blame():
        if (kind := line.text("type")) not in TYPES:
            raise BadRecord(_unsupported(kind))
        record = Record(kind, TYPES[kind].create(line, random))
        lower_component(record, line.name())
        line.finish()
    return record


def lower_component(record: Record, name: str, test_mode: bool = False) -> Layer:
    """A component in test mode, by this argument or by its own flag, stays so in training."""
    layer = TYPES[record.type].lower(record, name)
    if not isinstance(layer, Layer):
        layer = Layer.of(layer)
    if isinstance(layer.component, TwoModes) and (test_mode or record.fields.get("TestMode")):
        return replace(layer, component=layer.component.frozen)
    return layer
