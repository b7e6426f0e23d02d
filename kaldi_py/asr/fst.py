"""Graphs as kaldifst objects. The libraries trust their input, so a file is checked first."""

import contextlib
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import kaldifst
import numpy as np

from kaldi_py.backend.arrays import I32, group_by, ranges
from kaldi_py.backend.kernel import compiled
from kaldi_py.io.streams import open_input, open_output
from kaldi_py.io.tokens import Reader, quote
from kaldi_py.lattice.binary_form import MAGIC

Arc = tuple[int, int, int, int, float]
"""Source, target, input label, output label and cost."""

_ARC_WORDS, _CONST_STATE_WORDS, _VECTOR_STATE_WORDS = 4, 5, 3


@contextlib.contextmanager
def scratch_file() -> Iterator[Path]:
    """Provide a path for the libraries, which read and write only named files."""
    with tempfile.NamedTemporaryFile(prefix="kaldi_py.") as file:
        yield Path(file.name)


def build_fst(arcs: Iterable[Arc], final_costs: Mapping[int, float]) -> kaldifst.StdVectorFst:
    """Return an FST sorted by output label. It starts at the first arc's source."""
    lines = [" ".join(map(str, arc)) for arc in arcs]
    lines += [f"{state} {cost}" for state, cost in final_costs.items()]
    fst = kaldifst.compile("\n".join(lines))
    kaldifst.arcsort(fst, "olabel")
    return fst


def write_fst(wxfilename: str, fst: kaldifst.StdFst) -> None:
    with scratch_file() as path, open_output(wxfilename) as writer:
        fst.write(str(path))
        writer.write(path.read_bytes())


def read_fst(rxfilename: str, num_transition_ids: int | None = None) -> kaldifst.StdFst:
    """Read a vector or const FST. Given a number of ids, also check that it can be decoded."""
    with open_input(rxfilename) as reader:
        reader.fill(1 << 40)
        data = reader.buffered()
        num_states, source, arcs = _parse(reader)
        labels, target = arcs[:, 0], arcs[:, 3]
        if num_transition_ids is not None:
            if labels.max(initial=0) > num_transition_ids:
                raise reader.error(
                    f"the graph has transition-id {labels.max()}, but the model's are 1 to "
                    f"{num_transition_ids}; was it made with another tree?"
                )
            if _has_cycle(source[labels == 0], target[labels == 0], num_states):
                raise reader.error("the graph has a cycle of arcs that take no frame")
    with scratch_file() as path:
        path.write_bytes(data)
        return kaldifst.StdFst.read(str(path))


def _parse(reader: Reader) -> tuple[int, np.ndarray, I32]:
    """Return the number of states, each arc's source, and its (input, output, cost, target)."""
    if not reader.skip(MAGIC):
        raise reader.error(f"expected a binary FST, but found {quote(reader.peek(16))}")
    kind, arc_type = (reader.take(min(*reader.unpack("<i"), 64)) for _ in range(2))
    version, flags, _, start, num_states, num_arcs = reader.unpack("<iiQqqq")
    if kind not in (b"vector", b"const") or arc_type != b"standard" or version != 2 or flags:
        raise reader.error(
            "expected a vector or const FST of standard arcs, without symbol tables or alignment"
        )
    if not 0 <= start < num_states:
        raise reader.error("the FST is empty or damaged")
    if kind == b"const":
        states = _take_rows(reader, num_states, _CONST_STATE_WORDS)
        arcs = _take_rows(reader, num_arcs, _ARC_WORDS)
        finals, first, counts = states[:, :3].T.astype(np.int64)
        if (
            counts.min() < 0
            or (first != counts.cumsum() - counts).any()
            or counts.sum() != num_arcs
        ):
            raise reader.error("the FST's states do not fit its arcs, so it is damaged")
    else:
        reader.require(4 * _VECTOR_STATE_WORDS * num_states)
        words = _take_rows(reader, len(reader.buffered()) // 4, 1).ravel()
        at = np.empty(num_states, np.int32)
        if not _find_states(words, len(words), at, num_states):
            raise reader.cut_short()
        finals, counts = words[at], words[at + 1]
        arcs = words[ranges(at + _VECTOR_STATE_WORDS, _ARC_WORDS * counts)].reshape(-1, _ARC_WORDS)
    costs = np.concatenate([finals, arcs[:, 2]], dtype=np.int32, casting="unsafe").view("f4")
    if (arcs[:, [0, 1, 3]] < 0).any() or (arcs[:, 3] >= num_states).any():
        raise reader.error("the FST has a negative label or an arc to nowhere, so it is damaged")
    if not (costs > -1e10).all():
        raise reader.error("the FST has a cost that is NaN or hugely negative")
    return num_states, np.repeat(np.arange(num_states), counts), arcs


def _take_rows(reader: Reader, count: int, width: int) -> I32:
    data = reader.take(count * struct.calcsize(f"<{width}i"))
    return np.frombuffer(data, np.int32).reshape(count, width)


@compiled
def _find_states(words: I32, size: int, at: I32, num_states: int) -> int:
    """Note where each state begins: its final cost, a 64-bit count, its arcs. 0 if cut short."""
    here = 0
    for state in range(num_states):
        if here + _VECTOR_STATE_WORDS > size or words[here + 1] < 0 or words[here + 2] != 0:
            return 0
        at[state] = here
        here += _VECTOR_STATE_WORDS + _ARC_WORDS * words[here + 1]
    return here <= size


def _has_cycle(source: np.ndarray, target: I32, num_states: int) -> bool:
    out_start, order = group_by(source, num_states)
    waiting = np.bincount(target, minlength=num_states).astype(np.int32)
    stack = np.empty(num_states, np.int32)
    return _count_sortable(num_states, out_start, target[order], waiting, stack) < num_states


@compiled
def _count_sortable(num_states: int, out_start: I32, target: I32, waiting: I32, stack: I32) -> int:
    count = top = 0
    for state in range(num_states):
        if waiting[state] == 0:
            stack[top] = state
            top += 1
    while top:
        top -= 1
        count += 1
        for arc in range(out_start[stack[top]], out_start[stack[top] + 1]):
            waiting[target[arc]] -= 1
            if waiting[target[arc]] == 0:
                stack[top] = target[arc]
                top += 1
    return count
