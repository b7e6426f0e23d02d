"""An nnet3 network: named components, and the lines of config that join them into a graph."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import KaldiError
from kaldi_py.io.matrices import read_vector, write_array
from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.nnet.analysis.structure import BadNode
from kaldi_py.nnet.components.base import Activations
from kaldi_py.nnet.components.statistics import Statistics
from kaldi_py.nnet.document import BadRecord, Document, Record
from kaldi_py.nnet.graph import INPUT, IVECTOR, OUTPUT, Graph
from kaldi_py.nnet.nnet3.config import NAME, Line, parse_config
from kaldi_py.nnet.nnet3.fields import Random
from kaldi_py.nnet.nnet3.layers import Layer
from kaldi_py.nnet.nnet3.nodes import INPUT_NODE, OUTPUT_NODE, build_graph, checked_node
from kaldi_py.nnet.nnet3.statistics import blend_sums, store_sums, sums_of
from kaldi_py.nnet.nnet3.types import (
    BATCH_NORM,
    create_component,
    lower_component,
    read_component,
    write_component,
)

_WEIGHTS = "LinearParams", "BiasParams", "Params", "Scales", "Offsets"


@dataclass
class Nnet3(Document):
    origin: str
    """Where it was read from, for messages."""
    nodes: dict[str, Line] = field(default_factory=dict)
    components: dict[str, Record] = field(default_factory=dict)
    dialect = "nnet3"

    @staticmethod
    def read(reader: Reader) -> "Nnet3":
        """Read what follows the opening <Nnet3>."""
        network, texts = Nnet3(reader.name), []
        while reader.peek_token() not in ("<NumComponents>", ""):
            if not (text := os.fsdecode(reader.line()).strip()).replace("\t", " ").isprintable():
                raise reader.error(f"expected a line of config, but found {quote(text)}")
            texts.append(text)
        reader.expect("<NumComponents>")
        network._add_nodes(parse_config(enumerate(texts, 2), reader.name))
        for _ in range(reader.integer()):
            reader.expect("<ComponentName>")
            if not NAME.fullmatch(name := reader.token()) or name in network.components:
                raise reader.error(f"the component name {quote(name)} is invalid or repeated")
            network.components[name] = read_component(reader, name)
        reader.expect("</Nnet3>")
        return network

    def write(self, writer: Writer) -> None:
        writer.token("<Nnet3>")
        writer.text("".join(f"\n{line}" for line in self.nodes.values()) + "\n\n")
        writer.token("<NumComponents>")
        writer.integer(len(self.components))
        writer.newline()
        for name, record in self.components.items():
            writer.token("<ComponentName>", name)
            write_component(writer, record)
            writer.newline()
        writer.token("</Nnet3>")

    def read_priors(self, reader: Reader) -> F32:
        for tag in "<LeftContext>", "<RightContext>":
            reader.expect(tag)
            reader.integer()
        reader.expect("<Priors>")
        return read_vector(reader)

    def write_priors(self, writer: Writer, priors: F32) -> None:
        if not self.is_simple():
            raise KaldiError(
                f"{self.origin} cannot be an acoustic model: that needs nodes named {INPUT} and "
                f"{OUTPUT}, and no other input but one named ivector."
            )
        # Lowering a copy leaves the arrays shared with a graph that is in use.
        copies = {name: Record(r.type, dict(r.fields)) for name, r in self.components.items()}
        context = Nnet3(self.origin, self.nodes, copies).lower().context()
        for tag, frames in zip(("<LeftContext>", "<RightContext>"), context, strict=True):
            writer.token(tag)
            writer.integer(frames)
        writer.token("<Priors>")
        write_array(writer, priors)

    def configure(self, lines: list[Line], random: Random) -> None:
        """Add a config's components and nodes, in place of any that have their names."""
        components = _by_name(line for line in lines if line.keyword == "component")
        self._add_nodes([line for line in lines if line.keyword != "component"])
        for name, line in components.items():
            self.components[name] = create_component(line, random)
        self.lower()

    def _add_nodes(self, lines: list[Line]) -> None:
        for name, line in _by_name(map(checked_node, lines)).items():
            self.nodes.pop(name, None)
            self.nodes[name] = line

    def names(self, keyword: str) -> list[str]:
        """Name the nodes of one kind."""
        return [name for name, line in self.nodes.items() if line.keyword == keyword]

    @property
    def objectives(self) -> dict[str, str]:
        """linear or quadratic, for each output."""
        return {name: self.nodes[name].text("objective") for name in self.names(OUTPUT_NODE)}

    def is_simple(self) -> bool:
        """Whether it maps features, and perhaps i-vectors, to one main output."""
        inputs = self.names(INPUT_NODE)
        fed = INPUT in inputs and (len(inputs) == 1 or IVECTOR in inputs)
        return fed and OUTPUT in self.objectives

    def records(self) -> Iterator[tuple[str, Record]]:
        return iter(self.components.items())

    def layers(self, batchnorm_test: bool = False, dropout_test: bool = False) -> dict[str, Layer]:
        layers = {}
        for name, record in self.records():
            test_mode = batchnorm_test if record.type == BATCH_NORM else dropout_test
            try:
                layers[name] = lower_component(record, name, test_mode)
            except BadRecord as error:
                raise KaldiError(f"{self.origin}, {name} ({record.type}): {error}.") from None
        return layers

    def lower(self, batchnorm_test: bool = False, dropout_test: bool = False) -> Graph:
        """The switches keep those components in test mode even in a run that is training."""
        return self.join(self.layers(batchnorm_test, dropout_test))

    def join(self, layers: dict[str, Layer]) -> Graph:
        graph = build_graph(self.nodes, layers)
        for keyword in INPUT_NODE, OUTPUT_NODE:
            if not self.names(keyword):
                raise KaldiError(f"{self.origin} has no {keyword}.")
        try:
            graph.check()
        except BadNode as error:
            # A helper node's name is its owner's, a space and its role.
            with self.nodes[error.node.split()[0]].blame():
                raise
        return graph

    def weight_fields(self, record: Record) -> list[str]:
        return [name for name in super().weight_fields(record) if name in _WEIGHTS]

    def set_learning_rate(self, rate: float) -> None:
        for record in self.updatable():
            record.fields["LearningRate"] = rate * record.fields.get("LearningRateFactor", 1.0)

    def statistics(self) -> Statistics:
        """Return sums for a run to add to; `set_statistics` takes them back."""
        return {name: sums_of(record) for name, record in self._with_live_statistics()}

    def set_statistics(self, statistics: Statistics) -> None:
        for name, record in self._with_live_statistics():
            store_sums(record, statistics.get(name, {}))

    def zero_statistics(self) -> None:
        self.set_statistics({})

    def _with_live_statistics(self) -> Iterator[tuple[str, Record]]:
        """In test mode, the statistics of batch norm define what it computes."""
        return ((name, r) for name, r in self.records() if not r.fields.get("TestMode"))

    def blend_statistics(self, record: Record, own: float, other: Record, theirs: float) -> None:
        blend_sums(record, own, sums_of(other), theirs)

    def add_activations(self, node: str, activations: Activations) -> None:
        value, slope = activations.value_sum, activations.slope_sum
        sums = {"count": activations.count, "value": value, "slope": slope}
        blend_sums(self.components[self.nodes[node].text("component")], 1.0, sums, 1.0)

    def mark_as_gradient(self) -> None:
        self.zero_statistics()
        for record in self.updatable():
            record.fields.update(LearningRate=1.0, IsGradient=True)


def seeded(seed: int) -> Random:
    generator = np.random.default_rng(seed % 2**32)
    return lambda shape: generator.standard_normal(shape, np.float32)


def _by_name(lines: Iterable[Line]) -> dict[str, Line]:
    named: dict[str, Line] = {}
    for line in lines:
        with line.blame():
            if (first := named.setdefault(line.name(), line)) is not line:
                raise BadRecord(f"the name is already used at {first.place}")
    return named
