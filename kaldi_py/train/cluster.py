"""The processes that train one model together. Without MPI, there is one."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from kaldi_py.backend.arrays import F32, array_module, to_host
from kaldi_py.backend.pool import BlasCores
from kaldi_py.nnet.parameters import Parameter

T = TypeVar("T")


class Cluster:
    """One process alone. Every process must make the same calls, in the same order."""

    rank = 0
    size = 1
    local_rank: int | None = None
    """The process's number among those on its machine, which picks its GPU."""

    @property
    def is_leader(self) -> bool:
        """Whether this process writes the model and logs the totals."""
        return self.rank == 0

    def own(self, specifier: str) -> str:
        """Return the table or file that this process reads."""
        return specifier

    def gather(self, value: T) -> list[T]:
        """Return every process's value, by rank."""
        return [value]

    def add_up(self, array: F32) -> None:
        """Replace the array by the sum of every process's."""

    def rounds(
        self, items: Iterable[T], frames: Callable[[T], int], parameters: Sequence[Parameter]
    ) -> Iterator[Iterable[T]]:
        """Cut the items into rounds, and average the parameters when the caller ends each one."""
        yield items

    def in_step(
        self, items: Iterable[T], frames: Callable[[T], int], parameters: Sequence[Parameter]
    ) -> Iterator[T]:
        """`rounds` for a caller that is done with each item when it asks for the next."""
        return itertools.chain.from_iterable(self.rounds(items, frames, parameters))


class MpiCluster(Cluster):
    def __init__(self, interval: int) -> None:
        """`interval` is the number of frames that a process trains on in one round."""
        from mpi4py import MPI

        self._mpi: Any = MPI
        self._world = MPI.COMM_WORLD
        self._interval = interval
        self.rank, self.size = self._world.rank, self._world.size
        machine = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = machine.rank
        # A launcher that binds no cores would let each rank start a BLAS thread on every one.
        cores = os.sched_getaffinity(0)
        share = len(cores) // sum(bool(cores & other) for other in machine.allgather(cores))
        BlasCores().at_most(share)

    def own(self, specifier: str) -> str:
        return specifier.replace("JOB", str(self.rank + 1))

    def gather(self, value: T) -> list[T]:
        return self._world.allgather(value)

    def add_up(self, array: F32) -> None:
        host = np.ascontiguousarray(to_host(array))
        self._world.Allreduce(self._mpi.IN_PLACE, host)
        if host is not array:
            array[...] = array_module(array).asarray(host)

    def rounds(
        self, items: Iterable[T], frames: Callable[[T], int], parameters: Sequence[Parameter]
    ) -> Iterator[Iterable[T]]:
        remaining = iter(items)
        done = 0

        def one_round() -> Iterator[T]:
            nonlocal done
            while done < self._interval and (item := next(remaining, None)) is not None:
                done += frames(item)
                yield item

        while True:
            done = 0
            yield one_round()
            counts = self.gather(done)
            # Weighting by frames keeps a process that has run out from holding the others back.
            for parameter in parameters if sum(counts) else ():
                if parameter.learning:
                    parameter.values *= done / sum(counts)
                    self.add_up(parameter.values)
            if max(counts) < self._interval:
                return

    def finish(self) -> None:
        self._mpi.Finalize()

    def abort(self, status: int) -> None:
        self._world.Abort(status)


ALONE = Cluster()
