"""Lattices as text: a line for each arc and final state, then an empty line.

Compact: `source target word [graph,acoustic,id_id_id]`. Plain: `source target id word
[graph,acoustic]`. Final: `state [weight]`. The first line's state is the start.
"""

import numpy as np

from kaldi_py.backend.arrays import starts_of
from kaldi_py.io.tokens import Reader, Writer, quote
from kaldi_py.lattice.lattice import END, Lattice


def read_text(reader: Reader) -> Lattice:
    """Read from the first arc's line to the empty line, or to the end of the input."""
    numbers: list[bytes] = []
    costs: list[bytes] = []
    strings: list[bytes] = []
    is_final = []
    while fields := (line := reader.line()).split():
        weight = fields.pop().split(b",") if b"," in fields[-1] else [b"0", b"0"]
        string = weight.pop() if len(weight) == 3 else b""
        if len(fields) not in (1, 3, 4) or len(weight) != 2 or (string and len(fields) == 4):
            raise reader.error(f"expected an arc of a lattice, but found {quote(line)}")
        if len(fields) == 4:
            string = b"" if (label := fields.pop(2)) == b"0" else label
        is_final.append(len(fields) == 1)
        numbers += fields if len(fields) == 3 else [fields[0], fields[0], b"0"]
        costs += weight
        strings.append(string)

    table = reader.parse(numbers, np.int32).reshape(-1, 3)
    if (table[:, :2] < 0).any():
        raise reader.error("a state of the lattice has a negative number")
    # Numbering the states densely keeps memory in step with the text, whatever numbers it uses.
    states, ends = np.unique(table[:, :2].ravel(), return_inverse=True)
    source, target = ends.reshape(-1, 2).T.astype(np.int32, order="C")
    target[np.array(is_final, bool)] = END
    graph, acoustic = reader.parse(costs, np.float32).reshape(-1, 2).T.copy()
    joined = b"_".join(filter(None, strings))
    tids = reader.parse(joined.split(b"_") if joined else [], np.int32)
    lengths = np.array([string.count(b"_") + bool(string) for string in strings], np.int32)
    start = int(source[0]) if len(source) else -1
    word = table[:, 2].copy()
    return Lattice(
        start, len(states), source, target, word, graph, acoustic, starts_of(lengths), tids
    )


def write_text(writer: Writer, lattice: Lattice) -> None:
    """Write the arcs' lines and the empty line."""
    order = np.lexsort((lattice.target == END, lattice.source, lattice.source != lattice.start))
    source, target, word = lattice.source.tolist(), lattice.target.tolist(), lattice.word.tolist()
    graph, acoustic = lattice.graph_cost.tolist(), lattice.acoustic_cost.tolist()
    tids, starts = list(map(str, lattice.tids.tolist())), lattice.string_start.tolist()
    lines = []
    # Text cannot name a start state without a line, and such a lattice has no path anyway.
    for a in order.tolist() if lattice.start in source else []:
        head = f"{source[a]}" if target[a] == END else f"{source[a]}\t{target[a]}\t{word[a]}"
        weight = f"{graph[a]:g},{acoustic[a]:g},{'_'.join(tids[starts[a] : starts[a + 1]])}"
        weight = weight.replace("inf", "Infinity")
        lines.append(f"{head}\n" if weight == "0,0," else f"{head}\t{weight}\n")
    writer.text("".join(lines) + "\n")
