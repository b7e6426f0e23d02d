"""The phones in strings of transition-ids: where each lies, and which HMM it is."""

from dataclasses import dataclass
from math import inf

import numpy as np

from kaldi_py.backend.arrays import F64, I32, U8
from kaldi_py.backend.kernel import compiled
from kaldi_py.hmm.phone_graphs import GAP, PhoneGraphs

ARC, FRAME, LENGTH, PHONE, REORDERED, TUPLES = range(6)
"""The columns of a table with a row for each phone. From TUPLES on there is one for each HMM
state: the first transition-id of its tuple, or 0 where that is unknown."""


@dataclass(frozen=True)
class Phones:
    table: I32
    passage: F64
    """Per arc, the log-weight of the ways through states that emit nothing."""


def find_phones(
    frame: I32, string_start: I32, tids: I32, graphs: PhoneGraphs, reordered: bool
) -> Phones | None:
    """Return None unless every string is a row of whole phones, each a path through its HMM."""
    width = TUPLES + graphs.max_states
    table = np.zeros((np.count_nonzero(graphs.is_final.take(tids)) + 1, width), np.int32)
    passage = np.zeros(len(frame))
    count = _walk(
        len(frame), frame, string_start, tids, graphs.is_loop * np.uint8(reordered),
        graphs.is_final, graphs.first_id, graphs.model.phone, graphs.model.hmm_state,
        graphs.entry_row, graphs.next_row, graphs.passage, width, table, passage,
    )  # fmt: skip
    if count < 0:
        return None
    table = table[:count]
    table[:, REORDERED] = reordered
    tuples = table[:, TUPLES:]
    np.copyto(tuples, graphs.sole_id[table[:, PHONE]], where=tuples == 0)
    return Phones(table, passage)


@compiled
def _walk(
    num_arcs: int,
    frame: I32,
    string_start: I32,
    tids: I32,
    trails: U8,
    is_final: U8,
    first_id: I32,
    phone: I32,
    state: I32,
    entry_row: I32,
    next_row: I32,
    passage: F64,
    width: int,
    table: I32,
    arc_passage: F64,
) -> int:
    """Fill the table and return the number of phones, or -1 at an impossible string."""
    count = at = 0
    for a in range(num_arcs):
        closed, row, previous = 1, 0, 0
        for k in range(string_start[a], string_start[a + 1]):
            tid = tids[k]
            if tid == GAP:
                if not closed:
                    return -1
                previous = GAP
                continue
            if trails[tid]:
                if first_id[tid] != previous:
                    return -1
            else:
                if closed:
                    at, row = width * count, entry_row[tid]
                    table[at + ARC], table[at + PHONE] = a, phone[tid]
                    table[at + FRAME] = frame[a] + k - string_start[a]
                    count += 1
                if phone[tid] != table[at + PHONE] or passage[row + state[tid]] == -inf:
                    return -1
                arc_passage[a] += passage[row + state[tid]]
                closed, row, previous = is_final[tid], next_row[tid], first_id[tid]
                table[at + TUPLES + state[tid]] = previous
            table[at + LENGTH] += 1
        if not closed:
            return -1
    return count
