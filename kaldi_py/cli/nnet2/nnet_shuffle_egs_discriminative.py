import logging
import random
from collections.abc import Iterable, Iterator

import click

from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.utterances import require_output
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.train.sequence.examples import STORED_EXAMPLE, StoredExample

log = logging.getLogger(__name__)


@kaldi_command("nnet-shuffle-egs-discriminative")
@click.option("--srand", default=0, help="Seed of the order.")
@click.option(
    "--buffer-size",
    default=0,
    type=click.IntRange(min=0),
    help="Hold at most this many examples, and so shuffle only partly; 0 holds all.",
)
@click.argument("examples_rspecifier")
@click.argument("examples_wspecifier")
def main(examples_rspecifier: str, examples_wspecifier: str, srand: int, buffer_size: int) -> None:
    """Copy discriminative examples in a random order.

    e.g.: nnet-shuffle-egs-discriminative --srand=1 ark:1.degs ark:shuffled.degs
    """
    examples = (example for _, example in read_table(examples_rspecifier, STORED_EXAMPLE))
    written = 0
    with TableWriter(examples_wspecifier, STORED_EXAMPLE) as writer:
        for example in _shuffled(examples, buffer_size, random.Random(srand)):
            writer[str(written)] = example
            written += 1
        require_output(written, examples_rspecifier, 0)
    log.info("Shuffled order of %d neural-network training examples", written)


def _shuffled(
    examples: Iterable[StoredExample], size: int, generator: random.Random
) -> Iterator[StoredExample]:
    held: list[StoredExample] = []
    for example in examples:
        if 0 < size == len(held):
            yield held[place := generator.randrange(size)]
            held[place] = example
        else:
            held.append(example)
    generator.shuffle(held)
    yield from held
