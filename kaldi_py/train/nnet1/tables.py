"""Reads features, targets and weights from their tables, and matches them up by utterance."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.codecs import MATRIX, REAL, VECTOR, Codec
from kaldi_py.io.posteriors import POSTERIOR, Posterior
from kaldi_py.io.tables import RandomTable, read_table
from kaldi_py.nnet.nnet1.network import Nnet1
from kaldi_py.train.cluster import Cluster
from kaldi_py.train.nnet1.randomizer import Frames

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class FrameTables:
    """The rspecifiers of a pass over the data, and counts of what became of the utterances."""

    features: str
    targets: str
    max_frames: float
    length_tolerance: int = 5
    frame_weights: str = ""
    utt_weights: str = ""
    num_done: int = 0
    num_no_targets: int = 0
    num_other_errors: int = 0

    def read(self, net: Nnet1) -> Iterator[Frames]:
        """Yield the usable utterances, on the host. `net` includes the feature transform."""
        with contextlib.ExitStack() as stack:

            def optional(rspecifier: str, codec: Codec[T]) -> RandomTable[T] | None:
                return stack.enter_context(RandomTable(rspecifier, codec)) if rspecifier else None

            all_targets = stack.enter_context(RandomTable(self.targets, POSTERIOR))
            frame_weights = optional(self.frame_weights, VECTOR)
            utt_weights = optional(self.utt_weights, REAL)
            for key, features in read_table(self.features, MATRIX):
                if (targets := all_targets.get(key)) is None:
                    log.warning("%s, missing targets", key)
                    self.num_no_targets += 1
                    continue
                net.check_features(key, features)
                _check_ids(key, targets, net)
                try:
                    weights = np.ones(len(features), np.float32)
                    if frame_weights:
                        weights = _required(frame_weights.get(key), "per-frame weights")
                    if utt_weights:
                        weights = weights * _required(utt_weights.get(key), "per-utterance weight")
                    frames = self._matched(features, targets, weights)
                except BadItem as fault:
                    log.warning("%s, %s", key, fault)
                    self.num_other_errors += 1
                    continue
                if frames.weights.any():
                    self.num_done += 1
                    yield frames

    def finish(self, cluster: Cluster) -> None:
        """Add up the counts of all ranks."""
        counts = cluster.gather((self.num_done, self.num_no_targets, self.num_other_errors))
        self.num_done, self.num_no_targets, self.num_other_errors = np.sum(counts, axis=0)
        if not self.num_done:
            raise KaldiError(
                f"{self.features} has no usable utterance: {self.num_no_targets} have no targets "
                f"in {self.targets}, and {self.num_other_errors} have other errors."
            )

    def _matched(self, features: F32, targets: Posterior, weights: F32) -> Frames:
        if len(features) > self.max_frames:
            raise BadItem(f"too long: {len(features)} frames, --max-frames={self.max_frames:g}")
        lengths = len(features), len(targets), len(weights)
        if not min(lengths) or max(lengths) - min(lengths) >= max(self.length_tolerance, 1):
            raise BadItem("length mismatch! Features {}, targets {}, weights {}".format(*lengths))
        for name, values in (
            ("features", features),
            ("targets", targets.weights),
            ("weights", weights),
        ):
            if not np.isfinite(values).all():
                raise BadItem(f"a NaN or an infinity in its {name}")
        if weights.min() < 0:
            raise BadItem("a negative weight")
        frames = Frames(features, targets, weights)
        return frames if min(lengths) == max(lengths) else frames.take(np.arange(min(lengths)))


def _required(value: T | None, name: str) -> T:
    if value is None:
        raise BadItem(f"missing {name}")
    return value


def _check_ids(key: str, targets: Posterior, net: Nnet1) -> None:
    if len(outside := targets.ids[(targets.ids < 0) | (targets.ids >= net.output_dim)]):
        raise KaldiError(
            f"Utterance {key} has the target {outside[0]}, but {net.origin} has outputs 0 to "
            f"{net.output_dim - 1}. Alignments go through ali-to-pdf and then ali-to-post."
        )
