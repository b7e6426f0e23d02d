"""What a command does about utterances that it cannot use: warn, skip, count, and fail if all."""

import contextlib
import logging
from collections.abc import Iterator

from kaldi_py.errors import BadItem, NothingDone

log = logging.getLogger(__name__)


def require_output(written: int, rspecifier: str, read: int) -> None:
    """Fail a job that wrote nothing. Call it with the writer open, so an earlier output stays."""
    if not written:
        cause = f"none of its {read} entries could be used" if read else "it is empty"
        raise NothingDone(f"There is no result from {rspecifier}: {cause}.")


class Utterances:
    """Counts the entries of one table that were done, and those that were skipped."""

    def __init__(self, rspecifier: str) -> None:
        self._rspecifier = rspecifier
        self.done = self.failed = self.frames = 0

    @contextlib.contextmanager
    def attempt(self, key: str, frames: int = 0) -> Iterator[None]:
        """Count the utterance as done, unless the block raises BadItem."""
        try:
            yield
        except BadItem as fault:
            self.skip(key, fault)
        else:
            self.done += 1
            self.frames += frames

    def skip(self, key: str, cause: object) -> None:
        log.warning("Skipping utterance %s: %s.", key, cause)
        self.failed += 1

    def require_output(self) -> None:
        require_output(self.done, self._rspecifier, self.failed)

    def log_speed(self, seconds: float) -> None:
        factor = seconds * 100 / max(self.frames, 1)
        log.info("Time taken %gs: real-time factor assuming 100 frames/sec is %g", seconds, factor)

    def finish(self) -> None:
        """Log the counts, then `require_output`."""
        log.info("Done %d utterances, failed for %d", self.done, self.failed)
        self.require_output()
