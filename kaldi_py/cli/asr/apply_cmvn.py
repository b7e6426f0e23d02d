import contextlib

import click

from kaldi_py.asr.cmvn import STATS, normalise, read_stats
from kaldi_py.backend.arrays import F64
from kaldi_py.cli import options
from kaldi_py.cli.asr._shared import is_table
from kaldi_py.cli.command import UsageError, kaldi_command
from kaldi_py.cli.options import number_list
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem
from kaldi_py.io.codecs import MATRIX, WORDS
from kaldi_py.io.streams import open_object
from kaldi_py.io.tables import RandomTable, TableWriter, read_table


@kaldi_command("apply-cmvn")
@options.flag("--norm-means", True, "Subtract the means. If false, features are only copied.")
@options.flag("--norm-vars", False, "Also divide by the standard deviations.")
@options.flag("--reverse", False, "Undo the normalisation instead.")
@number_list(
    "--skip-dims", "Colon-separated dimensions to leave as they are, such as 13:14:15.", int
)
@click.option("--utt2spk", default="", help="Rspecifier of each utterance's speaker.")
@click.argument("stats_rspecifier")
@click.argument("feats_rspecifier")
@click.argument("feats_wspecifier")
def main(
    norm_means: bool,
    norm_vars: bool,
    reverse: bool,
    skip_dims: tuple[int, ...],
    utt2spk: str,
    stats_rspecifier: str,
    feats_rspecifier: str,
    feats_wspecifier: str,
) -> None:
    """Normalise the means, and optionally the variances, of features.

    The statistics are per utterance, per speaker with --utt2spk, or global if in a plain file.

    e.g.: apply-cmvn --utt2spk=ark:data/utt2spk ark:cmvn.ark scp:data/feats.scp ark:-
    """
    if norm_vars and not norm_means:
        raise UsageError("--norm-vars=true needs --norm-means=true.")
    utterances = Utterances(feats_rspecifier)
    with contextlib.ExitStack() as stack:
        table = speakers = overall = None
        if norm_means and is_table(stats_rspecifier):
            table = stack.enter_context(RandomTable(stats_rspecifier, STATS))
            speakers = stack.enter_context(RandomTable(utt2spk, WORDS)) if utt2spk else None
        elif norm_means and utt2spk:
            raise UsageError("With --utt2spk, the statistics must be a table, such as ark:cmvn.ark")
        elif norm_means:
            with open_object(stats_rspecifier) as reader:
                overall = read_stats(reader)

        def stats_of(key: str) -> F64:
            owner = " ".join(speakers.get(key) or []) if speakers else key
            if not owner:
                raise BadItem(f"{utt2spk} does not give its speaker")
            if (stats := table.get(owner) if table else overall) is None:
                raise BadItem(f"{stats_rspecifier} has no statistics for {owner}")
            return stats

        writer = stack.enter_context(TableWriter(feats_wspecifier, MATRIX))
        for key, feats in read_table(feats_rspecifier, MATRIX):
            with utterances.attempt(key):
                if norm_means:
                    feats = normalise(key, feats, stats_of(key), norm_vars, reverse, skip_dims)
                writer[key] = feats
        utterances.finish()
