"""Shows a computation as text, and a graph in Graphviz's language."""

import html
from collections.abc import Callable, Iterator

import numpy as np

from kaldi_py.backend.arrays import I64
from kaldi_py.nnet.analysis.structure import Link, links_of
from kaldi_py.nnet.compiler.computation import (
    Command,
    Computation,
    Gather,
    Loop,
    Matrix,
    Operation,
    Pool,
    Propagate,
    Release,
    Span,
    Term,
    operations_of,
)
from kaldi_py.nnet.descriptors import Source, walk
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.indexes import extra_of, sequence_of, time_of

_SHOWN = 6


def describe_computation(computation: Computation) -> Iterator[str]:
    """Yield lines: what each matrix holds, then the commands. m3 is a matrix, d3 its derivative."""
    matrices = computation.matrices
    yield "# Matrices"
    made = {op.target for command in computation.forward for op in operations_of(command)}
    for number in sorted({*made, *computation.inputs.values(), *computation.carried.values()}):
        matrix = matrices[number]
        parts = ("n", sequence_of), ("t", time_of), ("x", extra_of)
        rows = " ".join(f"{name}={_values(part(matrix.indexes))}" for name, part in parts)
        notes = ", one step at a time" * matrix.in_step + ", with a derivative" * matrix.has_deriv
        yield f"m{number}: {len(matrix.indexes)} x {matrix.width}, {matrix.name}, {rows}{notes}"
    yield "# Forward"
    yield from (f"m{m} = input {name}" for name, m in computation.inputs.items())
    yield from (f"m{m} = carried {name}" for name, m in computation.carried.items())
    for command in computation.forward:
        yield from _lines(command, lambda operation: _forward(operation, matrices), 1)
    yield from (f"keep {name} = m{m}" for name, m in computation.kept.items())
    yield from (f"output {name} = m{m}" for name, m in computation.outputs.items())
    if computation.backward:
        yield "# Backward"
        for command in computation.backward:
            yield from _lines(command, lambda operation: _backward(operation, matrices), -1)


def _lines(command: Command, show: Callable[[Operation], Iterator[str]], way: int) -> Iterator[str]:
    if isinstance(command, Release):
        yield f"release m{command.matrix}"
    elif isinstance(command, Loop):
        yield f"for each of {command.steps} steps{', last first' * (way < 0)}:"
        for stage in command.stages[::way]:
            yield from (f"    {line}" for op in stage.operations[::way] for line in show(op))
    else:
        yield from show(command)


def _forward(operation: Operation, matrices: list[Matrix]) -> Iterator[str]:
    target = f"m{operation.target}"
    if isinstance(operation, Gather):
        for term in operation.terms:
            to, source = _ends(term, "m", operation.target, matrices)
            scaled = f"{term.scale:g} * {source}" if term.scale != 1 else source
            value = f"{term.scale:g}" if term.matrix is None else scaled
            shares = operation.shares and term is operation.terms[0]
            yield f"{to} {'+=' if term.add else '='} {value}{', without a copy' * shares}"
    elif isinstance(operation, Propagate):
        kind = type(operation.node.component).__name__
        yield f"{target} = {kind}(m{operation.source}){', may overwrite' * operation.in_place}"
    elif isinstance(operation, Pool):
        yield f"{target} = sums of row ranges of m{operation.source}"
    else:
        yield f"{target}[step] = m{operation.source}"


def _backward(operation: Operation, matrices: list[Matrix]) -> Iterator[str]:
    target = f"d{operation.target}"
    if not matrices[operation.target].has_deriv:
        return
    if isinstance(operation, Gather):
        for term in (term for term in reversed(operation.terms) if term.has_deriv):
            gathered, source = _ends(term, "d", operation.target, matrices)
            yield f"{source} += {f'{term.scale:g} * ' * (term.scale != 1)}{gathered}"
        return
    result = f"d{operation.source} += " * matrices[operation.source].has_deriv
    if isinstance(operation, Propagate):
        yield f"{result}{type(operation.node.component).__name__}.backprop({target})"
    elif result:
        yield result + (
            f"{target} over its ranges" if isinstance(operation, Pool) else f"{target}[step]"
        )


def _ends(term: Term, letter: str, target: int, matrices: list[Matrix]) -> tuple[str, str]:
    """Return the parts of the target and of the source that a term joins."""

    def part(number: int, rows: str, column: int) -> str:
        matrix = matrices[number]
        rows = ":" if rows == f"0:{len(matrix.indexes)}" else rows
        columns = "" if term.dim == matrix.width else f", {column}:{column + term.dim}"
        return f"{letter}{number}[{rows}{columns}]".removesuffix("[:]")

    if isinstance(term.rows, Span):
        begin, end, shift = term.rows
        written, read = f"{begin}:{end}", f"{begin + shift}:{end + shift}"
    else:
        written = ":" if term.matrix is not None else f"{(term.rows >= 0).sum()} rows"
        read = f"({_few(['-' if row < 0 else row for row in term.rows[: _SHOWN + 1]])})"
    source = "" if term.matrix is None else part(term.matrix, read, term.start)
    return part(target, written, term.column), source


def _few(values: list) -> str:
    return " ".join(map(str, values[:_SHOWN])) + " ..." * (len(values) > _SHOWN)


def _values(numbers: I64) -> str:
    distinct = np.unique(numbers).tolist()
    steps = set(np.diff(distinct).tolist())
    if len(steps) != 1:
        return _few(distinct).replace(" ", ",")
    return f"{distinct[0]}..{distinct[-1]}" + f"/{min(steps)}" * (steps != {1})


def draw_graph(graph: Graph) -> Iterator[str]:
    """Yield the lines of a drawing. A dashed edge is not read by every row."""
    numbers = {name: number for number, name in enumerate(graph.nodes)}
    yield "digraph network {"
    yield "  rankdir=BT;"
    for name, node in graph.nodes.items():
        kind = f"{type(node.component).__name__}, " if node.component else ""
        label = f"<{html.escape(name)}<br/>{kind}dim {node.dim}>".replace("\\", "\\\\")
        yield f"  n{numbers[name]} [label={label}, shape={'box' if kind else 'ellipse'}];"
        edges: dict[tuple[str, bool], list[str]] = {}
        for link in links_of(node):
            edges.setdefault((link.node, link.conditional), []).append(_times(link))
        for (source, conditional), times in edges.items():
            sources = (p for p in walk(*node.sources) if isinstance(p, Source) and p.node == source)
            whole = graph.nodes[source].dim
            columns = [f"columns {p.start}:{p.start + p.dim}" for p in sources if p.dim < whole]
            text = ", ".join(dict.fromkeys([*(times if set(times) != {"t"} else []), *columns]))
            style = "dashed" if conditional else "solid"
            yield f'  n{numbers[source]} -> n{numbers[name]} [label="{text}", style={style}];'
    yield "}"


def _times(link: Link) -> str:
    ends = dict.fromkeys((link.first, link.last))
    text = "..".join(f"t={t}" if link.fixes_t else f"t{t:+}" if t else "t" for t in ends)
    return text + (f" x={link.x}" if link.fixes_x else f" x{link.x:+}" if link.x else "")
