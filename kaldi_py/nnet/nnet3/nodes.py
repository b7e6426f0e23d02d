"""The four kinds of node line, and the graph that they describe."""

from collections.abc import Mapping

from kaldi_py.io.tokens import quote
from kaldi_py.nnet.descriptors import Source
from kaldi_py.nnet.document import MAX_DIM, BadRecord
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.descriptors import format_descriptor, parse_descriptor
from kaldi_py.nnet.nnet3.layers import Layer

INPUT_NODE, COMPONENT_NODE = "input-node", "component-node"
RANGE_NODE, OUTPUT_NODE = "dim-range-node", "output-node"


def checked_node(line: Line) -> Line:
    """Check what can be known from the line alone; return it with its values in Kaldi's order."""
    with line.blame():
        values: dict[str, object]
        if line.keyword == INPUT_NODE:
            values = {"dim": line.dim("dim")}
        elif line.keyword == COMPONENT_NODE:
            values = {"component": line.name("component"), "input": line.text("input")}
        elif line.keyword == RANGE_NODE:
            values = {"input-node": line.name("input-node")}
            values |= {"dim-offset": line.integer("dim-offset"), "dim": line.dim("dim")}
        elif line.keyword == OUTPUT_NODE:
            values = {"input": line.text("input"), "objective": line.text("objective", "linear")}
            if values["objective"] not in ("linear", "quadratic"):
                raise BadRecord("objective= must be linear or quadratic")
        else:
            raise BadRecord(
                f"expected component, {INPUT_NODE}, {COMPONENT_NODE}, {RANGE_NODE} or "
                f"{OUTPUT_NODE}, but found {quote(line.keyword)}"
            )
        values = {"name": line.name(), **values}
        line.finish()
    return Line(line.keyword, {key: str(value) for key, value in values.items()}, line.place)


def build_graph(nodes: Mapping[str, Line], layers: Mapping[str, Layer]) -> Graph:
    """Check the nodes against each other and join them. Descriptors are put in normal form."""
    dims = {}
    for name, line in nodes.items():
        with line.blame():
            if line.keyword == COMPONENT_NODE:
                if line.text("component") not in layers:
                    raise BadRecord(f"there is no component {quote(line.text('component'))}")
                dims[name] = layers[line.text("component")].output_dim
            elif line.keyword != OUTPUT_NODE:
                dims[name] = line.dim("dim")
    graph = Graph()
    for name, line in nodes.items():
        with line.blame():
            if line.keyword == INPUT_NODE:
                graph.add_input(name, dims[name])
            elif line.keyword == RANGE_NODE:
                graph.add(name, None, _columns(line, nodes, dims))
            else:
                _add_with_descriptor(graph, line, layers, dims)
    return graph


def _columns(line: Line, nodes: Mapping[str, Line], dims: Mapping[str, int]) -> Source:
    whole, start, dim = line.text("input-node"), line.integer("dim-offset"), line.dim("dim")
    if whole not in nodes or nodes[whole].keyword not in (INPUT_NODE, COMPONENT_NODE):
        raise BadRecord(f"{quote(whole)} is not an input or component node")
    if not 0 <= start <= dims[whole] - dim:
        raise BadRecord(f"{whole} has {dims[whole]} columns, so not {start} to {start + dim - 1}")
    return Source(whole, start, dim)


def _add_with_descriptor(
    graph: Graph, line: Line, layers: Mapping[str, Layer], dims: Mapping[str, int]
) -> None:
    parts = line.get("input", lambda text: parse_descriptor(text, dims))
    line.values["input"] = format_descriptor(parts)
    if (width := sum(part.width for part in parts)) > MAX_DIM:
        raise BadRecord(f"its input has more than {MAX_DIM} columns")
    component = line.text("component", "")
    layer = layers[component] if component else Layer(width, width, None)
    if width != layer.input_dim:
        raise BadRecord(f"component {component} takes {layer.input_dim} inputs, but gets {width}")
    layer.add_node(graph, line.name(), parts)
