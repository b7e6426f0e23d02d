"""Frame-level training of an nnet3 network on minibatches."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kaldi_py.backend.arrays import to_host
from kaldi_py.backend.device import Device
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.components.statistics import Statistics, accumulate, decay_batch_norm
from kaldi_py.nnet.executor import Execution
from kaldi_py.nnet.nnet3.network import Nnet3
from kaldi_py.train.cluster import Cluster
from kaldi_py.train.nnet3_examples import Nnet3Example
from kaldi_py.train.nnet3_minibatch import DerivTimes, Minibatch, MinibatchMaker, Score
from kaldi_py.train.nnet3_update import DeltaUpdate
from kaldi_py.train.orthonormal import constrain_some
from kaldi_py.train.overlap import Overlap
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


class Nnet3Trainer:
    """Makes one pass over the examples, and leaves the result in the network."""

    def __init__(
        self, network: Nnet3, name: str, options: TrainerOptions, device: Device, cluster: Cluster
    ) -> None:
        if place := network.find_non_finite():
            raise KaldiError(f"{name} holds a NaN or an infinity, in {place}.")
        self.network, self.options, self.cluster = network, options, cluster
        self.graph = network.lower()
        self.graph.move_to(device)
        self.parameters = self.graph.parameters()
        self.update = DeltaUpdate(self.parameters, options.max_param_change, options.momentum)
        # The ranks' statistics are added up at the end, so only one may start from the model's.
        keeps = cluster.is_leader and not options.zero_component_stats
        self.statistics: Statistics = device.upload(network.statistics()) if keeps else {}
        self.totals: dict[str, Score] = defaultdict(Score)
        """By output name."""
        self._recent: dict[str, Score] = defaultdict(Score)
        self._maker = MinibatchMaker(self.graph, network.objectives, device, options.deriv_times)
        self._random = np.random.default_rng([options.srand % 2**32, cluster.rank])
        self._backstitch_turn = self._random.integers(options.backstitch_training_interval)
        self._overlap = Overlap(self.update)
        self._done = 0

    def train(self, examples: Iterable[tuple[str, Nnet3Example]], tally: Tally) -> None:
        minibatches = self._maker.stream(examples, tally)
        for minibatch in self.cluster.in_step(minibatches, Minibatch.num_frames, self.parameters):
            if self._done and self._done % self.options.print_interval == 0:
                self._log_recent()
            try:
                with np.errstate(all="ignore"):
                    self.step(minibatch)
            except FloatingPointError as error:
                raise _diverged(f"At minibatch {self._done} ({minibatch.key}), {error}") from None
        tally.finish(self.cluster)
        self._add_up_ranks()
        self.graph.store()
        self.network.set_statistics(self.statistics)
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
        decay_batch_norm(self.statistics, options.batchnorm_stats_scale)
        self._done += 1

    def _gather(self, minibatch: Minibatch, seed: int, suffix: str = "") -> None:
        """Pass forwards and backwards. Passes with the same seed have the same dropout masks."""
        statistics = self.statistics
        if not self.options.store_component_stats:
            statistics = {name: dict(sums) for name, sums in statistics.items()}
        run = Run(self._overlap, training=True, seed=seed, statistics=statistics)
        execution = Execution(minibatch.computation, run)
        outputs, targets = execution.forward(minibatch.inputs), minibatch.targets
        objectives = {name: targets[name].objective(y) for name, y in outputs.items()}
        with self._overlap.backward_pass():
            execution.backward({name: targets[name].derivative(y) for name, y in outputs.items()})
        for name, on_device in objectives.items():
            if not math.isfinite(objective := float(on_device)):
                raise FloatingPointError(f"the objective of {name} is not finite")
            for scores in self.totals, self._recent:
                scores[name + suffix].add(objective, targets[name].weight)

    def _add_up_ranks(self) -> None:
        own = {
            name: {key: v if np.isscalar(v) else to_host(v) for key, v in sums.items()}
            for name, sums in self.statistics.items()
        }
        shares = self.cluster.gather((own, self.totals))
        self.statistics, self.totals = {}, defaultdict(Score)
        for statistics, totals in shares:
            for name, sums in statistics.items():
                accumulate(self.statistics, name, **sums)
            for name, score in totals.items():
                self.totals[name].add(score.objective, score.weight)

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
