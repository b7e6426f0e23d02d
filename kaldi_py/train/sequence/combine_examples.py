"""Packs short discriminative examples into longer ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import BadItem
from kaldi_py.io.matrices import StoredMatrix, stacked_values
from kaldi_py.io.matrix_parts import take
from kaldi_py.lattice.stored import Layout, join
from kaldi_py.train.sequence.examples import Example, StoredExample


def pack(examples: Sequence[StoredExample], max_rows: int) -> list[list[int]]:
    """Put each example in the first group that has room, and its weight, context and dimension."""
    groups: list[list[int]] = []
    room: list[int] = []
    by_kind: dict[tuple[float, ...], list[int]] = {}
    for number, example in enumerate(examples):
        rows, dim = example.features.shape
        kind = (
            example.weight,
            example.left_context,
            example.right_context,
            dim,
            len(example.speaker),
        )
        alike = by_kind.setdefault(kind, [])
        if (group := next((g for g in alike if room[g] >= rows), len(groups))) == len(groups):
            alike.append(group)
            groups.append([])
            room.append(max_rows)
        groups[group].append(number)
        room[group] -= rows
    return groups


def joinable_lattice(example: StoredExample) -> Layout:
    """Parse the lattice. Raise BadItem for an example that would spoil those joined to it."""
    if min(example.left_context, example.right_context) < 0 or not len(example.alignment):
        raise BadItem(
            f"it has {example.features.shape[0]} rows of features, {len(example.alignment)} "
            f"aligned frames and a left context of {example.left_context}"
        )
    if (lattice := Layout.of(example.lattice)).start < 0:
        raise BadItem("its lattice is empty")
    return lattice


def combine(examples: Sequence[StoredExample], lattices: Sequence[Layout]) -> StoredExample:
    """Join one of `pack`'s groups. The context between neighbours gets transition-id 1."""
    first = examples[0]
    bridge = np.ones(first.left_context + first.right_context, np.int32)
    alignment = np.concatenate([part for e in examples for part in (bridge, e.alignment)][1:])
    features = StoredMatrix.of(_inputs(examples))
    lattice = join(lattices, bridge)
    return Example(
        first.weight, alignment, lattice, features, first.left_context, first.speaker[:0]
    )


def _inputs(examples: Sequence[StoredExample]) -> F32:
    values = stacked_values([example.features for example in examples])
    if not len(examples[0].speaker):
        return values
    heights = [example.features.shape[0] for example in examples]
    return np.hstack([values, np.repeat([e.speaker for e in examples], heights, axis=0)])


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
