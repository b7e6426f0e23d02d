import logging

import click

from kaldi_py.cli.asr._shared import graph_scales
from kaldi_py.cli.command import UsageError, kaldi_command

log = logging.getLogger(__name__)


@kaldi_command("make-mono-graph")
@click.option("--text", default="", help="Rspecifier of transcripts to estimate a unigram from.")
@click.option("--arpa", default="", help="A language model in ARPA form, in place of --text.")
@graph_scales
@click.argument("lang_dir")
@click.argument("graph_out")
def main(text: str, arpa: str, lang_dir: str, graph_out: str, **scales: float) -> None:
    """Make the decoding graph HCLG.fst for a folder from make-mono-lang.

    Needs the extra 'asr'.

    e.g.: make-mono-graph --text=ark:data/train/text data/lang exp/graph/HCLG.fst
    """
    if bool(text) == bool(arpa):
        raise UsageError("Give the grammar with either --text or --arpa.")
    from kaldi_py.asr.fst import write_fst
    from kaldi_py.asr.graphs import arpa_grammar, decoding_graph, unigram_grammar
    from kaldi_py.asr.lang import Lang

    lang = Lang(lang_dir)
    if arpa:
        grammar = arpa_grammar(arpa, lang)
    else:
        grammar = unigram_grammar(lang.read_transcripts(text).values(), lang)
    graph = decoding_graph(lang, grammar, **scales)
    write_fst(graph_out, graph)
    log.info("Wrote a graph of %d states to %s", graph.num_states, graph_out)
