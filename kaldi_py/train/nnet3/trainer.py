"""Frame-level training of an nnet3 network on minibatches."""

import contextlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import F32, Array, to_host
from kaldi_py.backend.device import Device
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.components.statistics import Statistics, accumulate, decay_batch_norm
from kaldi_py.nnet.nnet3.network import Nnet3
from kaldi_py.nnet.parameters import Parameter
from kaldi_py.nnet.runtime.executor import Execution
from kaldi_py.train.cluster import Cluster
from kaldi_py.train.nnet3.examples import Nnet3Example
from kaldi_py.train.nnet3.minibatch import DerivTimes, Minibatch, MinibatchMaker, Score, Share
from kaldi_py.train.nnet3.team import Mean, Team
from kaldi_py.train.rules.delta import DeltaUpdate
from kaldi_py.train.rules.orthonormal import constrain_some
from kaldi_py.train.rules.tiles import stacked
from kaldi_py.train.tally import Tally

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainerOptions:
    """Named as nnet3-train's options are."""

    deriv_times: DerivTimes
    srand: int
    print_interval: int
    momentum: float
    max_param_change: float
    l2_regularize_factor: float
    backstitch_training_scale: float
    backstitch_training_interval: int
    batchnorm_stats_scale: float
    store_component_stats: bool
    zero_component_stats: bool


@dataclass
class _Pass:
    """What the forward and backward pass of one share found."""

    objectives: dict[str, Array] = field(default_factory=dict)
    rows: dict[Parameter, tuple[F32, F32]] = field(default_factory=dict)
    """Each layer's inputs and output derivatives. The executor joins those of several uses."""


