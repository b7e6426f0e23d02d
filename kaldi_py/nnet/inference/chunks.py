"""Cuts an utterance into chunks that are computed independently, as Kaldi's decoders do."""

from collections.abc import Iterator
from dataclasses import dataclass

from kaldi_py.nnet.graph import INPUT, Graph


@dataclass(frozen=True)
class Chunking:
    frames: int
    """Input frames in a chunk; a multiple of the subsampling factor."""
    extra_left: int = 0
    extra_right: int = 0
    extra_left_initial: int = -1
    """For an utterance's first chunk. If negative, the same as for the others."""
    extra_right_final: int = -1


@dataclass(frozen=True)
class Chunk:
    """`count` rows of output from `row`, made of the times from `begin` up to `end`."""

    row: int
    count: int
    origin: int
    """The frame of the features at time 0, where the first output is."""
    begin: int
    end: int


def depends_on_chunks(graph: Graph, output: str) -> bool:
    """Whether an output changes with where a chunk starts, or with context beyond the needed."""
    structure = graph.structure()
    used = structure.upstream([output])
    pinned = {link.node for name in used for link in structure.links[name] if link.fixes_t}
    return structure.has_choices or structure.sees_sequences or INPUT in structure.upstream(pinned)


def cut(
    rows: int, origin: int, context: tuple[int, int], stride: int, chunking: Chunking | None
) -> Iterator[Chunk]:
    """Cover `rows` rows of output, `stride` frames apart. With no chunking, one chunk does."""
    plan = chunking or Chunking(rows * stride)
    for row in range(0, rows, plan.frames // stride):
        count = min(plan.frames // stride, rows - row)
        left, right = plan.extra_left, plan.extra_right
        if row == 0 and plan.extra_left_initial >= 0:
            left = plan.extra_left_initial
        if row + count == rows and plan.extra_right_final >= 0:
            right = plan.extra_right_final
        end = (count - 1) * stride + 1 + context[1] + right
        yield Chunk(row, count, origin + row * stride, -context[0] - left, end)
