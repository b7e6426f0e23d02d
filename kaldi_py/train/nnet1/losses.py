"""nnet1's frame objectives: cross-entropy, squared error, and a weighted sum of several.

Both give the derivative weight * (target - output), for ascent. For cross-entropy that is the
derivative by the softmax's input, which an `OutputSoftmax` hands on. Totals stay on the device.
"""

import logging
import math
import re
from dataclasses import dataclass
from math import log as ln

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, F64, I32, I64, Const, array_module, to_host
from kaldi_py.backend.device import Device
from kaldi_py.backend.kernel import barrier, block_sum, kernel, lane, lanes
from kaldi_py.errors import KaldiError
from kaldi_py.train.nnet1.randomizer import Frames

log = logging.getLogger(__name__)

_FRAMES, _LOSS, _ENTROPY, _CORRECT = range(4)
_FLOOR = 1e-20
_FRAMES_PER_HOUR = 360_000
# How a frame's weight is changed: not, by the sum of its targets, or by whether it has any.
_AS_GIVEN, _BY_TARGET_SUM, _IF_TARGETED = range(3)
_TASK = re.compile(
    r"[,:](xent|mse)[,:]0*([1-9]\d{0,8})[,:]\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
)


@dataclass
class Task:
    """One objective on a range of the output's columns."""

    kind: str
    start: int
    dim: int
    scale: float
    weighting: int
    totals: F64
    """Frames, loss, target entropy and correct frames. Cross-entropy has them for each class."""

    def __post_init__(self) -> None:
        self._progress: list[float] = []
        self._reported = np.zeros(4)

    def evaluate(self, y: F32, batch: Frames, deriv: F32) -> None:
        xp, targets = array_module(y), batch.targets
        place = y.shape[1], self.start, self.dim, targets.frame_start, targets.ids, targets.weights
        rows = xp.empty((2, len(y)), np.float32)
        _differences(len(y), y, *place, batch.weights, self.weighting, self.scale, deriv, *rows)
        if self.kind == "xent":
            best = y[:, self.start : self.start + self.dim].argmax(axis=1)
            _count_classes(1, y, len(y), *place, rows[0], best, self.totals)
        else:
            self.totals[:2, 0] += rows.sum(axis=1, dtype=np.float64)

    def sums(self) -> np.ndarray:
        return to_host(self.totals.sum(axis=1))

    @property
    def loss(self) -> float:
        return _average_loss(self.sums())

    def log_progress(self) -> None:
        sums = self.sums()
        recent, self._reported = sums - self._reported, sums
        self._progress.append(_average_loss(recent))
        log.info(
            "ProgressLoss[last %dh of %dh]: %g (%s)",
            *(recent[_FRAMES] // _FRAMES_PER_HOUR, sums[_FRAMES] // _FRAMES_PER_HOUR),
            *(self._progress[-1], self.kind.title()),
        )

    def report(self) -> str:
        frames = (sums := self.sums())[_FRAMES]
        _, loss, entropy, correct = sums / (frames or 1)
        progress = f"progress: [{''.join(f'{value:g} ' for value in self._progress)}]\n"
        if self.kind == "mse":
            rms = math.sqrt(loss / self.dim)
            return f"AvgLoss: {loss:g} (Mse), [RMS {rms:g}, frames {frames:g}]\n{progress}"
        return (
            f"AvgLoss: {loss - entropy:g} (Xent), [AvgXent: {loss:g}, AvgTargetEnt: {entropy:g}]\n"
            f"{progress}FRAME_ACCURACY >> {100 * correct:g}% <<\n"
        )

    def report_classes(self) -> str:
        frames, loss, entropy, correct = to_host(self.totals)
        lines = {
            "Frames": frames,
            "Loss": (loss - entropy) / (frames + 0.5),
            "Frame-accuracy": 100 * correct / (frames + 0.5),
        }
        return "PER-CLASS PERFORMANCE:\n" + "".join(
            f"@@@ {title} per-class: [ {' '.join(map('{:g}'.format, values.tolist()))} ]\n"
            for title, values in lines.items()
        )


def _average_loss(sums: np.ndarray) -> float:
    return float((sums[_LOSS] - sums[_ENTROPY]) / (sums[_FRAMES] or 1))


class FrameLoss:
    """`xent`, `mse`, or `multitask,<kind>,<dim>,<weight>,...` over `dim` outputs."""

    def __init__(self, description: str, dim: int, device: Device) -> None:
        self.is_multitask = description not in ("xent", "mse")
        parts = _parse_tasks(description, dim) if self.is_multitask else [(description, dim, 1.0)]
        self.tasks: list[Task] = []
        start = 0
        for kind, width, scale in parts:
            weighting = _IF_TARGETED if self.is_multitask else _AS_GIVEN
            weighting = _BY_TARGET_SUM if kind == "xent" else weighting
            totals = device.xp.zeros((4, width if kind == "xent" else 1))
            self.tasks.append(Task(kind, start, width, scale, weighting, totals))
            start += width

    def __call__(self, y: F32, batch: Frames) -> F32:
        """Count a minibatch, and return its derivative."""
        deriv = array_module(y).empty_like(y)
        for task in self.tasks:
            task.evaluate(y, batch, deriv)
        return deriv

    @property
    def loss(self) -> float:
        """Per frame so far. A task that has had no frames counts as 0."""
        return sum(task.scale * task.loss for task in self.tasks)

    def reports(self) -> list[str]:
        """Return the log messages. Scripts read the last line that holds AvgLoss."""
        if not self.is_multitask:
            task = self.tasks[0]
            return [task.report_classes()] * (task.kind == "xent") + [task.report()]
        text = f"MultiTaskLoss, with {len(self.tasks)} parallel loss functions.\n"
        text += "".join(f"Loss {i}, {task.report()}\n" for i, task in enumerate(self.tasks, 1))
        weights = "".join(f"{task.scale:g} " for task in self.tasks)
        values = "".join(f"{task.loss:g} " for task in self.tasks)
        overall = f"AvgLoss: {self.loss:g} (MultiTaskLoss), weights {weights}, values {values}"
        return [f"{text}Loss (OVERALL), {overall}\n"]


def _parse_tasks(description: str, dim: int) -> list[tuple[str, int, float]]:
    tasks = [(kind, int(width), float(scale)) for kind, width, scale in _TASK.findall(description)]
    if not tasks or _TASK.sub("", description) != "multitask":
        raise KaldiError(
            f"--objective-function={description} is not xent, mse, or multitask followed by "
            "kind, dimension and weight for each task, as in multitask,xent,2456,1.0,mse,440,0.001"
        )
    if (total := sum(width for _, width, _ in tasks)) != dim:
        raise KaldiError(
            f"The tasks of --objective-function add up to {total} outputs, but the network has "
            f"{dim}."
        )
    return tasks


@kernel
def _differences(
    row: int,
    y: F32,
    width: int,
    start: int,
    dim: int,
    frame_start: I32,
    ids: I32,
    targets: F32,
    weights: F32,
    weighting: Const,
    scale: float,
    deriv: F32,
    used_weights: F32,
    squared_errors: F32,
) -> None:
    first = row * width + start
    for j in range(lane(), dim, lanes()):
        deriv[first + j] = -y[first + j]
    barrier()
    factor = float32(1 if weighting == _AS_GIVEN else 0)
    for e in range(frame_start[row], frame_start[row + 1]):
        if ids[e] >= start and ids[e] < start + dim:
            factor = factor + targets[e] if weighting == _BY_TARGET_SUM else float32(1)
            if lane() == 0:
                deriv[row * width + ids[e]] += targets[e]
    barrier()
    weight = factor * weights[row]
    scaled, squares = weight * float32(scale), float32(0)
    for j in range(lane(), dim, lanes()):
        error = deriv[first + j]
        squares += error * error
        # Products with smaller values would be slow denormals.
        deriv[first + j] = float32(0) if abs(error) < float32(_FLOOR) else scaled * error
    squares = block_sum(squares)
    if lane() == 0:
        used_weights[row] = weight
        squared_errors[row] = float32(0.5) * weight * squares


@kernel
def _count_classes(
    block: int,
    y: F32,
    rows: int,
    width: int,
    start: int,
    dim: int,
    frame_start: I32,
    ids: I32,
    targets: F32,
    weights: F32,
    best: I64,
    totals: F64,
) -> None:
    """Each thread keeps the totals of its own classes, so the sums are the same on every run."""
    for row in range(rows):
        hit, largest = False, float32(0)
        for e in range(frame_start[row], frame_start[row + 1]):
            c = ids[e] - start
            if c >= 0 and c < dim and targets[e] > 0:
                if targets[e] > largest:
                    hit, largest = c == best[row], targets[e]
                if c % lanes() == lane():
                    share = 1.0 * weights[row] * targets[e]
                    totals[_FRAMES * dim + c] += share
                    totals[_LOSS * dim + c] -= share * ln(y[row * width + ids[e]] + _FLOOR)
                    totals[_ENTROPY * dim + c] -= share * ln(targets[e] + _FLOOR)
        if hit and best[row] % lanes() == lane():
            totals[_CORRECT * dim + best[row]] += weights[row]
