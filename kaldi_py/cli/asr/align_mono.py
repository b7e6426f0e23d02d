import click

from kaldi_py.cli.asr import _shared
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.options import flag
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem
from kaldi_py.io.codecs import INT_VECTOR, MATRIX
from kaldi_py.io.tables import TableWriter, read_table


@kaldi_command("align-mono")
@flag("--flat-start", False, "Share the frames equally; the input may then be features.")
@_shared.search_options
@_shared.graph_scales
@click.argument("lang_dir")
@click.argument("text_rspecifier")
@click.argument("loglikes_rspecifier")
@click.argument("alignments_wspecifier")
def main(
    flat_start: bool,
    acoustic_scale: float,
    beam: float,
    retry_beam: float,
    lang_dir: str,
    text_rspecifier: str,
    loglikes_rspecifier: str,
    alignments_wspecifier: str,
    **scales: float,
) -> None:
    """Align transcripts with log-likelihoods, for a folder from make-mono-lang.

    The transcripts are words, and the alignments transition-ids. Needs the extra 'asr'.

    e.g.: align-mono data/lang ark:data/train/text ark:loglikes.ark ark:ali.ark
    """
    from kaldi_py.asr.graphs import TranscriptGraphs
    from kaldi_py.asr.lang import Lang
    from kaldi_py.asr.search import align, align_equally, scores_by_id

    lang = Lang(lang_dir)
    transcripts, graph_of = lang.read_transcripts(text_rspecifier), TranscriptGraphs(lang, **scales)
    utterances, total, frames = Utterances(loglikes_rspecifier), 0.0, 0
    with TableWriter(alignments_wspecifier, INT_VECTOR) as writer:
        for key, loglikes in progress(read_table(loglikes_rspecifier, MATRIX), "utterances"):
            with utterances.attempt(key):
                if key not in transcripts:
                    raise BadItem(f"{text_rspecifier} has no transcript for it")
                graph = graph_of(transcripts[key])
                if flat_start:
                    writer[key] = align_equally(key, graph, len(loglikes))
                else:
                    scores = scores_by_id(key, loglikes, lang.transitions, acoustic_scale)
                    writer[key], score = align(graph, scores, _shared.beams(beam, retry_beam))
                    total, frames = total + score / acoustic_scale, frames + len(scores)
        _shared.log_likelihood(total, frames)
        utterances.finish()
