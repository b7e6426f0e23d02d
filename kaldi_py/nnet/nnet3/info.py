"""The description of a network that nnet3-info prints."""

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.nnet.document import BadRecord
from kaldi_py.nnet.graph import INPUT, IVECTOR, OUTPUT
from kaldi_py.nnet.nnet3.network import Nnet3
from kaldi_py.nnet.nnet3.nodes import COMPONENT_NODE, OUTPUT_NODE
from kaldi_py.nnet.nnet3.types import TYPES


def describe(network: Nnet3, priors: np.ndarray | None = None) -> str:
    """Given priors, even empty ones, describe it as an acoustic model."""
    layers = network.layers()
    graph, lines = network.join(layers), []
    if priors is not None:
        for title, name in ("input-dim", INPUT), ("ivector-dim", IVECTOR), ("num-pdfs", OUTPUT):
            lines.append(f"{title}: {graph.nodes[name].dim if name in graph.nodes else -1}")
        lines.append(f"prior-dimension: {len(priors)}")
        if len(priors):
            lines += [f"prior-{f.__name__}: {f(priors):g}" for f in (np.sum, np.min, np.max)]
        lines.append("# Nnet info follows.")
    if network.is_simple():
        left, right = graph.context()
        lines += [f"left-context: {left}", f"right-context: {right}"]
    lines += [f"num-parameters: {network.num_parameters()}", f"modulus: {graph.modulus()}"]
    for name, line in network.nodes.items():
        text = str(line)
        if line.keyword == COMPONENT_NODE:
            layer = layers[line.text("component")]
            text += f" input-dim={layer.input_dim} output-dim={layer.output_dim}"
        elif line.keyword == OUTPUT_NODE:
            text = text.replace(" objective=", f" dim={graph.nodes[name].dim} objective=")
        lines.append(text)
    for name, record in network.records():
        try:
            with np.errstate(all="ignore"):
                details = TYPES[record.type].describe(record, layers[name])
        except BadRecord as error:
            raise KaldiError(f"{network.origin}, {name} ({record.type}): {error}.") from None
        lines.append(f"component name={name} type={record.type}{details}")
    return "\n".join(lines) + "\n"
