"""Maps a function over a stream of items in threads, which share the BLAS library's cores."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from kaldi_py.errors import KaldiError

T = TypeVar("T")
R = TypeVar("R")

# Each worker holds an item's memory, and they take turns in the interpreter.
_MAX_WORKERS = 8


def map_in_order(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield the results in order. If getting an item fails, those before it still come first.

    Workers with one BLAS thread each beat one worker with several, as all their other work runs
    in parallel too. A single item gets all the threads.
    """
    blas = ThreadpoolController().select(user_api="blas")
    cores = max((library["num_threads"] for library in blas.info()), default=1)
    workers = min(cores, _MAX_WORKERS)
    failures: list[KaldiError] = []
    rest = _until_failure(items, failures)
    first = list(itertools.islice(rest, min(workers, 2)))
    if len(first) < 2:
        yield from map(function, itertools.chain(first, rest))
    else:
        with blas.limit(limits=cores // workers), ThreadPoolExecutor(workers) as pool:
            pending: deque[Future[R]] = deque()
            for item in itertools.chain(first, rest):
                pending.append(pool.submit(function, item))
                if len(pending) > workers + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    if failures:
        raise failures[0]


def _until_failure(items: Iterable[T], failures: list[KaldiError]) -> Iterator[T]:
    try:
        yield from items
    except KaldiError as error:
        failures.append(error)
