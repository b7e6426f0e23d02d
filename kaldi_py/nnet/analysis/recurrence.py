"""Orders the rows of a recurrence into steps that can each be computed at once."""

import numpy as np

from kaldi_py.backend.arrays import I32, I64, group_by, starts_of
from kaldi_py.backend.kernel import compiled
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.analysis.reads import Evaluator
from kaldi_py.nnet.analysis.rows import Memo, Rows
from kaldi_py.nnet.analysis.structure import Group
from kaldi_py.nnet.indexes import describe

_UNSEEN, _OPEN, _WANTED, _CARRIED = -1, -2, -3, -4


def schedule(
    group: Group, grid: Rows, wanted: dict[str, I64], carried: dict[str, Rows], reader: Evaluator
) -> dict[str, tuple[I64, I32]]:
    """Return each node's needed indexes in step order, and the row at which each step starts.

    A step runs the group's nodes in turn. The grid holds every index that might be needed.
    """
    place = {node.name: number for number, node in enumerate(group.nodes)}
    size = len(grid)
    steps = np.full((len(place), size), _UNSEEN, np.int32)
    same_row = np.arange(size, dtype=np.int32)
    tables, sources, counts = [], [], []
    for node, marks in zip(group.nodes, steps, strict=True):
        reads = [read for read in reader.reads(node.sources, grid.indexes) if read.node in place]
        counts.append(len(reads))
        for read in reads:
            rows = same_row if read.wanted is grid.indexes else grid.find(read.wanted)[0]
            if read.users is not None:
                rows, found = np.full(size, -1, np.int32), rows
                rows[read.users] = found
            tables.append(rows)
            sources.append(place[str(read.node)])
        if node.name in wanted:
            marks[grid.find(wanted[node.name])[0]] = _WANTED
        if node.name in carried:
            marks[carried[node.name].has(grid.indexes)] = _CARRIED
    links = starts_of(np.array(counts)), np.array(sources, np.int32), np.concatenate(tables)
    stuck = _assign_steps(len(place), size, *links, steps, np.empty((steps.size, 2), np.int32))
    if stuck >= 0:
        name, at = group.nodes[stuck // size].name, grid.indexes[stuck % size]
        raise KaldiError(f"Node {name} is on a cycle with no delay: {describe(at)} needs itself.")
    count = int(steps.max()) + 1

    def in_order(marks: I32) -> tuple[I64, I32]:
        needed = np.flatnonzero(marks >= 0)
        starts, order = group_by(marks[needed], count)
        return grid.indexes[needed[order]], starts

    known: Memo[tuple[I64, I32]] = Memo()
    result = {
        node.name: known.get(marks, in_order)
        for node, marks in zip(group.nodes, steps, strict=True)
    }
    return {name: found for name, found in result.items() if len(found[0])}


@compiled
def _assign_steps(
    nodes: int, size: int, first_link: I32, source: I32, rows: I32, steps: I32, stack: I32
) -> int:
    """Give the earliest step to each wanted cell and all that it reads, by a depth-first search.

    Cell node * size + row reads, for each of the node's links, row rows[link * size + row] of
    source[link]. Return a cell that needs itself, or -1.
    """
    for root in range(nodes * size):
        if steps[root] != _WANTED:
            continue
        stack[0], stack[1] = root // size, root % size
        depth = 1
        while depth:
            node, row = stack[2 * depth - 2], stack[2 * depth - 1]
            steps[node * size + row] = _OPEN
            step, ready = 0, True
            for link in range(first_link[node], first_link[node + 1]):
                other = rows[link * size + row]
                mark = steps[source[link] * size + other] if other >= 0 else _CARRIED
                if mark == _OPEN:
                    return node * size + row
                if mark >= 0:
                    step = max(step, mark + (1 if source[link] >= node else 0))
                elif mark != _CARRIED:
                    stack[2 * depth], stack[2 * depth + 1] = source[link], other
                    depth, ready = depth + 1, False
                    break
            if ready:
                steps[node * size + row] = step
                depth -= 1
    return -1
