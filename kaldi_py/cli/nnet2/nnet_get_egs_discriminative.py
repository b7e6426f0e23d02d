import logging
from collections.abc import Callable, Iterator
from functools import partial

import click

from kaldi_py.backend.arrays import I32
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.codecs import INT_VECTOR
from kaldi_py.io.matrix_parts import STORED_MATRIX
from kaldi_py.io.tables import RandomTable, TableWriter, read_table
from kaldi_py.lattice.files import LATTICE
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.nnet.graph import INPUT, IVECTOR
from kaldi_py.nnet.model import read_acoustic_model
from kaldi_py.train.sequence.examples import DISCRIMINATIVE_EXAMPLE
from kaldi_py.train.sequence.make_examples import ExampleMaker, Piece, is_local

log = logging.getLogger(__name__)

_TEST_TOLERANCE = 1e-3
_MAX_NAMED = 5
_SERVES_ALL = "Matters only to --test: the examples are exact for every setting."
_NOT_NEEDED = "No effect: paths are never merged or relabelled, since that changes the gradient."


@kaldi_command("nnet-get-egs-discriminative")
@options.flag("--split", True, "Cut utterances where all paths meet, and to fit --max-length.")
@options.flag("--excise", True, "Remove frames that have no derivative and are not context.")
@click.option(
    "--max-length",
    default=2048,
    help="The most rows of features in an example, context included. To keep to it, a lattice is "
    "cut even where paths do not meet, which is not exact.",
)
@click.option(
    "--acoustic-scale",
    default=0.1,
    type=options.NOT_NEGATIVE,
    help="Weight on the stored acoustic costs that stand in for the far side of such a cut.",
)
@options.flag("--test", False, "Check that the examples give the whole lattice's error signal.")
@click.option(
    "--criterion", default="smbr", type=click.Choice(["mmi", "mpfe", "smbr"]), help=_SERVES_ALL
)
@options.flag("--drop-frames", False, _SERVES_ALL)
@options.flag("--collapse-transition-ids", True, _NOT_NEEDED)
@options.flag("--determinize", True, _NOT_NEEDED)
@options.flag("--minimize", True, _NOT_NEEDED)
@click.argument("model_in")
@click.argument("feature_rspecifier")
@click.argument("alignment_rspecifier")
@click.argument("lattice_rspecifier")
@click.argument("examples_wspecifier")
def main(
    model_in: str,
    feature_rspecifier: str,
    alignment_rspecifier: str,
    lattice_rspecifier: str,
    examples_wspecifier: str,
    split: bool,
    excise: bool,
    max_length: int,
    acoustic_scale: float,
    test: bool,
    criterion: str,
    drop_frames: bool,
    **_no_effect: bool,
) -> None:
    """Make examples for sequence training from features, alignments and denominator lattices.

    They give the same gradient and objective as the whole lattices. The model, nnet2 or nnet3,
    supplies the context and the transition model.

    e.g.: nnet-get-egs-discriminative 1.mdl scp:feats.scp "ark,s,cs:gunzip -c ali.1.gz|"
    "ark,s,cs:gunzip -c lat.1.gz|" ark:1.degs
    """
    model, transitions = read_acoustic_model(model_in)
    graph = model.network.lower()
    context = graph.context()
    if split and max_length <= sum(context):
        raise KaldiError(
            f"--max-length is {max_length}, but the context of {model_in} alone takes "
            f"{sum(context)} rows."
        )
    if not (local := is_local(graph)) and (split or excise):
        log.info("%s looks beyond its context, so utterances are kept whole.", model_in)
    max_rows = max_length if split else None
    inputs = [graph.nodes[name].dim for name in (INPUT, IVECTOR) if name in graph.nodes]
    joinable = local and len(inputs) == 1
    maker = ExampleMaker(
        transitions, context, split and local, excise and local, max_rows, acoustic_scale, joinable
    )
    check = _self_test(maker, criterion, drop_frames) if test else None
    utterances = Utterances(feature_rspecifier)
    widths = {sum(inputs)}
    written = kept = inexact = 0
    with TableWriter(examples_wspecifier, DISCRIMINATIVE_EXAMPLE) as writer:
        tables = feature_rspecifier, alignment_rspecifier, lattice_rspecifier
        for key, alignment, lattice, pieces in _utterances(maker, *tables, utterances):
            exact = all(piece.is_exact for piece in pieces) and (local or len(pieces) == 1)
            if (
                check
                and exact
                and not (error := check(lattice, alignment, pieces)) < _TEST_TOLERANCE
            ):
                raise KaldiError(
                    f"Self-test failed: the error signal of {key} is off by {error:g}."
                )
            for piece in pieces:
                writer[str(written)] = piece.example
                written, kept = written + 1, kept + len(piece.frames)
            inexact += not exact
            if (width := pieces[0].example.features.shape[1]) not in widths:
                widths.add(width)
                log.warning(
                    "Utterance %s has %d-dimensional features, which %s cannot train on: it "
                    "takes %d.",
                    *(key, width, model_in, sum(inputs)),
                )
        utterances.require_output()
    if inexact:
        log.warning(
            "%d utterances had no exact cut that fits --max-length=%d, so their gradient is "
            "approximate.",
            *(inexact, max_length),
        )
    log.info("Made %d examples, which keep %d of %d frames.", written, kept, utterances.frames)
    log.info(
        "Finished generating examples, successfully processed %d feature files, %d had errors.",
        *(utterances.done, utterances.failed),
    )


def _utterances(
    maker: ExampleMaker,
    features_in: str,
    alignments_in: str,
    lattices_in: str,
    utterances: Utterances,
) -> Iterator[tuple[str, I32, Lattice, list[Piece]]]:
    """Yield the usable utterances with their examples."""
    with (
        RandomTable(alignments_in, INT_VECTOR) as alignments,
        RandomTable(lattices_in, LATTICE) as lattices,
    ):
        for key, features in progress(read_table(features_in, STORED_MATRIX), "utterances"):
            alignment, lattice = alignments.get(key), lattices.get(key)
            with utterances.attempt(key, frames := features.shape[0]):
                if alignment is None or lattice is None:
                    missing = "alignment" if alignment is None else "lattice"
                    raise BadItem(f"it has {frames} frames of features, but no {missing}")
                yield key, alignment, lattice, maker(features, alignment, lattice)
        # The alignments may be those of all jobs. So may the lattices, but that is less usual.
        if unused := list(lattices.other_keys()):
            named = ", ".join(unused[:_MAX_NAMED]) + ", ..." * (len(unused) > _MAX_NAMED)
            log.warning("There are no features for %d of the lattices: %s", len(unused), named)
            utterances.failed += len(unused)


def _self_test(
    maker: ExampleMaker, criterion: str, drop_frames: bool
) -> Callable[[Lattice, I32, list[Piece]], float]:
    from kaldi_py.lattice.criteria import Criterion, CriterionOptions
    from kaldi_py.train.sequence.check_examples import signal_error

    settings = CriterionOptions(criterion, boost=0.1, drop_frames=drop_frames)
    return partial(signal_error, Criterion(maker.transitions, settings))
