import logging

import click

from kaldi_py.cli.command import kaldi_command

log = logging.getLogger(__name__)


@kaldi_command("make-mono-lang")
@click.option("--silence-phone", default="sil", help="The name of the phone for silence.")
@click.option(
    "--silence-probability",
    default=0.5,
    type=click.FloatRange(0, 1, max_open=True),
    help="Probability of silence at the start and after each word.",
)
@click.option("--num-states", default=3, type=click.IntRange(1, 100), help="HMM states a phone.")
@click.argument("lexicon_in")
@click.argument("lang_dir")
def main(
    silence_phone: str, silence_probability: float, num_states: int, lexicon_in: str, lang_dir: str
) -> None:
    """Make a monophone system from a lexicon of 'word phone phone ...' lines.

    The folder gets words.txt, phones.txt, L.fst, L_disambig.fst, topo, tree and the transition
    model trans.mdl, all in Kaldi's forms. The number of pdfs is printed. Needs the extra 'asr'.

    e.g.: make-mono-lang conf/lexicon.txt data/lang
    """
    from kaldi_py.asr.lang import read_lexicon, write_lang

    lexicon = read_lexicon(lexicon_in)
    model = write_lang(lang_dir, lexicon, silence_phone, silence_probability, num_states)
    phones = len(model.topology.hmm_of_phone)
    log.info("Wrote %d pronunciations of %d phones to %s", len(lexicon), phones, lang_dir)
    print(model.num_pdfs)
