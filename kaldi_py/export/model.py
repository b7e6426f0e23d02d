"""A whole ONNX model: the network, and what turns its output into scores for a decoder."""

from kaldi_py.backend.arrays import F64
from kaldi_py.errors import KaldiError
from kaldi_py.export.builder import END, Builder
from kaldi_py.export.network import Translation
from kaldi_py.nnet.components.linear import SumGroup
from kaldi_py.nnet.components.softmax import BlockSoftmax, Softmax
from kaldi_py.nnet.descriptors import Node
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph

_PROBABILITY_FLOOR = 1e-20


def gives_probabilities(graph: Graph) -> bool:
    """Whether the output comes from a softmax, perhaps through sums of its columns."""
    node: Node | None = graph.nodes[OUTPUT]
    for _ in graph.nodes:
        if node and (not node.component or isinstance(node.component, SumGroup)):
            node = graph.sole_source(node)
    return bool(node and isinstance(node.component, Softmax | BlockSoftmax))


def to_onnx(
    graph: Graph, name: str, take_log: bool = False, log_priors: F64 | None = None, step: int = 1
) -> bytes:
    """Return the file's bytes. Every `step`th frame is kept; `name` is for messages."""
    if INPUT not in graph.nodes or graph.nodes[INPUT].sources:
        raise KaldiError(f"{name} has no input node named {INPUT}.")
    op = Builder()
    y = Translation(op, graph, name).run(op.input(INPUT, "frames", graph.nodes[INPUT].dim))
    if step > 1:
        y = op("Slice", y, [0], [END], [0], [step])
    if take_log:
        y = op("Log", op("Max", y, _PROBABILITY_FLOOR))
    if log_priors is not None:
        y = op("Sub", y, log_priors)
    return op.serialize(y, OUTPUT, "kept_frames" if step > 1 else "frames", graph.nodes[OUTPUT].dim)
