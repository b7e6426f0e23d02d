"""Counts the examples that were used and skipped."""

import logging
import threading

from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.train.cluster import ALONE, Cluster

log = logging.getLogger(__name__)

_ENOUGH_TO_JUDGE = 20


class Tally:
    """A bad example is named and skipped. When most are bad, the model does not fit them.

    Warnings wait until that is ruled out, so that a wrong model gives one error and no flood.
    """

    def __init__(self, examples_name: str, model_name: str) -> None:
        self.used = self.skipped = 0
        self._examples_name, self._model_name = examples_name, model_name
        self._unreported: list[str] = []
        self._lock = threading.Lock()

    def use(self) -> None:
        with self._lock:
            self.used += 1
            self._judge(at_end=False)

    def skip(self, key: str, fault: BadItem) -> None:
        with self._lock:
            self.skipped += 1
            self._unreported.append(f"example {key}: {fault}")
            self._judge(at_end=False)

    def finish(self, cluster: Cluster = ALONE) -> None:
        """From here on, the counts are those of all ranks. One rank may have had no examples."""
        self._judge(at_end=True)
        counts = cluster.gather((self.used, self.skipped))
        self.used, self.skipped = map(sum, zip(*counts, strict=True))
        if not self.used + self.skipped:
            raise KaldiError(f"There are no examples in {self._examples_name}")

    def _judge(self, at_end: bool) -> None:
        seen = self.used + self.skipped
        if not self._unreported or (seen < _ENOUGH_TO_JUDGE and not at_end):
            return
        if self.skipped > self.used:
            raise KaldiError(
                f"{self._model_name} does not fit {self._examples_name}: {self.skipped} of {seen} "
                f"examples are unusable, such as {self._unreported[0]}."
            )
        for fault in self._unreported:
            log.warning("Skipping %s.", fault)
        self._unreported.clear()
