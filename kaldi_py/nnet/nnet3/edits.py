"""The directives of --edits, and the other changes that the copy commands make."""

import logging
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

import numpy as np

from kaldi_py.io.tokens import quote
from kaldi_py.nnet.document import BadRecord, Record
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.descriptors import node_names, rename_nodes
from kaldi_py.nnet.nnet3.fields import TRAINED
from kaldi_py.nnet.nnet3.network import Nnet3
from kaldi_py.nnet.nnet3.nodes import COMPONENT_NODE, INPUT_NODE, OUTPUT_NODE
from kaldi_py.nnet.nnet3.types import BATCH_NORM, TYPES

log = logging.getLogger(__name__)

_AFFINE = "AffineComponent", "NaturalGradientAffineComponent"
_REFERENCES = "input", "input-node"


def apply_edits(network: Nnet3, lines: list[Line]) -> None:
    for line in lines:
        with line.blame():
            if line.keyword not in _DIRECTIVES:
                known = ", ".join(_DIRECTIVES)
                raise BadRecord(f"{quote(line.keyword)} is not one of the directives {known}")
            _DIRECTIVES[line.keyword](network, line)
            line.finish()
            network.lower()


def set_batch_norm_test_mode(network: Nnet3, test_mode: bool) -> None:
    for _, record in network.records():
        if record.type == BATCH_NORM:
            record.fields["TestMode"] = test_mode


def prepare_for_test(network: Nnet3) -> None:
    for _, record in network.records():
        if "TestMode" in TYPES[record.type].fields:
            record.fields["TestMode"] = True


def unused_nodes(network: Nnet3) -> list[str]:
    """Name the nodes on which no output depends."""
    pending, needed = network.names(OUTPUT_NODE), set()
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            for key in _REFERENCES:
                pending += node_names(network.nodes[name].text(key, ""))
    return [name for name in network.nodes if name not in needed]


def unused_components(network: Nnet3) -> list[str]:
    used = {line.text("component", "") for line in network.nodes.values()}
    return [name for name in network.components if name not in used]


def _matching(network: Nnet3, pattern: str) -> dict[str, Record]:
    return {name: record for name, record in network.records() if fnmatchcase(name, pattern)}


def _setter(key: str, field: str, having: str, what: str) -> Callable[[Nnet3, Line], None]:
    """Make a directive that sets a field in the components that have the field `having`."""

    def edit(network: Nnet3, line: Line) -> None:
        value, matching = line.real(key), _matching(network, line.text("name", "*"))
        chosen = [record.fields for record in matching.values() if having in record.fields]
        for fields in chosen:
            factor = fields.get("LearningRateFactor", 1) if field == "LearningRate" else 1
            fields[field] = value * factor
        log.info("Set %s for %d components.", what, len(chosen))

    return edit


def _convert_to_fixed(network: Nnet3, line: Line) -> None:
    chosen = [r for r in _matching(network, line.text("name", "*")).values() if r.type in _AFFINE]
    for record in chosen:
        record.type = "FixedAffineComponent"
        record.fields = {name: record[name] for name in TYPES[record.type].fields}
    log.info("Converted %d components to FixedAffineComponent.", len(chosen))


def _remove_nodes(network: Nnet3, line: Line) -> None:
    kept = [] if line.flag("remove-orphan-inputs", False) else network.names(INPUT_NODE)
    removed = [network.nodes.pop(name) for name in unused_nodes(network) if name not in kept]
    log.info("Removed %d orphan nodes.", len(removed))


def _remove_components(network: Nnet3, line: Line) -> None:
    removed = [network.components.pop(name) for name in unused_components(network)]
    log.info("Removing %d orphan components.", len(removed))


def _remove_orphans(network: Nnet3, line: Line) -> None:
    _remove_nodes(network, line)
    _remove_components(network, line)


def _remove_outputs(network: Nnet3, line: Line) -> None:
    pattern, outputs = line.text("name"), network.names(OUTPUT_NODE)
    removed = [network.nodes.pop(name) for name in outputs if fnmatchcase(name, pattern)]
    log.info("Removing %d output nodes.", len(removed))


def _rename(network: Nnet3, names: Mapping[str, str]) -> None:
    for old, new in names.items():
        if old not in network.nodes:
            raise BadRecord(f"there is no node named {old}")
        if new in network.nodes:
            raise BadRecord(f"there is already a node named {new}")
    for node in network.nodes.values():
        for key in node.values.keys() & {"name", *_REFERENCES}:
            node.values[key] = rename_nodes(node.values[key], names)
    network.nodes = {node.name(): node for node in network.nodes.values()}


