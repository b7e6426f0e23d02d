"""What the commands of this family have in common."""

import logging

import click

from kaldi_py.cli import options

log = logging.getLogger(__name__)

POSITIVE = click.FloatRange(0, 1e6, min_open=True)
NOT_NEGATIVE = click.FloatRange(0, 1e6)

graph_scales = options.together(
    click.option(
        "--transition-scale",
        default=1.0,
        type=NOT_NEGATIVE,
        help="Weight on the choice among forward transitions.",
    ),
    click.option(
        "--self-loop-scale",
        default=0.1,
        type=NOT_NEGATIVE,
        help="Weight on the choice between staying in a state and leaving it.",
    ),
)
search_options = options.together(
    click.option(
        "--acoustic-scale", default=0.1, type=POSITIVE, help="Weight on the log-likelihoods."
    ),
    click.option("--beam", default=16.0, type=POSITIVE, help="Larger is slower and more exact."),
    click.option(
        "--retry-beam",
        default=40.0,
        type=NOT_NEGATIVE,
        help="Beam of a second try, if the first reaches no final state and this one is wider.",
    ),
)


def is_table(name: str) -> bool:
    return ":" in name and bool({"ark", "scp"} & set(name.partition(":")[0].split(",")))


def beams(beam: float, retry_beam: float) -> list[float]:
    return sorted({beam, max(beam, retry_beam)})


def log_likelihood(total: float, frames: int) -> None:
    if frames:
        log.info("Overall log-likelihood per frame is %g over %d frames.", total / frames, frames)
