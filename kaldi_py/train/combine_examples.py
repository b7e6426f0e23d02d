"""Packs short discriminative examples into longer ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import BadItem
from kaldi_py.io.matrices import StoredMatrix
from kaldi_py.io.matrix_parts import take
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.stored import StoredLattice, join
from kaldi_py.train.examples import Example, StoredExample


def pack(examples: Sequence[StoredExample], max_rows: int) -> list[list[int]]:
    """Put each example in the first group that has room, and its weight, context and dimension."""
    groups: list[list[int]] = []
    kinds: dict[tuple[float, ...], int] = {}
    room, group_kind = np.zeros((2, len(examples)), int)
    for number, example in enumerate(examples):
        rows, dim = example.features.shape
        shape = example.left_context, example.right_context, dim + len(example.speaker)
        kind = kinds.setdefault((example.weight, *shape), len(kinds))
        fits = np.flatnonzero((room[: len(groups)] >= rows) & (group_kind[: len(groups)] == kind))
        group = fits[0] if len(fits) else len(groups)
        if group == len(groups):
            groups.append([])
            room[group], group_kind[group] = max_rows, kind
        groups[group].append(number)
        room[group] -= rows
    return groups


def joinable_lattice(example: StoredExample) -> Lattice:
    """Decode the lattice. Raise BadItem for an example that would spoil those joined to it."""
    if min(example.left_context, example.right_context) < 0 or not len(example.alignment):
        raise BadItem(
            f"it has {example.features.shape[0]} rows of features, {len(example.alignment)} "
            f"aligned frames and a left context of {example.left_context}"
        )
    if (lattice := example.lattice.decode()).start < 0:
        raise BadItem("its lattice is empty")
    return lattice


def combine(examples: Sequence[StoredExample], lattices: Sequence[Lattice]) -> StoredExample:
    """Join one of `pack`'s groups. The context between neighbours gets transition-id 1."""
    first = examples[0]
    bridge = np.ones(first.left_context + first.right_context, np.int32)
    alignment = np.concatenate([part for e in examples for part in (bridge, e.alignment)][1:])
    features = StoredMatrix.of(np.concatenate([_inputs(e) for e in examples], dtype=np.float32))
    lattice = StoredLattice.of(join(lattices, bridge))
    return Example(
        first.weight, alignment, lattice, features, first.left_context, first.speaker[:0]
    )


def _inputs(example: StoredExample) -> F32:
    values = example.features.values()
    return np.hstack(
        [values, np.broadcast_to(example.speaker, (len(values), len(example.speaker)))]
    )


def with_speaker_vector(example: StoredExample, dim: int) -> StoredExample:
    """Replace the last `dim` columns of the features by their mean, unless that has been done."""
    rows, columns = example.features.shape
    if len(example.speaker) == dim:
        return example
    if len(example.speaker) or dim >= columns:
        raise BadItem(
            f"it has {columns}-dimensional features and a speaker vector of {len(example.speaker)}"
        )
    mean = example.features.values()[:, -dim:].mean(axis=0, dtype=float).astype(np.float32)
    return replace(
        example, features=take(example.features, np.arange(rows), columns - dim), speaker=mean
    )
