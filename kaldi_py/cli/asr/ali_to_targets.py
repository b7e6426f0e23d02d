import click
import numpy as np

from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.utterances import Utterances
from kaldi_py.hmm.transitions import read_transition_model
from kaldi_py.io.codecs import INT_VECTOR
from kaldi_py.io.matrices import write_array
from kaldi_py.io.posteriors import POSTERIOR, Posterior
from kaldi_py.io.streams import create_object
from kaldi_py.io.tables import TableWriter, read_table


@kaldi_command("ali-to-targets")
@click.argument("model_in")
@click.argument("alignments_rspecifier")
@click.argument("targets_wspecifier")
@click.argument("counts_out", required=False)
def main(
    model_in: str, alignments_rspecifier: str, targets_wspecifier: str, counts_out: str | None
) -> None:
    """Turn alignments into pdf posteriors to train on, and count each pdf's frames.

    It stands for Kaldi's ali-to-pdf, ali-to-post and analyze-counts. Counts start at 0.5, so that
    no prior is zero.

    e.g.: ali-to-targets final.mdl ark:ali.ark ark:targets.ark pdf.counts
    """
    model = read_transition_model(model_in)
    utterances, counts = Utterances(alignments_rspecifier), np.full(model.num_pdfs, 0.5)
    with TableWriter(targets_wspecifier, POSTERIOR) as writer:
        for key, alignment in read_table(alignments_rspecifier, INT_VECTOR):
            with utterances.attempt(key):
                model.check_ids(alignment, "alignment")
                pdfs = model.pdf[alignment]
                writer[key] = Posterior.of_alignment(pdfs)
                counts += np.bincount(pdfs, minlength=len(counts))
        utterances.finish()
    if counts_out:
        with create_object(counts_out, binary=False) as file:
            write_array(file, counts)
