"""Sequence training of a model by several workers."""

import contextlib
import copy
import enum
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from kaldi_py.backend.arrays import F64, to_host
from kaldi_py.backend.device import Device
from kaldi_py.backend.threads import run_workers
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.lattice.criteria import Criterion
from kaldi_py.nnet.components.base import Activations, Run
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph
from kaldi_py.nnet.model import Model
from kaldi_py.train.cluster import ALONE, Cluster
from kaldi_py.train.rules.delta import DeltaUpdate
from kaldi_py.train.rules.updates import GradientSum, ImmediateUpdate, UpdateRule
from kaldi_py.train.sequence.examples import DiscriminativeExample
from kaldi_py.train.sequence.health import SAMPLE_FRAMES, Sample, is_clearly_worse
from kaldi_py.train.sequence.step import PreparedExample, SequenceStats, SequenceStep
from kaldi_py.train.tally import Tally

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
    rule: UpdateRule | None
    activations: dict[str, Activations] | None = None
    stats: SequenceStats = field(default_factory=SequenceStats)

    def __call__(self, item: Keyed) -> None:
        self.learn(self.trainer.prepare(item))

    def learn(self, item: tuple[str, PreparedExample] | None) -> None:
        if not item:
            return
        key, example = item
        try:
            with np.errstate(all="ignore"):
                self.stats += self.trainer.step(example, Run(self.rule, self.activations))
                if self.rule:
                    self.rule.end_step()
        except FloatingPointError as error:
            raise self.trainer.diverged(f"At example {key}, {error}") from None


