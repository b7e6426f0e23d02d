import contextlib
import logging
import random as random_module
from collections.abc import Sequence

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.utterances import require_output
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.train.sequence.combine_examples import with_speaker_vector
from kaldi_py.train.sequence.examples import STORED_EXAMPLE

log = logging.getLogger(__name__)


@kaldi_command("nnet-copy-egs-discriminative")
@options.flag("--random", False, "Choose each example's output at random instead of in turn.")
@click.option(
    "--keep-proportion",
    default=1.0,
    type=click.FloatRange(0, 1000),
    help="How many times an example is written, on average.",
)
@click.option("--srand", default=0, help="Seed for --random and --keep-proportion.")
@click.option(
    "--const-feat-dim",
    default=0,
    type=click.IntRange(min=0),
    help="Store this many last columns, such as an i-vector, once in each example, as their mean.",
)
@click.argument("examples_rspecifier")
@click.argument("examples_wspecifier", nargs=-1, required=True)
def main(
    examples_rspecifier: str,
    examples_wspecifier: Sequence[str],
    random: bool,
    keep_proportion: float,
    srand: int,
    const_feat_dim: int,
) -> None:
    """Copy discriminative examples, sharing them among the outputs.

    e.g.: nnet-copy-egs-discriminative ark:all.degs ark:1.degs ark:2.degs
    """
    generator = random_module.Random(srand)
    read = written = frames = 0
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(TableWriter(w, STORED_EXAMPLE)) for w in examples_wspecifier]
        for key, example in read_table(examples_rspecifier, STORED_EXAMPLE):
            read += 1
            try:
                example = (
                    with_speaker_vector(example, const_feat_dim) if const_feat_dim else example
                )
            except BadItem as fault:
                raise KaldiError(
                    f"--const-feat-dim={const_feat_dim} does not fit example {key}: {fault}."
                ) from None
            for _ in range(int(keep_proportion + generator.random())):
                writer = generator.choice(writers) if random else writers[written % len(writers)]
                writer[str(written)] = example
                written, frames = written + 1, frames + len(example.alignment)
        require_output(written, examples_rspecifier, read)
    log.info(
        "Read %d discriminative neural-network training examples, wrote %d, consisting of "
        "%d frames.",
        *(read, written, frames),
    )