class Nnet3Trainer:
    """Makes one pass over the examples, and leaves the result in the network."""

    def __init__(
        self, network: Nnet3, name: str, options: TrainerOptions, device: Device, cluster: Cluster
    ) -> None:
        network.check_finite(name)
        self.network, self.options, self.cluster = network, options, cluster
        self.graph = network.lower()
        self.graph.move_to(device)
        self.parameters = self.graph.parameters()
        self.update = DeltaUpdate(self.parameters, options.max_param_change, options.momentum)
        self._team = Team(1 if device.is_gpu else None)
        # The statistics of all threads and ranks are added up, so only one starts from the model's.
        self._statistics: list[Statistics] = [{} for _ in range(self._team.size)]
        if cluster.is_leader and not options.zero_component_stats:
            self._statistics[0] = device.upload(network.statistics())
        self.totals: dict[str, Score] = defaultdict(Score)
        """By output name."""
        self._recent: dict[str, Score] = defaultdict(Score)
        self._maker = MinibatchMaker(
            self.graph, network.objectives, device, options.deriv_times, self._team.size
        )
        self._random = np.random.default_rng([options.srand % 2**32, cluster.rank])
        self._backstitch_turn = self._random.integers(options.backstitch_training_interval)
        self._done = 0

    def train(self, examples: Iterable[tuple[str, Nnet3Example]], tally: Tally) -> None:
        minibatches = self._maker.stream(examples, tally)
        for minibatch in self.cluster.in_step(minibatches, lambda m: m.num_frames, self.parameters):
            if self._done and self._done % self.options.print_interval == 0:
                self._log_recent()
            # The BLAS library's threads pay only for a large minibatch that could not be cut.
            is_uncut = minibatch.is_large and len(minibatch.shares) == 1
            threads = contextlib.nullcontext() if is_uncut else self._team.alone()
            try:
                with np.errstate(all="ignore"), threads:
                    self.step(minibatch)
            except FloatingPointError as error:
                raise _diverged(f"At minibatch {self._done} ({minibatch.key}), {error}") from None
        tally.finish(self.cluster)
        self.graph.store()
        self._add_up_ranks()
        if place := self.network.find_non_finite():
            raise _diverged(f"{place} is no longer finite")

    def step(self, minibatch: Minibatch) -> None:
        options, update = self.options, self.update
        seed = int(self._random.integers(2**63))
        l2 = options.l2_regularize_factor * minibatch.num_sequences
        back = options.backstitch_training_scale
        if back and self._done % options.backstitch_training_interval == self._backstitch_turn:
            # A small step against the gradient, then a larger one along the gradient found there.
            update.frozen = True
            self._gather(minibatch, seed)
            update.end_step(-back)
            update.frozen = False
            constrain_some(self.parameters, self._random)
            self._gather(minibatch, seed, suffix="_backstitch")
            update.decay(l2 / (1 + back))
            update.end_step(1 + back)
        else:
            self._gather(minibatch, seed)
            update.decay(l2)
            update.end_step()
            constrain_some(self.parameters, self._random)
        for statistics in self._statistics:
            decay_batch_norm(statistics, options.batchnorm_stats_scale)
        self._done += 1

    def _gather(self, minibatch: Minibatch, seed: int, suffix: str = "") -> None:
        """Pass forwards and backwards. Passes with the same seed have the same dropout masks."""
        shares = minibatch.shares
        passes = self._team.in_step(
            lambda k, mean: self._pass(shares[k], self._statistics[k], seed + k, mean), len(shares)
        )
        for name in shares[0].targets:
            if not math.isfinite(objective := sum(float(p.objectives[name]) for p in passes)):
                raise FloatingPointError(f"the objective of {name} is not finite")
            for scores in self.totals, self._recent:
                scores[name + suffix].add(objective, sum(s.targets[name].weight for s in shares))

        def take(parameter: Parameter) -> None:
            inputs, derivs = zip(*(one.rows.pop(parameter) for one in passes), strict=True)
            self.update(parameter, stacked(inputs), stacked(derivs))

        # The largest go first, so that the threads finish together.
        rows = passes[0].rows
        order = sorted(rows, key=lambda p: -p.stored.size * len(rows[p][0]))
        if minibatch.is_large:
            with self._team.alone():
                self._team.map(take, order)
        else:
            for parameter in order:
                take(parameter)

    def _pass(self, share: Share, statistics: Statistics, seed: int, mean: Mean) -> _Pass:
        if not self.options.store_component_stats:
            statistics = {name: dict(sums) for name, sums in statistics.items()}
        found = _Pass()
        run = Run(
            lambda parameter, inputs, derivs: found.rows.update({parameter: (inputs, derivs)}),
            update_only_reads=True,
            training=True,
            seed=seed,
            statistics=statistics,
            mean=mean,
        )
        execution = Execution(share.computation, run)
        outputs, targets = execution.forward(share.inputs), share.targets
        found.objectives = {name: targets[name].objective(y) for name, y in outputs.items()}
        execution.backward({name: targets[name].derivative(y) for name, y in outputs.items()})
        return found

    def _add_up_ranks(self) -> None:
        own = [
            (name, {key: v if np.isscalar(v) else to_host(v) for key, v in sums.items()})
            for statistics in self._statistics
            for name, sums in statistics.items()
        ]
        ranks = self.cluster.gather((own, self.totals))
        statistics: Statistics = {}
        self.totals = defaultdict(Score)
        for named_sums, totals in ranks:
            for name, sums in named_sums:
                accumulate(statistics, name, **sums)
            for name, score in totals.items():
                self.totals[name].add(score.objective, score.weight)
        self.network.set_statistics(statistics)

    def _log_recent(self) -> None:
        first, last = self._done - self.options.print_interval, self._done - 1
        for name, score in self._recent.items():
            log.info(
                "Average objective function for '%s' for minibatches %d-%d is %g over %g frames.",
                *(name, first, last, score.per_frame, score.weight),
            )
        self._recent.clear()


def _diverged(symptom: str) -> KaldiError:
    return KaldiError(
        f"{symptom}: training diverged. Lower the learning rate (nnet3-copy --learning-rate) "
        "or --max-param-change."
    )
