"""Groups a stream of items into batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from kaldi_py.errors import KaldiError

T = TypeVar("T")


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
