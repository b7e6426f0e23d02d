"""The network graph that every file dialect is lowered to."""

from dataclasses import dataclass, field

from kaldi_py.backend.arrays import to_host
from kaldi_py.backend.device import Device
from kaldi_py.nnet.analysis.context import find_context
from kaldi_py.nnet.analysis.structure import Structure
from kaldi_py.nnet.components.base import Component
from kaldi_py.nnet.descriptors import Descriptor, Node, Source
from kaldi_py.nnet.parameters import Parameter

INPUT, IVECTOR, OUTPUT = "input", "ivector", "output"


@dataclass
class Graph:
    nodes: dict[str, Node] = field(default_factory=dict)
    """In any order. They may form cycles, if each cycle passes through a delay."""
    _analysed: tuple[list[Node], Structure] | None = field(default=None, init=False, repr=False)

    def add_input(self, name: str, dim: int) -> Source:
        self.nodes[name] = Node(name, dim)
        return Source(name, 0, dim)

    def add(self, name: str, component: Component | None, *sources: Descriptor) -> Source:
        """Add a node, and return the whole of it as a source for the next."""
        dim = component.output_dim if component else sum(source.width for source in sources)
        self.nodes[name] = Node(name, dim, sources, component)
        return Source(name, 0, dim)

    def sole_source(self, node: Node) -> Node | None:
        """Return the node that feeds this one whole and unshifted, if there is such a node."""
        if len(node.sources) != 1 or not isinstance(node.sources[0], Source):
            return None
        before = self.nodes[node.sources[0].node]
        return before if node.sources[0] == Source(before.name, 0, before.dim) else None

    def structure(self) -> Structure:
        """Return the analysis of the nodes as they are now."""
        nodes = list(self.nodes.values())
        if not (self._analysed and self._analysed[0] == nodes):
            self._analysed = nodes, Structure(self.nodes)
        return self._analysed[1]

    def check(self) -> None:
        """Raise BadNode for a cycle with no delay, or for offsets beyond the limits."""
        self.structure()

    def context(self, output: str = OUTPUT) -> tuple[int, int]:
        """Return how many input frames the caller must supply before and after the output's."""
        return find_context(self.structure(), INPUT, output)

    def modulus(self) -> int:
        """Return the least shift in time that changes nothing but the times."""
        return self.structure().modulus

    def parameters(self) -> list[Parameter]:
        components = (node.component for node in self.nodes.values() if node.component)
        return list(dict.fromkeys(p for component in components for p in component.parameters()))

    def move_to(self, device: Device) -> None:
        for parameter in self.parameters():
            parameter.values = device.upload(parameter.stored)

    def store(self) -> None:
        """Bring trained values from the device back into the document."""
        for parameter in self.parameters():
            if parameter.learning and parameter.values is not parameter.stored:
                parameter.stored[...] = to_host(parameter.values)
