"""Phonetic decision trees, as far as making a transition model needs them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.hmm.topology import NO_PDF, Topology
from kaldi_py.hmm.transitions import MAX_PDFS, TransitionModel
from kaldi_py.io.streams import open_object
from kaldi_py.io.tokens import Reader

MAX_DEPTH = 400
MAX_WIDTH = 100
_PDF_CLASS = -1

Context = Mapping[int, frozenset[int]]
"""The values still possible at each position of the phone window, and for the pdf class.
A position that is left out can have any value."""


@dataclass(frozen=True)
class _Question:
    key: int
    branches: list[tuple[frozenset[int], "_Node"]]
    otherwise: "_Node" = None


_Node = _Question | int | None


def transitions_from_tree(tree_rxfilename: str, topology_rxfilename: str) -> TransitionModel:
    """Make an untrained transition model, with the transition-ids that Kaldi would give it."""
    with open_object(tree_rxfilename) as reader:
        reader.expect("ContextDependency")
        width, centre = reader.integer(), reader.integer()
        if not 0 <= centre < width <= MAX_WIDTH:
            raise reader.error(f"the tree's window of {width} phones has its centre at {centre}")
        reader.expect("ToPdf")
        root = _read_node(reader, 0)
        reader.expect("EndContextDependency")
    with open_object(topology_rxfilename) as reader:
        topology = Topology.read(reader)

    # Two pdfs of one state must come from the same context, so then contexts are tracked.
    anything = frozenset([0, *topology.hmm_of_phone])
    window = dict.fromkeys(range(width) if topology.has_self_loop_pdfs else (), anything)
    tuples: list[tuple[int, int, int, int]] = []
    for phone in sorted(topology.hmm_of_phone):
        context = {**window, centre: frozenset([phone])}
        for number, state in enumerate(topology[phone]):
            if state.forward_pdf_class == NO_PDF:
                continue
            pairs = set(
                _pdf_pairs(root, context, state.forward_pdf_class, state.self_loop_pdf_class)
            )
            if not pairs:
                raise KaldiError(
                    f"{tree_rxfilename} has no pdf for state {number} of phone {phone} in "
                    f"{topology_rxfilename}; were they made for the same phones?"
                )
            tuples += [(phone, number, *pair) for pair in sorted(pairs)]

    probs = np.array([p for t in tuples for _, p in topology[t[0]][t[1]].transitions], np.float32)
    if not len(probs) or not probs.min() > 0:
        raise KaldiError(f"{topology_rxfilename} needs transitions of positive probability.")
    log_probs = np.concatenate([[0], np.log(probs, dtype=float)]).astype(np.float32)
    return TransitionModel(topology, np.array(tuples, np.int32), log_probs)


def _pdf_pairs(root: _Node, context: Context, forward: int, loop: int) -> Iterator[tuple[int, int]]:
    for pdf, narrowed in _leaves(root, {**context, _PDF_CLASS: frozenset([forward])}):
        if loop == forward:
            yield pdf, pdf
        else:
            for loop_pdf, _ in _leaves(root, {**narrowed, _PDF_CLASS: frozenset([loop])}):
                yield pdf, loop_pdf


def _leaves(root: _Node, context: Context) -> Iterator[tuple[int, Context]]:
    """Yield each pdf that the context can reach, with the part of the context that does."""
    stack = [(root, context)]
    while stack:
        node, context = stack.pop()
        if isinstance(node, int):
            yield node, context
        elif node and node.key not in context:
            stack += [(child, context) for _, child in node.branches] + [(node.otherwise, context)]
        elif node:
            left = context[node.key]
            for values, child in node.branches:
                if taken := left & values:
                    stack.append((child, {**context, node.key: taken}))
                    left -= taken
            if left:
                stack.append((node.otherwise, {**context, node.key: left}))


def _read_node(reader: Reader, depth: int) -> _Node:
    if depth > MAX_DEPTH:
        raise reader.error(f"the tree is more than {MAX_DEPTH} questions deep")
    if (kind := reader.expect("CE", "SE", "TE", "NULL")) == "NULL":
        return None
    number = reader.integer()
    if kind == "CE":
        if not 0 <= number < MAX_PDFS:
            raise reader.error(f"the tree has pdf {number}, outside 0 to {MAX_PDFS}")
        return number
    if kind == "SE":
        values = frozenset(reader.int_vector().tolist())
        reader.expect("{")
        yes, no = _read_node(reader, depth + 1), _read_node(reader, depth + 1)
        reader.expect("}")
        return _Question(number, [(values, yes)], no)
    # The size of a table is unsigned, which the binary form marks differently.
    size = reader.unpack("<xI")[0] if reader.binary else reader.integer()
    reader.expect("(")
    branches = [(frozenset([value]), _read_node(reader, depth + 1)) for value in range(size)]
    reader.expect(")")
    return _Question(number, branches)
