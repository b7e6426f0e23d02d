"""Trains or cross-validates an nnet1 network on minibatches of frames."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from kaldi_py.backend.device import Device
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.computation import Computation
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.nnet1.network import Nnet1
from kaldi_py.nnet.nnet1.probes import Probes
from kaldi_py.nnet.runtime.executor import Execution
from kaldi_py.train.cluster import ALONE, Cluster
from kaldi_py.train.nnet1.losses import FrameLoss
from kaldi_py.train.nnet1.randomizer import Frames
from kaldi_py.train.rules.sgd import Sgd, SgdOptions

log = logging.getLogger(__name__)

_FRAMES_BETWEEN_CHECKS = 25_000
_VERBOSE_2 = logging.DEBUG - 1


class FrameTrainer:
    """With no options for the update rule, it only measures the loss."""

    def __init__(
        self,
        transform: Nnet1,
        net: Nnet1,
        loss: FrameLoss,
        options: SgdOptions | None,
        device: Device,
        cluster: Cluster = ALONE,
    ) -> None:
        self.net, self.loss, self.device, self.cluster = net, loss, device, cluster
        self.rule = Sgd(options) if options else None
        self.num_frames = 0
        self.graph = net.lower()
        self.graph.move_to(device)
        self._transform = transform.lower() if transform.components else None
        if self._transform:
            self._transform.move_to(device)
        # Each epoch starts from other weights, so it draws other dropout masks.
        seed = sum(int(p.stored.view(np.uint32)[-1].sum()) for p in self.graph.parameters())
        self._run = Run(self.rule, training=bool(options), seed=seed + cluster.rank)
        self._compiled: dict[tuple[int, ...], Computation] = {}

    def transformed(self, utterance: Frames) -> Frames:
        """Move an utterance to the device, and apply the feature transform."""
        utterance = self.device.upload(utterance)
        if not self._transform:
            return utterance
        computation = self._compile(self._transform, (len(utterance),), learns=False)
        features = Execution(computation, self._run).forward({INPUT: utterance.features})
        return replace(utterance, features=features[OUTPUT])

    def train(self, minibatches: Iterable[Frames], report_frames: int) -> None:
        """Make one pass, and leave the result in the network and every rank's sums in the loss."""
        stream: Iterable = pairwise(chain(minibatches, [None]))
        if self.rule:
            stream = self.cluster.in_step(stream, lambda p: p[0].count, self.graph.parameters())
        show = True
        with np.errstate(all="ignore"):
            for batch, following in stream:
                self.step(batch, self.cluster.is_leader and (show or following is None))
                before = self.num_frames
                self.num_frames += batch.count
                if is_due := _passes(before, self.num_frames, _FRAMES_BETWEEN_CHECKS):
                    self._check_loss()
                if _passes(before, self.num_frames, report_frames):
                    for task in self.loss.tasks:
                        task.log_progress()
                show = is_due and log.isEnabledFor(_VERBOSE_2)
        for task in self.loss.tasks:
            self.cluster.add_up(task.totals)
        self.num_frames = sum(self.cluster.gather(self.num_frames))
        self._check_loss()
        self.graph.store()
        if self.rule and (place := self.net.find_non_finite()):
            raise self._failure(f"{place} is no longer finite")

    def step(self, batch: Frames, show: bool = False) -> None:
        """Take one minibatch. With `show`, log statistics of its buffers and gradients."""
        lengths = (len(batch),) if batch.lengths is None else tuple(batch.lengths.tolist())
        if lengths not in self._compiled:
            self._compiled = {lengths: self._compile(self.graph, lengths, bool(self.rule))}
        self._run.watch = probes = Probes(self.net, self.graph, batch.features) if show else None
        execution = Execution(self._compiled[lengths], self._run)
        deriv = self.loss(execution.forward({INPUT: batch.features})[OUTPUT], batch)
        if self.rule:
            self.rule.gradients = probes.ascents if probes else None
            execution.backward({OUTPUT: deriv})
            self.rule.end_step()
        self._run.watch = None
        if probes:
            log.info("### After %d frames,", self.num_frames)
            for report in probes.reports():
                log.info("%s", report)

    def _compile(self, graph: Graph, lengths: tuple[int, ...], learns: bool) -> Computation:
        rows = index(np.arange(max(lengths))[:, None], np.arange(len(lengths))).ravel()
        request = Request({INPUT: rows}, {OUTPUT: rows}, np.array(lengths), parameter_derivs=learns)
        return self.device.upload(compile_request(graph, request))

    def _check_loss(self) -> None:
        if not math.isfinite(self.loss.loss):
            raise self._failure("the loss is not finite")

    def _failure(self, symptom: str) -> KaldiError:
        message = f"After {self.num_frames} frames with {self.net.origin}, {symptom}"
        if self.loss.tasks[0].kind == "xent" and "Softmax" not in self.net.components[-1].type:
            return KaldiError(f"{message}. Cross-entropy needs a network that ends in a softmax.")
        if not self.rule:
            return KaldiError(f"{message}.")
        rate = self.rule.options.learn_rate
        return KaldiError(f"{message}: training diverged. Try --learn-rate={rate / 10:g}")


def _passes(before: int, after: int, period: int) -> bool:
    return period > 0 and before // period != after // period
