"""Looks inside one pass through a network, for the statistics that trainers log."""

import copy
from collections.abc import Mapping

import numpy as np

from kaldi_py.backend.arrays import F32, to_host
from kaldi_py.nnet.graph import INPUT, Graph
from kaldi_py.nnet.nnet1.info import describe_buffers, describe_gradient, moments
from kaldi_py.nnet.nnet1.network import Nnet1
from kaldi_py.nnet.parameters import Parameter


class Probes:
    """A `Run.watch`. Derivatives and gradients are shown as those of the loss, which falls."""

    def __init__(self, net: Nnet1, graph: Graph, inputs: F32) -> None:
        self.net, self.graph = net, graph
        self.seen = {"value": {INPUT: moments(inputs)}, "deriv": {}}
        self.ascents: dict[Parameter, F32] = {}
        """For the update rule to fill in."""

    def __call__(self, node: str, kind: str, matrix: F32) -> None:
        self.seen[kind][node] = moments(matrix, -1 if kind == "deriv" else 1)

    def reports(self) -> list[str]:
        text = describe_buffers(self.net, self.seen["value"], backward=False)
        reports = [f"\n### FORWARD PROPAGATION BUFFER CONTENT :\n{text}### END FORWARD\n"]
        if self.ascents:
            text = describe_buffers(self.net, self.seen["deriv"], backward=True)
            reports.append(f"\n### BACKWARD PROPAGATION BUFFER CONTENT :\n{text}### END BACKWARD\n")
            text = describe_gradient(gradient_network(self.net, self.graph, self.ascents))
            reports.append(f"\n### GRADIENT STATS :\n{text}### END GRADIENT\n")
        return reports


def gradient_network(net: Nnet1, graph: Graph, ascents: Mapping[Parameter, F32]) -> Nnet1:
    """Return a network that holds the loss's gradient; `flat` gives it as one vector.

    `graph` was lowered from `net`. A parameter that `ascents` lacks has gradient zero.
    """
    gradient = copy.deepcopy(net)
    for ours, theirs in zip(gradient.lower().parameters(), graph.parameters(), strict=True):
        if theirs in ascents:
            np.negative(to_host(ascents[theirs]), out=ours.stored)
        elif ours.stored.dtype == np.float32:
            ours.stored[...] = 0
    return gradient
