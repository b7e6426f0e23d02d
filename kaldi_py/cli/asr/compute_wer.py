import click

from kaldi_py.asr.scoring import count_errors
from kaldi_py.asr.text import read_transcripts
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.options import flag
from kaldi_py.errors import KaldiError


@kaldi_command("compute-wer")
@click.option(
    "--mode",
    default="strict",
    type=click.Choice(["strict", "present", "all"]),
    help="A reference without a hypothesis is an error, is left out, or counts as all deleted.",
)
@flag("--text", False, "No effect: words and ids are both compared as text.")
@click.argument("ref_rspecifier")
@click.argument("hyp_rspecifier")
def main(mode: str, text: bool, ref_rspecifier: str, hyp_rspecifier: str) -> None:
    """Print the word and sentence error rates of hypotheses against references.

    e.g.: compute-wer --mode=present ark:data/test/text ark:hyp.txt
    """
    references, hypotheses = read_transcripts(ref_rspecifier), read_transcripts(hyp_rspecifier)
    try:
        errors = count_errors(references, hypotheses, mode)
    except KaldiError as error:
        raise KaldiError(
            f"Cannot score {hyp_rspecifier} against {ref_rspecifier}. {error}"
        ) from None
    print(errors.word_line(), errors.sentence_line(), sep="\n")
    print(f"Scored {errors.sentences} sentences, {errors.absent} not present in hyp.")
