"""Cuts a stream of items into batches, and maps a function over it in threads, in order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from kaldi_py.errors import KaldiError

T = TypeVar("T")
R = TypeVar("R")

# Each worker holds an item's memory, and they take turns in the interpreter.
_MAX_WORKERS = 8


class BlasCores:
    """The cores that the BLAS library would use, and how many workers may share them instead."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._blas = ThreadpoolController().select(user_api="blas")
        self._count = max((library["num_threads"] for library in self._blas.info()), default=1)
        self.workers = min(self._count, _MAX_WORKERS)

    def shared_by(self, workers: int) -> AbstractContextManager[object]:
        """Within the block, a BLAS call takes only one worker's share of the cores."""
        return self.at_most(self._count // workers)

    def at_most(self, cores: int) -> AbstractContextManager[object]:
        """Limit BLAS calls from now on, or until the end of the block if this opens one."""
        return self._blas.limit(limits=max(1, min(cores, self._count)))


def batches(
    items: Iterable[T], rows_of: Callable[[T], int], is_full: Callable[[int, int], bool]
) -> Iterator[list[T]]:
    """`is_full` takes a batch's items and rows. If reading fails, what was read comes first."""
    batch: list[T] = []
    rows = 0
    try:
        for item in items:
            rows += rows_of(item)
            batch.append(item)
            if is_full(len(batch), rows):
                yield batch
                batch, rows = [], 0
    except KaldiError:
        yield from [batch] * bool(batch)
        raise
    yield from [batch] * bool(batch)


def map_in_order(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`. After a failure it does not wait for the threads, which may be in a pipe."""
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from _in_order(pool, function, items, ahead=2 * threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on_blas_cores(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`. If getting an item fails, the results of those before it still come first.

    Workers with one BLAS thread each beat one worker with several, as all their other work runs
    in parallel too. A single item gets all the threads.
    """
    cores = BlasCores()
    failures: list[KaldiError] = []
    rest = _until_failure(items, failures)
    first = list(itertools.islice(rest, min(cores.workers, 2)))
    items = itertools.chain(first, rest)
    if len(first) < 2:
        yield from map(function, items)
    else:
        with cores.shared_by(cores.workers), ThreadPoolExecutor(cores.workers) as pool:
            yield from _in_order(pool, function, items, ahead=cores.workers + 1)
    if failures:
        raise failures[0]


def _in_order(
    pool: ThreadPoolExecutor, function: Callable[[T], R], items: Iterable[T], ahead: int
) -> Iterator[R]:
    """The caller's thread takes the items, and is at most `ahead` of the results."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        while pending and (len(pending) > ahead or pending[0].done()):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _until_failure(items: Iterable[T], failures: list[KaldiError]) -> Iterator[T]:
    try:
        yield from items
    except KaldiError as error:
        failures.append(error)
