"""Sequence training of a model by several workers."""

import contextlib
import copy
import enum
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from kaldi_py.backend.arrays import F32, to_host
from kaldi_py.backend.device import Device
from kaldi_py.backend.threads import run_workers
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.lattice.criteria import Criterion
from kaldi_py.nnet.components.base import Activations, Run
from kaldi_py.nnet.graph import OUTPUT, Graph
from kaldi_py.nnet.model import Model
from kaldi_py.train.examples import DiscriminativeExample
from kaldi_py.train.health import Sample, is_clearly_worse
from kaldi_py.train.sequence_step import PreparedExample, SequenceStats, SequenceStep
from kaldi_py.train.tally import Tally
from kaldi_py.train.updates import GradientSum, ImmediateUpdate

log = logging.getLogger(__name__)

Keyed = tuple[str, DiscriminativeExample]


class Mode(enum.Enum):
    TRAIN = enum.auto()
    """All workers update the one model, without locks."""
    GRADIENT = enum.auto()
    """Each worker adds to its own zeroed copy; their sum replaces the parameters."""
    EVALUATE = enum.auto()


@dataclass
class _Worker:
    trainer: "SequenceTrainer"
    run: Run
    stats: SequenceStats = field(default_factory=SequenceStats)

    def __call__(self, item: Keyed) -> None:
        key, example = item
        try:
            prepared = self.trainer.step.prepare(example)
        except BadItem as fault:
            self.trainer.tally.skip(key, fault)
            return
        self.trainer.tally.use()
        try:
            with np.errstate(all="ignore"):
                self.stats += self.trainer.step(prepared, self.run)
        except FloatingPointError as error:
            raise self.trainer.diverged(f"At example {key}, {error}") from None


class SequenceTrainer:
    """Makes one pass over the examples, and leaves the result in the model."""

    def __init__(
        self, model: Model, name: str, criterion: Criterion, mode: Mode, device: Device
    ) -> None:
        if place := model.network.find_non_finite():
            raise KaldiError(f"{name} holds a NaN or an infinity, in {place}.")
        self.model, self.name, self.mode = model, name, mode
        self._start = copy.deepcopy(model.network) if mode is Mode.TRAIN else None
        self.graph = model.network.lower()
        log_priors = _log_priors(model, name, self.graph, criterion.transitions.num_pdfs)
        self._step_for = lambda graph: SequenceStep(graph, log_priors, criterion, device)
        self.step = self._step_for(self.graph)

    def train(self, examples: Iterable[Keyed], name: str, num_workers: int) -> SequenceStats:
        self.tally = Tally(name, self.name)
        sample: Sample[DiscriminativeExample] = Sample()

        def sampled() -> Iterator[Keyed]:
            for key, example in examples:
                sample.offer(example, len(example.alignment))
                yield key, example

        workers = [_Worker(self, run) for run in self._runs(num_workers)]
        with threadpool_limits(1, "blas"):
            run_workers(sampled(), workers)
            self.tally.finish()
            self._store([worker.run for worker in workers])
            if self._start:
                self._compare(self._step_for(self._start.lower()), sample.examples, num_workers)
        return sum((worker.stats for worker in workers), SequenceStats())

    def diverged(self, symptom: str) -> KaldiError:
        if self.mode is not Mode.TRAIN:
            return KaldiError(f"{symptom}.")
        return KaldiError(f"{symptom}: training diverged. {self._rate_advice()}")

    def _runs(self, count: int) -> list[Run]:
        parameters = self.graph.parameters()
        if self.mode is Mode.TRAIN:
            shared = ImmediateUpdate(parameters)
            return [Run(shared, activations={}) for _ in range(count)]
        if self.mode is Mode.GRADIENT:
            return [Run(GradientSum(parameters), activations={}) for _ in range(count)]
        return [Run() for _ in range(count)]

    def _store(self, runs: list[Run]) -> None:
        network = self.model.network
        if gradients := [run.update.sums for run in runs if isinstance(run.update, GradientSum)]:
            network.mark_as_gradient()
            for parameter in gradients[0]:
                parameter.values[...] = sum(sums[parameter] for sums in gradients)
        self.graph.store()
        for run in runs:
            for node, a in (run.activations or {}).items():
                sums = to_host(a.value_sum), to_host(a.slope_sum)
                network.add_activations(node, Activations(a.count, *sums))
        if self.mode is not Mode.EVALUATE and (place := network.find_non_finite()):
            raise self.diverged(f"{place} is no longer finite")

    def _compare(
        self, start: SequenceStep, sample: list[DiscriminativeExample], num_workers: int
    ) -> None:
        """Log the sample's objective under the starting and the final weights."""
        prepared: list[PreparedExample] = []
        for example in sample:
            with contextlib.suppress(BadItem):
                prepared.append(self.step.prepare(example))
        if not prepared:
            return
        before, after = ([SequenceStats()] * len(prepared) for _ in range(2))

        def score(task: tuple[SequenceStep, list[SequenceStats], int]) -> None:
            step, results, i = task
            with np.errstate(all="ignore"):
                results[i] = step(prepared[i], Run())

        sides = (start, before), (self.step, after)
        try:
            tasks = [(*side, i) for i in range(len(prepared)) for side in sides]
            run_workers(tasks, [score] * num_workers)
        except FloatingPointError as error:
            raise self.diverged(f"With the final weights, {error}") from None
        first, last = sum(before, SequenceStats()), sum(after, SequenceStats())
        log.info(
            "On a sample of %d frames, the objective per frame is %g with the starting weights "
            "and %g with the final weights.",
            *(first.frames, first.objective, last.objective),
        )
        if is_clearly_worse(before, after):
            log.warning("Training made the model clearly worse. %s", self._rate_advice())

    def _rate_advice(self) -> str:
        rate = max((p.learning.rate for p in self.graph.parameters() if p.learning), default=0)
        return (
            f"The learning rate, {rate:g}, is probably too high; try --learning-rate={rate / 10:g}"
        )


def _log_priors(model: Model, name: str, graph: Graph, num_pdfs: int) -> F32:
    if (outputs := graph.nodes[OUTPUT].dim) != num_pdfs:
        raise KaldiError(f"{name} has {outputs} outputs, but its transition model {num_pdfs} pdfs.")
    if len(model.priors) != num_pdfs or not (np.isfinite(model.priors) & (model.priors > 0)).all():
        raise KaldiError(
            f"{name} needs a positive prior for each of its {num_pdfs} pdfs, and has "
            f"{(model.priors > 0).sum()}. nnet-adjust-priors sets them."
        )
    return np.log(model.priors, dtype=np.float64)
