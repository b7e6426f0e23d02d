import contextlib
from collections.abc import Iterable

import click

from kaldi_py.asr.cmvn import STATS, accumulate
from kaldi_py.backend.arrays import F32, F64
from kaldi_py.cli import options
from kaldi_py.cli.asr._shared import is_table
from kaldi_py.cli.command import UsageError, kaldi_command
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem
from kaldi_py.io.codecs import MATRIX, VECTOR, WORDS
from kaldi_py.io.streams import create_object
from kaldi_py.io.tables import RandomTable, TableWriter, read_table


@kaldi_command("compute-cmvn-stats")
@options.binary
@click.option("--spk2utt", default="", help="Rspecifier of each speaker's utterances.")
@click.option("--weights", default="", help="Rspecifier of a weight for each frame.")
@click.argument("feats_rspecifier")
@click.argument("stats_wspecifier")
def main(
    binary: bool, spk2utt: str, weights: str, feats_rspecifier: str, stats_wspecifier: str
) -> None:
    """Sum the statistics for cepstral mean and variance normalisation.

    They are per utterance, per speaker with --spk2utt, or global if the output is a plain file.

    e.g.: compute-cmvn-stats --spk2utt=ark:data/spk2utt scp:data/feats.scp ark:cmvn.ark
    """
    if spk2utt and not is_table(stats_wspecifier):
        raise UsageError("With --spk2utt, the output must be a table, such as ark:cmvn.ark")
    utterances = Utterances(f"{feats_rspecifier} with {spk2utt}" if spk2utt else feats_rspecifier)
    with contextlib.ExitStack() as stack:
        weight_table = stack.enter_context(RandomTable(weights, VECTOR)) if weights else None

        def total(group: Iterable[tuple[str, F32 | None]]) -> F64 | None:
            stats = None
            for key, feats in group:
                with utterances.attempt(key):
                    if feats is None or not len(feats):
                        raise BadItem("it has no features")
                    shares = weight_table.get(key) if weight_table else None
                    count = 0 if shares is None else len(shares)
                    if weight_table and count != len(feats):
                        raise BadItem(f"it has {len(feats)} frames, but {count} weights")
                    stats = accumulate(stats, key, feats, shares)
            return stats

        groups: Iterable[tuple[str, F64 | None]]
        if spk2utt:
            table = stack.enter_context(RandomTable(feats_rspecifier, MATRIX))
            groups = (
                (speaker, total((key, table.get(key)) for key in keys))
                for speaker, keys in read_table(spk2utt, WORDS)
            )
        else:
            entries = read_table(feats_rspecifier, MATRIX)
            groups = ((key, total([(key, feats)])) for key, feats in entries)

        if is_table(stats_wspecifier):
            with TableWriter(stats_wspecifier, STATS) as writer:
                for key, stats in groups:
                    if stats is not None:
                        writer[key] = stats
                utterances.finish()
        else:
            stats = total(entries)
            utterances.finish()
            with create_object(stats_wspecifier, binary) as file:
                STATS.write(file, stats)
