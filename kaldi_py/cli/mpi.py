"""The trainers' --mpi option."""

import contextlib
import logging
import traceback
from collections.abc import Iterator

import click

from kaldi_py.cli import logs, options
from kaldi_py.errors import KaldiError
from kaldi_py.io.streams import all_or_nothing
from kaldi_py.train.cluster import ALONE, Cluster, MpiCluster

log = logging.getLogger(__name__)

mpi_options = options.together(
    options.flag("--mpi", False, "Train as one rank of an MPI job. JOB in a table is rank + 1."),
    click.option(
        "--mpi-interval",
        default=20_000,
        type=click.IntRange(min=1),
        help="With --mpi: the frames that each rank trains on between two averagings.",
    ),
)


@contextlib.contextmanager
def join_cluster(mpi: bool, interval: int, *tables: str) -> Iterator[Cluster]:
    """Join the MPI job, if asked to. A failure inside the block ends every rank.

    `tables` are those that say which data a rank trains on; one of them must differ by rank.
    """
    if not mpi:
        yield ALONE
        return
    try:
        cluster = MpiCluster(interval)
    except RuntimeError as error:
        raise KaldiError(f"--mpi needs an MPI library, such as MPICH: {error}") from None
    try:
        if cluster.size > 1 and not any("JOB" in table for table in tables):
            raise KaldiError(
                f"All {cluster.size} ranks would train on the same data. Put JOB in "
                f"{tables[0]} to give each its own."
            )
        log.info("This is rank %d of %d.", cluster.rank + 1, cluster.size)
        with all_or_nothing():
            yield cluster
        # The model must be in place by now: once one rank has ended, MPICH may kill the others
        # and still report success.
        cluster.gather(None)
    except BaseException as error:
        # The others may be waiting for this rank, and only an abort is sure to reach them.
        if isinstance(error, logs.REPORTABLE):
            logs.report(error)
        elif isinstance(error, Exception):
            traceback.print_exc()
        cluster.abort(255)
        raise
    cluster.finish()
