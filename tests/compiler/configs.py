"""nnet3 configs for the tests of the commands, and a way to run both sides on them."""

import kaldiio
import numpy as np
from nnet3 import networks
from nnet3.networks import affine, layer, network

from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.components.activations import Relu
from kaldi_py.nnet.components.linear import Affine
from kaldi_py.nnet.model import read_model
from kaldi_py.nnet.nnet3.descriptors import format_descriptor


def _recurrent(name, source, dim, delay):
    spliced = f"Append({source}, IfDefined(Offset({name}, {delay})))"
    return affine(f"{name}.in", spliced, dim + 8, 8) + layer(name, "Tanh", f"{name}.in", "dim=8")


_FIRST = affine("a", "Scale(0.05, Append(Offset(input, -2), input, Offset(input, 1)))", 39, 8)
_RELU = layer("relu", "RectifiedLinear", "a", "dim=8")
_IVECTOR = "input-node name=ivector dim=3\n"
_ADAPTED = "Append(Offset(relu, -3), Offset(relu, 3), ReplaceIndex(ivector, t, 0))"
CONFIGS = {
    "tdnn": network(_FIRST, _RELU, last="Append(Offset(relu, -3), Round(relu, 4))", dim=16),
    "ivector": network(_IVECTOR, _FIRST, _RELU, last=_ADAPTED, dim=19),
    "rnn": network(_FIRST, _recurrent("f", "a", 8, -3), last="Offset(f, 2)", dim=8),
    "ivector_rnn": network(
        _IVECTOR, _FIRST, _RELU, _recurrent("f", _ADAPTED, 19, -1), last="f", dim=8
    ),
    "two_way": network(
        _FIRST, _recurrent("f", "a", 8, -1), _recurrent("b", "a", 8, 2), last="Append(f, b)", dim=16
    ),
    "first_frame": network(_FIRST, last="Append(a, IfDefined(ReplaceIndex(a, t, 0)))", dim=16),
}
ALL = CONFIGS | networks.CONFIGS


def graph_of(name, ours):
    ours("nnet3-init - model", stdin=ALL[name].encode())
    return read_model(str(ours.folder / "model")).network.lower()


def config_of(graph):
    """Return a config with the shape of a random graph; the weights are left to nnet3-init."""
    lines = []
    for name, node in graph.nodes.items():
        if not node.sources:
            lines.append(f"input-node name={name} dim={node.dim}\n")
            continue
        first, text = node.sources[0], format_descriptor(node.sources)
        if name == "output":
            lines.append(f"output-node name=output input={text}\n")
        elif isinstance(first, d.Source) and first.dim < graph.nodes[first.node].dim:
            columns = f"input-node={first.node} dim-offset={first.start} dim={first.dim}"
            lines.append(f"dim-range-node name={name} {columns}\n")
        elif isinstance(node.component, Affine):
            lines.append(affine(name, text, node.component.input_dim, node.dim))
        else:
            kind = "RectifiedLinear" if isinstance(node.component, Relu) else "Tanh"
            lines.append(layer(name, kind if node.component else "NoOp", text, f"dim={node.dim}"))
    return "".join(lines)


def read(path):
    return dict(kaldiio.load_ark(str(path)))


def assert_same(mine, theirs):
    assert list(mine) == list(theirs)
    for key, expected in theirs.items():
        np.testing.assert_allclose(mine[key], expected, atol=1e-4, rtol=0, err_msg=key)
