"""Threads that feed and share work. A failure in any of them is raised in the caller."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_END = object()
_POLL_SECONDS = 0.05


def read_ahead(items: Iterable[T], depth: int) -> Iterator[T]:
    """Yield the items while a thread produces up to `depth` more."""
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    stop = threading.Event()

    def produce() -> None:
        failure = None
        try:
            for item in items:
                if not _put(ready, (item, None), stop):
                    return
        except BaseException as error:
            failure = error
        _put(ready, (_END, failure), stop)

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (entry := ready.get())[0] is not _END:
            yield entry[0]
    finally:
        stop.set()
    if entry[1]:
        raise entry[1]


def run_workers(items: Iterable[T], workers: Sequence[Callable[[T], None]]) -> None:
    """Give each item to one of the workers, each in its own thread, through a bounded queue.

    The reader has a thread too, so a failure ends the call even while an input pipe is stalled.
    """
    pending: queue.Queue[Any] = queue.Queue(max(4, len(workers)))
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    stop = threading.Event()

    def feed() -> None:
        for item in items:
            if not _put(pending, item, stop):
                return
        for _ in workers:
            _put(pending, _END, stop)

    def work(worker: Callable[[T], None]) -> None:
        while not stop.is_set():
            try:
                item = pending.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if item is _END:
                return
            worker(item)

    def report(task: Callable[..., None], *args: Any) -> None:
        try:
            task(*args)
        except BaseException as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    threads = [threading.Thread(target=report, args=(work, w), daemon=True) for w in workers]
    threading.Thread(target=report, args=(feed,), daemon=True).start()
    for thread in threads:
        thread.start()
    try:
        for _ in range(len(threads) + 1):
            if failure := outcomes.get():
                raise failure
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def _put(channel: queue.Queue[T], item: T, stop: threading.Event) -> bool:
    """Wait for room in the queue; return False if the consumer has gone."""
    while not stop.is_set():
        try:
            channel.put(item, timeout=_POLL_SECONDS)
        except queue.Full:
            continue
        return True
    return False
