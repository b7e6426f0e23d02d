"""Threads that work on one minibatch together, in place of the BLAS library's own.

Those would share only the matrix products, and spin through the other half of a step.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy as np

from kaldi_py.backend.arrays import F64
from kaldi_py.backend.pool import BlasCores

T = TypeVar("T")
R = TypeVar("R")
Mean = Callable[[F64, int], F64]


class Team:
    def __init__(self, size: int | None = None) -> None:
        """By default there is a thread for each that the BLAS library would use."""
        self._cores = BlasCores()
        self.size = size or self._cores.workers
        self._pool = ThreadPoolExecutor(self.size)

    def alone(self) -> AbstractContextManager[object]:
        """Within the block, the BLAS library's threads stay asleep."""
        return self._cores.shared_by(self.size)

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Each thread takes the next item when it is free."""
        if min(self.size, len(items)) < 2:
            return [function(item) for item in items]
        quiet = np.errstate(all="ignore")(function)
        futures = [self._pool.submit(quiet, item) for item in items]
        wait(futures)
        return [future.result() for future in futures]

    def in_step(self, function: Callable[[int, Mean], R], count: int) -> list[R]:
        """Call `function(member, mean)` in `count` threads at once; `size` is the most.

        `mean(sums, count)` waits for the others to call theirs, and gives the mean over all.
        """
        meeting = _Meeting(count)
        failures: list[BaseException] = []

        def attend(member: int) -> R:
            try:
                return function(member, functools.partial(meeting.mean, member))
            except BaseException as error:
                failures.append(error)
                meeting.barrier.abort()
                # Any later failure is only that of the barrier.
                raise failures[0] from None

        return self.map(attend, range(count))


class _Meeting:
    def __init__(self, size: int) -> None:
        self.barrier = threading.Barrier(size, action=self._add_up)
        self._parts: list[tuple[F64, int]] = [(np.zeros(0), 0)] * size

    def mean(self, member: int, sums: F64, count: int) -> F64:
        self._parts[member] = sums, count
        self.barrier.wait()
        return self._sums / self._count

    def _add_up(self) -> None:
        self._sums, self._count = (sum(column) for column in zip(*self._parts, strict=True))
