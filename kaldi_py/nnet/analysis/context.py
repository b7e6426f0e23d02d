"""How many frames of input a graph needs around each frame of output."""

import numpy as np

from kaldi_py.nnet.analysis.plan import Plan
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.analysis.structure import Structure
from kaldi_py.nnet.descriptors import Edge, Source
from kaldi_py.nnet.indexes import index


def find_context(structure: Structure, features: str, output: str) -> tuple[int, int]:
    """Return the frames needed before and after. Any other input is taken to be supplied."""
    columns = structure.columns[output]
    if structure.is_plain:
        left, right = _sum_offsets(structure)[columns.node]
        return max(0, left), max(0, right)
    # Supply a long stretch that starts and ends at each phase, and see what can be computed.
    margin, modulus = structure.margin[columns.node], structure.modulus
    size = 2 * (margin + modulus) + 1
    left = right = 0
    for start in range(modulus):
        frames = index(np.arange(start, start + size))
        around = index(np.arange(-margin - modulus, size + margin + modulus))
        inputs = {name: around for name, node in structure.nodes.items() if not node.sources}
        if features in inputs:
            inputs[features] = frames
        lengths = np.array([start + size])
        plan = Plan(structure, Request(inputs, {output: frames}, lengths))
        plan.find_computable()
        can = plan.reader.can(columns, frames)
        if not can[margin : size - margin].all():
            Plan(
                structure, Request(inputs, {output: frames[margin:]}, lengths)
            ).require_computable()
        missing = np.flatnonzero(~can)
        left = max(left, int(missing[missing < margin].max(initial=-1)) + 1)
        right = max(right, size - int(missing[missing >= margin].min(initial=size)))
    return left, right


def _sum_offsets(structure: Structure) -> dict[str, tuple[int, int]]:
    spans: dict[str, tuple[int, int]] = {}
    for node in (group.nodes[0] for group in structure.groups):
        reach = [
            (spans[s.node][0] - offset, spans[s.node][1] + offset)
            for s in node.sources
            if isinstance(s, Source)
            for offset in (s.offsets if s.edge is Edge.REQUIRE else (0,))
        ] or [(0, 0)]
        spans[node.name] = max(r[0] for r in reach), max(r[1] for r in reach)
    return spans
