"""The options that CNTK's lattice algorithm adds to Kaldi's. Each is a CriterionOptions field."""

import click

from kaldi_py.cli import options
from kaldi_py.lattice.options import ACCURACY_CLASSES, CriterionOptions

_DEFAULT = CriterionOptions()

cntk_options = options.together(
    options.flag("--realign", False, "Align the states of each phone anew to the current scores."),
    options.flag("--realign-reference", False, "The same for the phones of the reference."),
    options.flag(
        "--silence-arcs", False, "Add the first of --silence-phones as a rival to each inner arc."
    ),
    click.option(
        "--silence-arc-cost",
        default=_DEFAULT.silence_arc_cost,
        help="The graph cost of an added silence arc.",
    ),
    click.option(
        "--transition-scale",
        default=_DEFAULT.transition_scale,
        help="For re-alignment and silence arcs: the scale that the decoding graph was made with.",
    ),
    click.option(
        "--self-loop-scale",
        default=_DEFAULT.self_loop_scale,
        help="For re-alignment and silence arcs: the scale that the decoding graph was made with.",
    ),
    click.option(
        "--accuracy-class",
        default="auto",
        type=click.Choice(ACCURACY_CLASSES),
        help="What a correct frame matches; auto is the senone for sMBR, and otherwise the phone.",
    ),
    click.option(
        "--smoothing",
        default=0.0,
        type=click.FloatRange(0, 1),
        help="The share of cross-entropy in the objective; CNTK's is 0.05.",
    ),
)