class SequenceTrainer:
    """Makes one pass over the examples, and leaves the result in the model."""

    def __init__(
        self,
        model: Model,
        name: str,
        criterion: Criterion,
        mode: Mode,
        device: Device,
        *,
        log_priors: F64 | None = None,
        rule: Callable[[Graph], UpdateRule] | None = None,
        rate: tuple[str, float] | None = None,
        cluster: Cluster = ALONE,
    ) -> None:
        """Priors, update rule and rate (an option with its value) default to the model's own."""
        model.network.check_finite(name)
        self.model, self.name, self.mode = model, name, mode
        self._rule, self._rate, self._cluster = rule, rate, cluster
        self._device = device
        self._start = copy.deepcopy(model.network) if mode is Mode.TRAIN else None
        self.graph = model.network.lower()
        num_pdfs = criterion.transitions.num_pdfs
        if OUTPUT not in self.graph.nodes or INPUT not in self.graph.nodes:
            raise KaldiError(f"{name} needs nodes named {INPUT} and {OUTPUT}.")
        if (outputs := self.graph.nodes[OUTPUT].dim) != num_pdfs:
            raise KaldiError(f"{name} has {outputs} outputs, but there are {num_pdfs} pdfs.")
        priors = _log_priors(model, name, num_pdfs) if log_priors is None else log_priors
        self._step_for = lambda graph: SequenceStep(graph, priors, criterion, device)
        self.step = self._step_for(self.graph)

    def train(
        self, examples: Iterable[Keyed], name: str, num_workers: int, blas_threads: int | None = 1
    ) -> SequenceStats:
        """Return the statistics of all workers and ranks. None leaves BLAS its own threads."""
        self.tally = Tally(name, self.name)
        sample: Sample[DiscriminativeExample] = Sample(SAMPLE_FRAMES / self._cluster.size)

        def sampled() -> Iterator[Keyed]:
            for key, example in examples:
                sample.offer(example, len(example.alignment))
                yield key, example

        workers, cluster = self._workers(num_workers), self._cluster
        rounds: Iterable[Iterable[Keyed]] = [sampled()]
        if self.mode is Mode.TRAIN:
            parameters = self.graph.parameters()
            rounds = cluster.rounds(sampled(), lambda item: len(item[1].alignment), parameters)
        with threadpool_limits(blas_threads, "blas"):
            for items in rounds:
                if self._device.is_gpu:
                    # The reader's thread prepares and uploads, while the workers only launch.
                    run_workers(map(self.prepare, items), [worker.learn for worker in workers])
                else:
                    run_workers(items, workers)
            self.tally.finish(cluster)
            self._store(workers)
            if self._start:
                self._compare(self._step_for(self._start.lower()), sample.examples, num_workers)
        own = sum((worker.stats for worker in workers), SequenceStats())
        return sum(cluster.gather(own), SequenceStats())

    def prepare(self, item: Keyed) -> tuple[str, PreparedExample] | None:
        """Return None for a bad example, after counting it."""
        key, example = item
        try:
            prepared = self.step.prepare(example, derivs=self.mode is not Mode.EVALUATE)
        except BadItem as fault:
            self.tally.skip(key, fault)
            return None
        self.tally.use()
        return key, prepared

    def diverged(self, symptom: str) -> KaldiError:
        if self.mode is not Mode.TRAIN:
            return KaldiError(f"{symptom}.")
        return KaldiError(f"{symptom}: training diverged. {self._rate_advice()}")

    def _workers(self, count: int) -> list[_Worker]:
        parameters, is_nnet2 = self.graph.parameters(), self.model.network.dialect == "nnet2"
        rules: list[UpdateRule]
        if self.mode is Mode.EVALUATE:
            return [_Worker(self, None) for _ in range(count)]
        if self.mode is Mode.GRADIENT:
            rules = [GradientSum(parameters) for _ in range(count)]
        elif self._rule:
            rules = [self._rule(self.graph) for _ in range(count)]
        elif is_nnet2:
            rules = [ImmediateUpdate(parameters)] * count
        else:
            rules = [DeltaUpdate(parameters) for _ in range(count)]
        return [_Worker(self, rule, {} if is_nnet2 else None) for rule in rules]

    def _store(self, workers: list[_Worker]) -> None:
        network = self.model.network
        if gradients := [w.rule.sums for w in workers if isinstance(w.rule, GradientSum)]:
            network.mark_as_gradient()
            for parameter in gradients[0]:
                parameter.values[...] = sum(sums[parameter] for sums in gradients)
                self._cluster.add_up(parameter.values)
        self.graph.store()
        own = [
            (node, Activations(a.count, to_host(a.value_sum), to_host(a.slope_sum)))
            for worker in workers
            for node, a in (worker.activations or {}).items()
        ]
        for node, activations in itertools.chain(*self._cluster.gather(own)):
            network.add_activations(node, activations)
        if self.mode is not Mode.EVALUATE and (place := network.find_non_finite()):
            raise self.diverged(f"{place} is no longer finite")

    def _compare(
        self, start: SequenceStep, sample: list[DiscriminativeExample], num_workers: int
    ) -> None:
        """Log the sample's objective under the starting and the final weights."""
        pairs: dict[int, list[SequenceStats]] = {}

        def score(i: int) -> None:
            with contextlib.suppress(BadItem), np.errstate(all="ignore"):
                first = start.prepare(sample[i], derivs=False)
                sides = (start, first), (self.step, self.step.adopt(first))
                pairs[i] = [step(example, Run(), check=True) for step, example in sides]

        try:
            run_workers(range(len(sample)), [score] * num_workers)
        except FloatingPointError as error:
            raise self.diverged(f"With the final weights, {error}") from None
        scored = list(itertools.chain(*self._cluster.gather([pairs[i] for i in sorted(pairs)])))
        if not (scored and self._cluster.is_leader):
            return
        before, after = zip(*scored, strict=True)
        first, last = sum(before, SequenceStats()), sum(after, SequenceStats())
        log.info(
            "On a sample of %d frames, the objective per frame is %g with the starting weights "
            "and %g with the final weights; the reference's log-probability is %.3g and %.3g.",
            *(first.frames, first.objective, last.objective, first.frame_fit, last.frame_fit),
        )
        if is_clearly_worse(before, after):
            log.warning("Training made the model clearly worse. %s", self._rate_advice())

    def _rate_advice(self) -> str:
        own = max((p.learning.rate for p in self.graph.parameters() if p.learning), default=0)
        option, rate = self._rate or ("--learning-rate", own)
        return f"The learning rate, {rate:g}, is probably too high; try {option}={rate / 10:g}"


def _log_priors(model: Model, name: str, num_pdfs: int) -> F64:
    if model.network.dialect == "nnet3" and not len(model.priors):
        return np.zeros(num_pdfs)
    return np.log(model.positive_priors(name, num_pdfs), dtype=np.float64)
