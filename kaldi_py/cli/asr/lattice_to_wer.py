from itertools import product

import click

from kaldi_py.asr.paths import Paths
from kaldi_py.asr.scoring import count_errors
from kaldi_py.asr.text import Symbols, read_transcripts
from kaldi_py.cli.command import UsageError, kaldi_command
from kaldi_py.cli.options import number_list
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.codecs import WORDS
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.lattice.files import LATTICE


@kaldi_command("lattice-to-wer")
@number_list(
    "--lm-weights",
    "Colon-separated inverse acoustic scales to try, such as 8:10:12.",
    default=(10,),
)
@number_list("--word-penalties", "Costs of a word to try, likewise.", default=(0,))
@click.argument("words_in")
@click.argument("lattice_rspecifier")
@click.argument("ref_rspecifier")
@click.argument("hyp_wspecifier", required=False)
def main(
    lm_weights: tuple[float, ...],
    word_penalties: tuple[float, ...],
    words_in: str,
    lattice_rspecifier: str,
    ref_rspecifier: str,
    hyp_wspecifier: str | None,
) -> None:
    """Print the word error rate of the lattices' best paths at each weight, the lowest last.

    A reference without a usable lattice counts as all deleted. The hypotheses written are those
    of the last line.

    e.g.: lattice-to-wer --lm-weights=8:10:12 words.txt ark:lat.ark ark:data/dev/text ark:hyp.txt
    """
    if min(lm_weights, default=0) < 1e-6 or not word_penalties:
        raise UsageError("Give at least one word penalty, and one LM weight above 0.")
    symbols, references = Symbols(words_in), read_transcripts(ref_rspecifier)
    hypotheses: dict[tuple[float, float], dict[str, list[str]]]
    hypotheses = {setting: {} for setting in product(lm_weights, word_penalties)}
    utterances = Utterances(lattice_rspecifier)
    for key, lattice in read_table(lattice_rspecifier, LATTICE):
        with utterances.attempt(key):
            if key not in references:
                raise BadItem(f"{ref_rspecifier} has no transcript for it")
            paths = Paths(lattice)
            for (weight, penalty), found in hypotheses.items():
                found[key] = symbols.decode(paths.best(1 / weight, penalty).words.tolist())
    if utterances.failed and not utterances.done:
        raise KaldiError(
            f"{lattice_rspecifier} has no usable lattice with a transcript in {ref_rspecifier}."
        )
    utterances.finish()

    errors = {pair: count_errors(references, found, "all") for pair, found in hypotheses.items()}
    ranked = sorted(errors, key=lambda pair: errors[pair].total)
    for weight, penalty in reversed(ranked):
        line = errors[weight, penalty].word_line()
        print(f"{line} --lm-weights={weight:g} --word-penalties={penalty:g}")
    if hyp_wspecifier:
        with TableWriter(hyp_wspecifier, WORDS) as writer:
            for key, words in hypotheses[ranked[0]].items():
                writer[key] = words