def _decomposable(network: Nnet3, pattern: str, rank: int) -> dict[str, Record]:
    chosen = {}
    for name, record in _matching(network, pattern).items():
        if record.type not in _AFFINE:
            log.warning("Leaving %s as it is: it is not an AffineComponent.", name)
        elif min(record["LinearParams"].shape) <= rank:
            log.warning("Leaving %s as it is: its rank is at most %d already.", name, rank)
        elif not np.isfinite(record["LinearParams"]).all():
            raise BadRecord(f"component {name} holds a NaN or an infinity")
        else:
            chosen[name] = record
    return chosen


def _reduce_rank(network: Nnet3, line: Line) -> None:
    rank = line.dim("rank")
    chosen = _decomposable(network, line.text("name"), rank)
    for record in chosen.values():
        left, values, right = np.linalg.svd(record["LinearParams"], full_matrices=False)
        record.fields["LinearParams"] = left[:, :rank] * values[:rank] @ right[:rank]
    log.info("Reduced rank of parameters of %d components.", len(chosen))


def _apply_svd(network: Nnet3, line: Line) -> None:
    """Replace each affine component by two, with a bottleneck between them."""
    energy, largest_share = line.real("energy-threshold", 0), line.real("shrinkage-threshold", 1)
    rank = line.integer("bottleneck-dim", 0)
    if energy >= 1 or max(energy, rank) <= 0:
        raise BadRecord("apply-svd needs a bottleneck-dim, or an energy-threshold between 0 and 1")
    count = 0
    for name, record in _decomposable(network, line.text("name"), rank).items():
        left, values, right = np.linalg.svd(record["LinearParams"], full_matrices=False)
        if energy > 0:
            energies = np.cumsum(values.astype(float) ** 2)
            rank = int(np.searchsorted(energies, energy * energies[-1])) + 1
        if rank * sum(record["LinearParams"].shape) > largest_share * record["LinearParams"].size:
            log.info("Leaving %s as it is: a bottleneck of %d saves too little.", name, rank)
            continue
        roots = np.sqrt(values[:rank])
        _factor(network, name, roots[:, None] * right[:rank], left[:, :rank] * roots)
        count += 1
    _remove_orphans(network, line)
    log.info("Decomposed %d components.", count)


def _factor(network: Nnet3, name: str, first: np.ndarray, second: np.ndarray) -> None:
    fields = network.components[name].fields
    shared = {key: fields[key] for key in TRAINED if key in fields}
    shared |= {"UpdatePeriod": 4, "NumSamplesHistory": 2000.0, "Alpha": 4.0}
    linear = {"Params": first, "UseNaturalGradient": True, "RankInOut": (40, 80)}
    affine = {"LinearParams": second, "BiasParams": fields["BiasParams"]}
    halves = {
        f"{name}_a": Record("LinearComponent", shared | linear),
        f"{name}_b": Record(_AFFINE[1], shared | affine | {"RankIn": 20, "RankOut": 80}),
    }
    users = [node.name() for node in network.nodes.values() if node.text("component", "") == name]
    taken = halves.keys() & network.components.keys()
    if taken := taken | network.nodes.keys() & {f"{user}_a" for user in users}:
        raise BadRecord(f"the name {min(taken)} is already used")
    network.components |= halves
    _rename(network, {user: f"{user}_b" for user in users})
    for user in users:
        node = network.nodes[f"{user}_b"]
        values = node.values | {"name": f"{user}_a", "component": f"{name}_a"}
        network.nodes[f"{user}_a"] = Line(COMPONENT_NODE, values, node.place)
        node.values |= {"component": f"{name}_b", "input": f"{user}_a"}


_DIRECTIVES: dict[str, Callable[[Nnet3, Line], None]] = {
    "apply-svd": _apply_svd,
    "convert-to-fixed-affine": _convert_to_fixed,
    "reduce-rank": _reduce_rank,
    "remove-orphan-components": _remove_components,
    "remove-orphan-nodes": _remove_nodes,
    "remove-orphans": _remove_orphans,
    "remove-output-nodes": _remove_outputs,
    "rename-node": lambda net, line: _rename(net, {line.name("old-name"): line.name("new-name")}),
    "set-dropout-proportion": _setter(
        "proportion", "DropoutProportion", "DropoutProportion", "dropout proportions"
    ),
    "set-learning-rate": _setter("learning-rate", "LearningRate", "LearningRate", "learning rates"),
    "set-learning-rate-factor": _setter(
        "learning-rate-factor", "LearningRateFactor", "LearningRate", "learning rate factors"
    ),
}
