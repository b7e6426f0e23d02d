"""One step of sequence training: from features and a lattice to an objective and an update."""

import math
from dataclasses import astuple, dataclass

import numpy as np

from kaldi_py.backend.arrays import F32, array_module, to_host
from kaldi_py.backend.device import Device
from kaldi_py.errors import BadItem
from kaldi_py.lattice.criteria import Criterion, Supervision
from kaldi_py.nnet.compiler import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.computation import Request
from kaldi_py.nnet.executor import Execution
from kaldi_py.nnet.graph import INPUT, Graph, index
from kaldi_py.nnet.sparse_output import HIDDEN, Selection, SparseOutput
from kaldi_py.train.examples import DiscriminativeExample


@dataclass(frozen=True)
class SequenceStats:
    """Sums over examples. All but `frames` are weighted."""

    frames: int = 0
    weighted_frames: float = 0.0
    numerator: float = 0.0
    denominator: float = 0.0
    positive_signal: float = 0.0

    def __add__(self, other: "SequenceStats") -> "SequenceStats":
        return SequenceStats(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def objective(self) -> float:
        """Per weighted frame."""
        return (self.numerator - self.denominator) / self.weighted_frames


@dataclass(frozen=True)
class PreparedExample:
    weight: float
    features: F32
    first_frame: int
    """The time of the first row of the features; the first supervised frame is at 0."""
    supervision: Supervision
    selection: Selection


class SequenceStep:
    """Holds no state of its own, so workers share it."""

    def __init__(self, graph: Graph, log_priors: F32, criterion: Criterion, device: Device) -> None:
        graph.move_to(device)
        self._graph, self._criterion, self._device = graph, criterion, device
        self._output = SparseOutput(graph)
        self._log_priors = device.upload(log_priors)
        self._context = graph.context()

    def prepare(self, example: DiscriminativeExample) -> PreparedExample:
        """Do the work that needs no weights, on the host. Raise BadItem for a bad example."""
        if not 0 < example.weight < math.inf:
            raise BadItem(f"its weight is {example.weight}, but must be positive")
        supervision = self._criterion.prepare(example.lattice, example.alignment)
        selection = self._output.select(supervision.cells)
        features = self._features(example)
        return PreparedExample(example.weight, features, -self._context[0], supervision, selection)

    def __call__(self, example: PreparedExample, run: Run) -> SequenceStats:
        """Score the example, and train on it if the run has an update rule."""
        frames = example.selection.frames
        request = Request(
            {INPUT: index(np.arange(len(example.features)) + example.first_frame)},
            {HIDDEN: index(frames)},
            lengths=np.array([len(frames)]),
            parameter_derivs=run.update is not None,
        )
        execution = Execution(compile_request(self._graph, request), run)
        example = self._device.upload(example)
        hidden = execution.forward({INPUT: example.features})[HIDDEN]
        output = self._output.forward(hidden, example.selection)
        scores = output.log_posteriors - self._log_priors[example.supervision.cells.label]
        outcome = self._criterion.evaluate(example.supervision, scores)

        xp = array_module(scores)
        totals = outcome.numerator, outcome.denominator, xp.maximum(outcome.signal, 0).sum()
        sums = example.weight * to_host(xp.stack([xp.asarray(total) for total in totals]))
        if not np.isfinite(sums).all():
            raise FloatingPointError("the network's output is not finite")
        if run.update:
            execution.backward(
                {HIDDEN: output.backward(example.weight * outcome.signal, run.update)}
            )
        return SequenceStats(len(frames), example.weight * len(frames), *sums.tolist())

    def _features(self, example: DiscriminativeExample) -> F32:
        (left, right), frames = self._context, len(example.alignment)
        rows, dim = example.features.shape
        has_left, has_right = example.left_context, rows - example.left_context - frames
        if has_left < left or has_right < right:
            raise BadItem(
                f"it has {has_left} and {has_right} frames of left and right context, but the "
                f"model needs {left} and {right}"
            )
        wanted, speaker = self._graph.nodes[INPUT].dim, example.speaker
        if dim + len(speaker) != wanted:
            extra = f" and a speaker vector of {len(speaker)}" if len(speaker) else ""
            raise BadItem(f"it has {dim}-dimensional features{extra}, but the model takes {wanted}")
        features = np.empty((left + frames + right, wanted), np.float32)
        features[:, :dim] = example.features.values()[has_left - left :][: len(features)]
        features[:, dim:] = speaker
        if not np.isfinite(features).all():
            raise BadItem("its features hold a NaN or an infinity")
        return features
