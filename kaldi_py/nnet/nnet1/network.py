"""An nnet1 network: a chain of components, some of which hold networks of their own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import KaldiError
from kaldi_py.io.matrices import read_matrix, read_vector, write_array
from kaldi_py.io.streams import create_object, open_object
from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.nnet.components.base import Activations
from kaldi_py.nnet.descriptors import Source
from kaldi_py.nnet.document import BadRecord, Document, Record
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph
from kaldi_py.nnet.nnet1.lowering import Place
from kaldi_py.nnet.nnet1.types import PARALLEL, TYPES, check_settings, check_weights, new_record

MAX_DEPTH = 32
NAME = "component "
"""Followed by numbers from 1: "component 2.1.3" is the third in the first net of the second."""

_END = "<!EndOfComponent>"
_OLD_TAGS = {"GradClip": "<ClipGradient>", "DropoutRate": "<DropoutRetention>"}
_OTHER_FILES = {
    "<Nnet3>": "an nnet3 network",
    "<NumComponents>": "an nnet2 network",
    "<TransitionModel>": "an acoustic model with a transition model",
    "<NnetProto>": "a prototype; nnet-initialize makes a network of it",
}


@dataclass
class Nnet1(Document):
    dialect = "nnet1"

    components: list[Record]
    origin: str
    """Where it was read from, for messages."""
    num_fixed: int = 0
    """How many leading components are a feature transform, which training leaves alone."""

    @staticmethod
    def read(reader: Reader, depth: int = 0, closed: bool = True) -> "Nnet1":
        """Read what follows the opening <Nnet>. One that never opened may end with the file."""
        net = Nnet1([], reader.name)
        while (closed or reader.peek_token()) and (marker := reader.token()) != "</Nnet>":
            if marker in _OTHER_FILES:
                raise reader.error(f"expected an nnet1 network, but found {_OTHER_FILES[marker]}")
            try:
                net.append(_read_component(reader, marker, depth))
            except BadRecord as error:
                where = f"component {len(net.components) + 1}{' of a nested network' * (depth > 0)}"
                raise reader.error(f"in {where}, {error}") from None
        return net

    def write(self, writer: Writer) -> None:
        writer.token("<Nnet>")
        writer.newline()
        for record in self.components:
            _write_component(writer, record)
        writer.token("</Nnet>")
        writer.newline()

    def save(self, wxfilename: str, binary: bool) -> None:
        with create_object(wxfilename, binary) as writer:
            self.write(writer)

    @property
    def input_dim(self) -> int:
        return self.components[0]["InputDim"] if self.components else 0

    @property
    def output_dim(self) -> int:
        return self.components[-1]["OutputDim"] if self.components else 0

    def append(self, record: Record) -> None:
        if self.components and record["InputDim"] != self.output_dim:
            raise BadRecord(
                f"<{record.type}> takes {record['InputDim']} inputs, but the "
                f"<{self.components[-1].type}> before it gives {self.output_dim}"
            )
        self.components.append(record)

    def then(self, other: "Nnet1") -> "Nnet1":
        """Return the two networks in a row. They share their components with the result."""
        if self.components and other.components and self.output_dim != other.input_dim:
            raise KaldiError(
                f"{self.origin} gives {self.output_dim} outputs, but {other.origin} takes "
                f"{other.input_dim} inputs."
            )
        return Nnet1(self.components + other.components, other.origin)

    def check_features(self, key: str, features: F32) -> None:
        if len(features) and features.shape[1] != self.input_dim:
            raise KaldiError(
                f"Utterance {key} has {features.shape[1]}-dimensional features, but the network "
                f"takes {self.input_dim}. Apply the deltas, splicing and --feature-transform that "
                f"{self.origin} was made for."
            )

    def check_frames_are_independent(self) -> None:
        for name, record in self.records():
            if "CellDim" in record.fields or np.any(record.fields.get("frame_offsets", 0)):
                raise KaldiError(
                    f"The <{record.type}> that is {name} of {self.origin} reads neighbouring "
                    "frames, which shuffling takes away. Move it to --feature-transform, or train "
                    "with nnet-train-multistream-perutt or --randomize=false."
                )

    def records(self, prefix: str = NAME) -> Iterator[tuple[str, Record]]:
        for number, record in enumerate(self.components, 1):
            yield f"{prefix}{number}", record
            for branch, net in enumerate(record.fields.get("nested", ()), 1):
                yield from net.records(f"{prefix}{number}.{branch}.")

    def lower(self) -> Graph:
        if not self.components:
            raise KaldiError(f"{self.origin} has no components.")
        graph = Graph()
        source = graph.add_input(INPUT, self.input_dim)
        graph.add(OUTPUT, None, self.add_to(Place(graph, NAME, source, learns=True)))
        return graph

    def add_to(self, place: Place) -> Source:
        """Lower the chain into a graph; the place's name is the prefix of its components'."""
        value = place.source
        for number, record in enumerate(self.components, 1):
            learns = place.learns and number > self.num_fixed
            here = replace(place, name=f"{place.name}{number}", source=value, learns=learns)
            value = TYPES[record.type].lower(record, here)
        return value

    def weight_fields(self, record: Record) -> list[str]:
        return list(TYPES[record.type].weights(record))

    def set_everywhere(self, setting: str, value: float) -> None:
        """Change a setting in each component that has it, at any depth."""
        for _, record in self.records():
            if setting in record.fields:
                record.fields[setting] = value

    def set_learning_rate(self, rate: float) -> None:
        raise KaldiError(f"{self.origin} is an nnet1 network, which stores no learning rate.")

    def add_activations(self, node: str, activations: Activations) -> None:
        """nnet1 files keep no statistics."""

    def mark_as_gradient(self) -> None:
        """An nnet1 gradient looks like any other network."""


def read_nnet1(rxfilename: str) -> Nnet1:
    with open_object(rxfilename) as reader:
        if not (opening := reader.peek_token()):
            raise reader.cut_short()
        if not opening.startswith("<"):
            raise reader.error(f"expected an nnet1 network, but found {quote(opening)}")
        if opening == "<Nnet>":
            reader.token()
        return Nnet1.read(reader, closed=opening == "<Nnet>")


def _next_is(reader: Reader, start: bytes) -> bool:
    if not reader.binary:
        reader.skip_space()
    return reader.peek(len(start)) == start


def _read_component(reader: Reader, marker: str, depth: int) -> Record:
    if not reader.peek():
        raise reader.cut_short()
    record = new_record(marker)
    kind, fields = TYPES[record.type], record.fields
    if _next_is(reader, b"<InputDim>"):
        raise BadRecord(f"this is {_OTHER_FILES['<NnetProto>']}")
    fields["OutputDim"], fields["InputDim"] = reader.integer(), reader.integer()

    tags = {f"<{name}>": name for name in kind.settings}
    tags |= {tag: name for name, tag in _OLD_TAGS.items() if name in kind.settings}
    # A component without arrays may be followed at once by the next one.
    while tags and _next_is(reader, b"<") and (reader.peek_token() in tags or kind.weights(record)):
        name = tags[tag := reader.expect(*tags)]
        fields[name] = reader.integer() if name == "CellDim" else reader.real()
        if tag == "<DropoutRetention>":
            fields[name] = 1 - fields[name]
    if kind.integers:
        fields[kind.integers] = reader.int_vector()
    if record.type == PARALLEL:
        fields["nested"] = _read_nested(reader, depth + 1)
    check_settings(record)
    with np.errstate(over="ignore"):
        for name, shape in kind.weights(record).items():
            read = read_matrix if len(shape) == 2 else read_vector
            fields[name] = np.require(read(reader), np.float32, "W")
    check_weights(record)
    if _next_is(reader, b"<!"):
        reader.expect(_END)
    return record


def _read_nested(reader: Reader, depth: int) -> list[Nnet1]:
    if depth > MAX_DEPTH:
        raise BadRecord(f"networks are nested more than {MAX_DEPTH} deep")
    reader.expect("<NestedNnetCount>")
    nets = []
    for _ in range(reader.integer()):
        reader.expect("<NestedNnet>")
        reader.integer()
        reader.expect("<Nnet>")
        nets.append(Nnet1.read(reader, depth))
        if not nets[-1].components:
            raise BadRecord(f"nested network {len(nets)} has no components")
    reader.expect(f"</{PARALLEL}>")
    return nets


def _write_component(writer: Writer, record: Record) -> None:
    kind = TYPES[record.type]
    writer.token(f"<{record.type}>")
    writer.ints([record["OutputDim"], record["InputDim"]])
    writer.newline()
    for name in kind.settings:
        writer.token(f"<{name}>")
        (writer.integer if name == "CellDim" else writer.real)(record[name])
    weights = [record[name] for name in kind.weights(record)]
    if len(weights) > 1 or record.type == "LinearTransform":
        writer.newline()
    for values in weights:
        write_array(writer, values)
    if kind.integers:
        writer.int_vector(record[kind.integers])
        writer.newline()
    if record.type == PARALLEL:
        writer.token("<NestedNnetCount>")
        writer.integer(len(record["nested"]))
        writer.newline()
        for number, net in enumerate(record["nested"], 1):
            writer.token("<NestedNnet>")
            writer.integer(number)
            writer.newline()
            net.write(writer)
        writer.token(f"</{PARALLEL}>")
    writer.token(_END)
    writer.newline()
