"""One step of sequence training: from features and a lattice to an objective and an update."""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from kaldi_py.backend.arrays import F32, I32, array_module
from kaldi_py.backend.device import Device, to_host_later
from kaldi_py.errors import BadItem
from kaldi_py.lattice.criteria import Criterion, Supervision
from kaldi_py.lattice.marks import frame_corrections
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.computation import Computation
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.graph import INPUT, IVECTOR, Graph
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.runtime.executor import Execution
from kaldi_py.nnet.runtime.sparse_output import HIDDEN, Selection, SparseOutput
from kaldi_py.train.sequence.examples import DiscriminativeExample


@dataclass(frozen=True)
class SequenceStats:
    """Sums over examples. All but `frames` are weighted."""

    frames: int = 0
    weighted_frames: float = 0.0
    numerator: float = 0.0
    denominator: float = 0.0
    positive_signal: float = 0.0
    reference_occupancy: float = 0.0
    """MMI: the denominator's posterior of the reference, summed over frames."""
    dropped_frames: float = 0.0
    reference_log_probability: float = 0.0
    """Under the full softmax, with no lattice. Computed only on request."""
    weighted_rows: float = 0.0
    """The frames that the network computed."""

    def __add__(self, other: "SequenceStats") -> "SequenceStats":
        return SequenceStats(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def objective(self) -> float:
        """Per weighted frame."""
        return (self.numerator - self.denominator) / self.weighted_frames

    @property
    def frame_fit(self) -> float:
        """The reference's log-probability per computed frame."""
        return self.reference_log_probability / self.weighted_rows


@dataclass(frozen=True)
class PreparedExample:
    """An example whose arrays are on the device."""

    weight: float
    computation: Computation
    inputs: dict[str, F32]
    supervision: Supervision
    selection: Selection
    offset: SequenceStats
    """Adds the frames that were excised, and takes away the padding between joined examples."""
    reference: I32
    """The reference's pdf for each row of the selection."""


class SequenceStep:
    """Holds no state of its own, so workers share it."""

    def __init__(self, graph: Graph, log_priors: F32, criterion: Criterion, device: Device) -> None:
        graph.move_to(device)
        self._graph, self._criterion, self._device = graph, criterion, device
        self._context = graph.context()
        self._output = SparseOutput(graph, criterion.needs_normalised_scores)
        self._log_priors = device.upload(log_priors)

    def prepare(self, example: DiscriminativeExample, derivs: bool) -> PreparedExample:
        """Do the work that needs no weights. Raise BadItem for a bad example."""
        if not 0 < example.weight < math.inf:
            raise BadItem(f"its weight is {example.weight}, but must be positive")
        supervision = self._criterion.prepare_example(example.lattice, example.alignment)
        selection = self._output.select(supervision.cells)
        inputs = self._inputs(example)
        rows = {name: index(np.arange(len(x))) for name, x in inputs.items()}
        rows[INPUT] -= index(self._context[0])
        outputs, lengths = {HIDDEN: index(selection.frames)}, np.array([len(selection.frames)])
        computation = compile_request(self._graph, Request(rows, outputs, lengths, derivs))
        pdfs = self._criterion.transitions.pdf[example.alignment[selection.frames]]
        prepared = PreparedExample(
            example.weight, computation, inputs, supervision, selection, self._offset(example), pdfs
        )
        return self._device.upload(prepared, ahead=True)

    def adopt(self, example: PreparedExample) -> PreparedExample:
        """Return an example that another copy of the network prepared, for this one."""
        computation = compile_request(self._graph, example.computation.request)
        return replace(example, computation=self._device.upload(computation))

    def __call__(self, example: PreparedExample, run: Run, check: bool = False) -> SequenceStats:
        """Score the example, and train on it if the run has an update rule.

        `check` adds the reference's log-probability, which takes the full softmax.
        """
        execution = Execution(example.computation, run)
        output = self._output.forward(execution.forward(example.inputs)[HIDDEN], example.selection)
        scores = output.log_posteriors - self._log_priors[example.supervision.cells.label]
        outcome = self._criterion.evaluate(example.supervision, scores)

        xp = array_module(scores)
        totals = xp.zeros(6, np.float64)
        totals[0], totals[1] = outcome.numerator, outcome.denominator
        totals[2] = xp.maximum(outcome.signal, 0).sum()
        totals[3], totals[4] = outcome.reference_occupancy, outcome.dropped_frames
        if check:
            totals[5] = output.log_probability(example.reference)
        download = to_host_later(totals)
        if run.update:
            deriv = output.backward(example.weight * outcome.signal, run.update)
            execution.backward({HIDDEN: deriv})
        if not np.isfinite(sums := example.weight * download()).all():
            raise FloatingPointError("the network's output is not finite")
        frames = len(example.selection.frames)
        weighted = example.weight * frames
        return SequenceStats(frames, weighted, *[*sums.tolist(), weighted]) + example.offset

    def _offset(self, example: DiscriminativeExample) -> SequenceStats:
        options = self._criterion.options
        phones, counts = frame_corrections(example.lattice, self._criterion.transitions)
        frames = correct = int(counts.sum())
        if self._criterion.is_mmi:
            correct = 0
        elif len(counts) and not options.one_silence_class:
            correct = int(counts[~np.isin(phones, options.silence_phones)].sum())
        return SequenceStats(frames, example.weight * frames, example.weight * correct)

    def _inputs(self, example: DiscriminativeExample) -> dict[str, F32]:
        """The speaker vector goes to an nnet3 model's i-vector input, or else into every row."""
        (left, right), frames = self._context, len(example.alignment)
        rows, dim = example.features.shape
        has_left, has_right = example.left_context, rows - example.left_context - frames
        if has_left < left or has_right < right:
            raise BadItem(
                f"it has {has_left} and {has_right} frames of left and right context, but the "
                f"model needs {left} and {right}"
            )
        inputs, speaker = {}, example.speaker
        if ivector := self._graph.nodes.get(IVECTOR):
            if len(speaker) != ivector.dim:
                raise BadItem(
                    f"it has a speaker vector of {len(speaker)}, but the model takes {ivector.dim}"
                )
            inputs[IVECTOR], speaker = np.array([speaker]), speaker[:0]
        if dim + len(speaker) != (wanted := self._graph.nodes[INPUT].dim):
            extra = f" and a speaker vector of {len(speaker)}" if len(speaker) else ""
            raise BadItem(f"it has {dim}-dimensional features{extra}, but the model takes {wanted}")
        inputs[INPUT] = features = np.empty((left + frames + right, wanted), np.float32)
        features[:, :dim] = example.features.values()[has_left - left :][: len(features)]
        features[:, dim:] = speaker
        if not all(np.isfinite(x).all() for x in inputs.values()):
            raise BadItem("its features hold a NaN or an infinity")
        return inputs
