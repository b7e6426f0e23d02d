"""An nnet2 network: a flat list of components."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.nnet.components.base import Activations
from kaldi_py.nnet.document import BadRecord, Document, Record
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph
from kaldi_py.nnet.nnet2.types import TYPES, Splice

_REQUIRED = {"LearningRate", "LinearParams", "BiasParams"}
"""Editing reads these without lowering the network, which is what checks the other fields."""


@dataclass
class Nnet2(Document):
    dialect = "nnet2"

    components: list[Record]
    origin: str
    """Where it was read from, for messages."""

    @staticmethod
    def read(reader: Reader) -> "Nnet2":
        """Read what follows the opening <Nnet>."""
        reader.expect("<NumComponents>")
        count = reader.integer()
        reader.expect("<Components>")
        if count < 1:
            raise reader.error("the network has no components")
        components = [_read_component(reader, number) for number in range(count)]
        reader.expect("</Components>")
        reader.expect("</Nnet>")
        return Nnet2(components, reader.name)

    def write(self, writer: Writer) -> None:
        writer.token("<Nnet>", "<NumComponents>")
        writer.integer(len(self.components))
        writer.token("<Components>")
        for record in self.components:
            writer.token(f"<{record.type}>")
            for name, value in record.fields.items():
                writer.token(f"<{name}>")
                TYPES[record.type].fields[name].write(writer, value)
            writer.token(f"</{record.type}>")
            writer.newline()
        writer.token("</Components>", "</Nnet>")

    def records(self) -> Iterator[tuple[str, Record]]:
        return ((f"component {number}", record) for number, record in enumerate(self.components))

    def lower(self) -> Graph:
        graph = Graph()
        value = None
        for name, record in self.records():
            try:
                layer = TYPES[record.type].lower(record)
                value = value or graph.add_input(INPUT, layer.input_dim)
                if layer.input_dim != value.dim:
                    raise BadRecord(f"it takes {layer.input_dim} inputs, but gets {value.dim}")
            except BadRecord as error:
                raise KaldiError(f"{self.origin}, {name} ({record.type}): {error}.") from None
            if isinstance(layer, Splice):
                value = graph.add(name, None, *layer.sources(value))
            else:
                value = graph.add(name, layer, value)
        assert value
        graph.add(OUTPUT, None, value)
        return graph

    def weight_fields(self, record: Record) -> list[str]:
        return ["LinearParams", "BiasParams"] if "LearningRate" in TYPES[record.type].fields else []

    def add_activations(self, node: str, activations: Activations) -> None:
        fields = dict(self.records())[node].fields
        sums = {"ValueSum": activations.value_sum, "DerivSum": activations.slope_sum}
        if any(len(fields.get(name, ())) != len(more) for name, more in sums.items()):
            fields.update(ValueSum=0.0, DerivSum=0.0, Count=0.0)
        for name, more in sums.items():
            fields[name] = (fields.get(name, 0.0) + more).astype(np.float32)
        fields["Count"] = fields.get("Count", 0.0) + activations.count

    def mark_as_gradient(self) -> None:
        self.set_learning_rate(1.0)
        for record in self.components:
            for name in record.fields.keys() & {"ValueSum", "DerivSum"}:
                record.fields[name] = np.zeros_like(record[name])
            if "Count" in record.fields:
                record.fields["Count"] = 0.0
            if record.type == "AffineComponent":
                record.fields["IsGradient"] = True


def _read_component(reader: Reader, number: int) -> Record:
    opening = reader.token()
    if (name := opening[1:-1]) not in TYPES or opening != f"<{name}>":
        if not reader.peek():
            raise reader.cut_short()
        raise reader.error(
            f"component {number} is of type {quote(opening.strip('<>'))}, which is not supported. "
            f"The nnet2 types are {', '.join(TYPES)}"
        )
    kinds = TYPES[name].fields
    # Old models close a SumGroupComponent with its opening tag.
    closings = [f"</{name}>"] + [opening] * (name == "SumGroupComponent")
    fields = {}
    while (tag := reader.expect(*(f"<{field}>" for field in kinds), *closings)) not in closings:
        fields[tag[1:-1]] = kinds[tag[1:-1]].read(reader)
    if missing := (kinds.keys() & _REQUIRED) - fields.keys():
        raise reader.error(f"component {number} ({name}) has no <{min(missing)}>")
    return Record(name, fields)
