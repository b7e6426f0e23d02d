"""Forward-backward over compact arcs, in float64, with expected accuracies in the same sweep."""

from dataclasses import dataclass
from math import exp, inf, log

import numpy as np

from kaldi_py.backend.arrays import F64, I32, Const, array_module
from kaldi_py.backend.kernel import barrier, kernel, lane, lanes
from kaldi_py.lattice.schedule import Schedule


@dataclass(frozen=True)
class Posteriors:
    log_total: F64
    """Per lattice, the log of the summed weight of its paths."""
    accuracy: F64
    """Per lattice, the expected accuracy of a path."""
    arc_signal: F64
    """Per arc, the derivative by its log-weight: of `accuracy` if there is one, else of
    `log_total`, which is the arc's posterior."""
    disagreement: F64
    """Per lattice, how far the backward totals lie from the forward ones, relative to them."""
    alpha: F64
    """Per state, the log-weight of the paths to it, as `beta` is of those from it."""
    beta: F64


def forward_backward(batch: Schedule, log_weight: F64, accuracy: F64 | None = None) -> Posteriors:
    xp = array_module(log_weight)
    num_states = len(batch.in_start) - 1
    alpha, beta, before, after = xp.zeros((4, num_states), np.float64)
    totals = xp.zeros((batch.num_lattices, 3), np.float64)
    signal = xp.empty_like(log_weight)
    _sweep(
        batch.num_lattices, batch.first_level, batch.level_start, batch.in_start, batch.out_start,
        batch.out_arcs, batch.source, batch.target, log_weight,
        log_weight if accuracy is None else accuracy, accuracy is not None,
        alpha, beta, before, after, totals, signal,
    )  # fmt: skip
    return Posteriors(totals[:, 0], totals[:, 1], signal, totals[:, 2], alpha, beta)


def _combine(
    state: int,
    start: I32,
    arcs: I32,
    indirect: bool,
    neighbour: I32,
    log_weight: F64,
    accuracy: F64,
    with_accuracy: int,
    score: F64,
    expected: F64,
) -> None:
    """Set a state's score and expected accuracy from the arcs on one side of it."""
    best = -inf
    total = 1.0
    weighted = 0.0
    # Sums are kept relative to the best arc so far, so that the first needs no exponential.
    for k in range(start[state], start[state + 1]):
        a = np.int64(arcs[k]) if indirect else np.int64(k)
        path = score[neighbour[a]] + log_weight[a]
        gain = expected[neighbour[a]] + accuracy[a] if with_accuracy else 0.0
        if best == -inf:
            best = path
            weighted = gain
        else:
            ratio = exp(-abs(path - best))
            keep = ratio if path > best else 1.0
            share = 1.0 if path > best else ratio
            total = keep * total + share
            weighted = keep * weighted + share * gain
            best = max(best, path)
    score[state] = best if total == 1.0 else best + log(total)
    expected[state] = weighted / total


@kernel
def _sweep(
    b: int,
    first_level: I32,
    level_start: I32,
    in_start: I32,
    out_start: I32,
    out_arcs: I32,
    source: I32,
    target: I32,
    log_weight: F64,
    accuracy: F64,
    with_accuracy: Const,
    alpha: F64,
    beta: F64,
    before: F64,
    after: F64,
    totals: F64,
    signal: F64,
) -> None:
    first = first_level[b]
    last = first_level[b + 1] - 1
    for step in range(1, last - first + 1):
        for s in range(level_start[first + step] + lane(), level_start[first + step + 1], lanes()):
            _combine(
                s, in_start, out_arcs, False, source, log_weight, accuracy, with_accuracy, alpha,
                before,
            )  # fmt: skip
        for s in range(level_start[last - step] + lane(), level_start[last - step + 1], lanes()):
            _combine(
                s, out_start, out_arcs, True, target, log_weight, accuracy, with_accuracy, beta,
                after,
            )  # fmt: skip
        barrier()

    end = level_start[last]
    for a in range(in_start[level_start[first]] + lane(), in_start[end + 1], lanes()):
        value = exp(alpha[source[a]] + log_weight[a] + beta[target[a]] - alpha[end])
        if with_accuracy:
            value *= before[source[a]] + accuracy[a] + after[target[a]] - before[end]
        signal[a] = value
    if lane() == 0:
        begin = level_start[first]
        totals[3 * b] = alpha[end]
        totals[3 * b + 1] = before[end]
        in_weight = abs(alpha[end] - beta[begin]) / (1.0 + abs(alpha[end]))
        totals[3 * b + 2] = in_weight + abs(before[end] - after[begin]) / (1.0 + before[end])
