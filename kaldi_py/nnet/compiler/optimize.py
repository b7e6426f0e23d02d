"""Passes that remove copies and free or reuse memory. None of them changes a result."""

from kaldi_py.nnet.compiler.computation import (
    Command,
    Computation,
    Gather,
    Loop,
    Matrix,
    Propagate,
    Release,
    Span,
    Store,
    Term,
    operations_of,
    sources_of,
)


def optimize(computation: Computation) -> None:
    remove_unread_stores(computation)
    share_memory(computation)
    release_early(computation)


def remove_unread_stores(computation: Computation) -> None:
    """In a loop, keep the rows of all steps only for the nodes that are read later."""
    if loops := [command for command in computation.forward if isinstance(command, Loop)]:
        read = set(computation.outputs.values())
        for command in computation.forward:
            read.update(m for operation in operations_of(command) for m in sources_of(operation))
        for stage in (stage for loop in loops for stage in loop.stages):
            stage.operations = [
                op for op in stage.operations if op.target in read or not isinstance(op, Store)
            ]


def share_memory(computation: Computation) -> None:
    """Turn plain copies into views, and let a matrix's last reader work in its memory."""
    matrices = computation.matrices
    operations = [op for command in computation.forward for op in operations_of(command)]
    kept = set(computation.kept.values())
    owner = list(range(len(matrices)))
    last_read: dict[int, int] = {}
    fixed = {*computation.inputs.values(), *computation.carried.values()}
    for time, op in enumerate(operations):
        for matrix in sources_of(op):
            last_read[owner[matrix]] = time
        if isinstance(op, Gather) and len(op.terms) == 1 and op.target not in kept:
            term = op.terms[0]
            if term.scale == 1 and term.matrix is not None and _covers(term, op, matrices):
                op.shares, owner[op.target] = True, owner[term.matrix]
        elif isinstance(op, Propagate) and matrices[op.target].has_deriv:
            fixed.update((owner[op.source], op.target))
    fixed.update(owner[matrix] for matrix in computation.outputs.values())

    def is_spare(matrix: int, time: int, target: int) -> bool:
        memory = owner[matrix]
        same_kind = matrices[memory].in_step == matrices[target].in_step
        return same_kind and memory not in fixed and last_read[memory] == time

    for time, op in enumerate(operations):
        if isinstance(op, Propagate):
            op.in_place = is_spare(op.source, time, op.target)
        elif isinstance(op, Gather) and not op.shares and op.target not in kept:
            owners = [owner[matrix] for matrix in sources_of(op)]
            # A term that needs no scaling saves the most.
            for term in sorted(op.terms, key=lambda term: term.scale != 1):
                if (
                    term.matrix is not None
                    and _covers(term, op, matrices)
                    and is_spare(term.matrix, time, op.target)
                    and owners.count(owner[term.matrix]) == 1
                ):
                    op.terms = [term, *(other for other in op.terms if other is not term)]
                    for other in op.terms:
                        other.add = other is not term
                    op.shares = True
                    break


def _covers(term: Term, gather: Gather, matrices: list[Matrix]) -> bool:
    """Whether the term fills the whole target from one unbroken piece of memory."""
    target = matrices[gather.target]
    return (
        term.matrix is not None
        and term.dim == target.width == matrices[term.matrix].width
        and isinstance(term.rows, Span)
        and term.rows[:2] == (0, len(target.indexes))
    )


def release_early(computation: Computation) -> None:
    """Release each matrix after its last use. The backward pass holds on to what it needs."""
    later = {*computation.outputs.values(), *computation.kept.values()}
    result: list[Command] = []
    for command in reversed(computation.forward):
        for operation in operations_of(command):
            for matrix in sources_of(operation):
                if matrix not in later:
                    later.add(matrix)
                    result.append(Release(matrix))
        result.append(command)
    computation.forward = result[::-1]
