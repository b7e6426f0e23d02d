import logging
from collections.abc import Iterator, Sequence
from itertools import islice

import click

from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.utterances import require_output
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.lattice.marks import ALONE
from kaldi_py.train.sequence.combine_examples import combine, joinable_lattice, pack
from kaldi_py.train.sequence.examples import STORED_EXAMPLE, StoredExample

log = logging.getLogger(__name__)
_COUNT = click.IntRange(1, 2**31 - 1)


@kaldi_command("nnet-combine-egs-discriminative")
@click.option("--max-length", default=512, type=_COUNT, help="The most rows that joining may give.")
@click.option("--hard-max-length", default=2048, type=_COUNT, help="Discard longer examples.")
@click.option("--batch-size", default=250, type=_COUNT, help="Examples to pack at a time.")
@click.argument("examples_rspecifier")
@click.argument("examples_wspecifier")
def main(
    examples_rspecifier: str,
    examples_wspecifier: str,
    max_length: int,
    hard_max_length: int,
    batch_size: int,
) -> None:
    """Join short discriminative examples into minibatches of up to --max-length rows.

    e.g.: nnet-combine-egs-discriminative ark:1.degs ark:combined.degs
    """
    if hard_max_length < max_length:
        raise KaldiError(f"--hard-max-length={hard_max_length} is below --max-length={max_length}.")
    examples = read_table(examples_rspecifier, STORED_EXAMPLE)
    read = written = used = 0
    with TableWriter(examples_wspecifier, STORED_EXAMPLE) as writer:
        while batch := list(islice(examples, batch_size)):
            read += len(batch)
            for example, parts in _combined(batch, max_length, hard_max_length):
                writer[str(written)] = example
                written, used = written + 1, used + parts
        require_output(written, examples_rspecifier, read)
    log.info(
        "Read %d discriminative neural-network training examples, wrote %d, discarded %d",
        *(read, written, read - used),
    )


def _combined(
    batch: Sequence[tuple[str, StoredExample]], max_length: int, hard_max_length: int
) -> Iterator[tuple[StoredExample, int]]:
    """Yield each example to write, with the number of examples in it."""
    for group in pack([example for _, example in batch], max_length):
        key, example = batch[group[0]]
        if (rows := example.features.shape[0]) > hard_max_length:
            log.warning(
                "Discarding example %s: its %d rows exceed --hard-max-length=%d.",
                *(key, rows, hard_max_length),
            )
        elif len(group) == 1:
            yield example, 1
        else:
            yield from _joined([batch[number] for number in group])


def _joined(group: Sequence[tuple[str, StoredExample]]) -> Iterator[tuple[StoredExample, int]]:
    members, lattices = [], []
    for key, example in group:
        try:
            lattice = joinable_lattice(example)
        except BadItem as fault:
            log.warning("Discarding example %s: %s.", key, fault)
            continue
        if example.lattice.has_mark(ALONE):
            yield example, 1
        else:
            members.append(example)
            lattices.append(lattice)
    if members:
        yield combine(members, lattices), len(members)
