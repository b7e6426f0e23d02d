import contextlib
import logging

import click

from kaldi_py.asr.determinize import determinize
from kaldi_py.asr.paths import Paths
from kaldi_py.cli.asr import _shared
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.options import flag
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem
from kaldi_py.hmm.transitions import read_transition_model
from kaldi_py.io.codecs import INT_VECTOR, MATRIX
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.lattice.files import LATTICE

log = logging.getLogger(__name__)


@kaldi_command("latgen-simple-mapped")
@_shared.search_options
@click.option(
    "--lattice-beam", default=8.0, type=_shared.POSITIVE, help="Larger gives deeper lattices."
)
@click.option(
    "--max-mem",
    default=500_000_000,
    type=click.IntRange(1),
    help="Narrow an utterance's lattice beam if determinizing would need more bytes than this.",
)
@flag("--allow-partial", False, "Write a lattice even if no path reaches a final state.")
@click.argument("model_in")
@click.argument("graph_in")
@click.argument("loglikes_rspecifier")
@click.argument("lattice_wspecifier")
@click.argument("words_wspecifier", required=False)
@click.argument("alignments_wspecifier", required=False)
def main(
    acoustic_scale: float,
    beam: float,
    retry_beam: float,
    lattice_beam: float,
    max_mem: int,
    allow_partial: bool,
    model_in: str,
    graph_in: str,
    loglikes_rspecifier: str,
    lattice_wspecifier: str,
    words_wspecifier: str | None,
    alignments_wspecifier: str | None,
) -> None:
    """Decode log-likelihoods to determinized compact lattices, with any HCLG.fst.

    The arguments are those of Kaldi's latgen-faster-mapped, but only the beam limits the search,
    which suits small and middling graphs. Of the model, only the transitions are read. Needs the
    extra 'asr'.

    e.g.: latgen-simple-mapped --beam=15 final.mdl HCLG.fst ark:loglikes.ark ark:lat.ark
    """
    from kaldi_py.asr.fst import read_fst
    from kaldi_py.asr.search import scores_by_id, search_lattice

    model = read_transition_model(model_in)
    graph, beams = read_fst(graph_in, model.num_ids), _shared.beams(beam, retry_beam)
    utterances, total, frames = Utterances(loglikes_rspecifier), 0.0, 0
    with contextlib.ExitStack() as stack:
        lattices = stack.enter_context(TableWriter(lattice_wspecifier, LATTICE))
        words, alignments = (
            stack.enter_context(TableWriter(wspecifier, INT_VECTOR)) if wspecifier else None
            for wspecifier in (words_wspecifier, alignments_wspecifier)
        )
        for key, loglikes in progress(read_table(loglikes_rspecifier, MATRIX), "utterances"):
            with utterances.attempt(key):
                scores = scores_by_id(key, loglikes, model, acoustic_scale)
                raw, complete = search_lattice(graph, scores, beams, lattice_beam)
                if not (complete or allow_partial):
                    raise BadItem("no path reaches a final state; see --allow-partial")
                if not complete:
                    log.warning("No path of utterance %s reaches a final state.", key)
                lattice, reached = determinize(raw, lattice_beam, acoustic_scale, max_mem)
                if reached < lattice_beam:
                    log.warning("--max-mem narrows the lattice beam of %s to %g.", key, reached)
                lattices[key] = lattice
                best = Paths(lattice).best(acoustic_scale)
                total, frames = total - best.cost, frames + len(scores)
                if words:
                    words[key] = best.words
                if alignments:
                    alignments[key] = best.tids
        _shared.log_likelihood(total, frames)
        utterances.finish()
