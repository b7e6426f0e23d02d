"""What several nnet1 commands share: their networks, priors and training options."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import click
import numpy as np

from kaldi_py.backend.arrays import F64
from kaldi_py.cli import options
from kaldi_py.cli.options import NOT_NEGATIVE
from kaldi_py.errors import KaldiError
from kaldi_py.io.matrices import read_vector
from kaldi_py.io.streams import open_object
from kaldi_py.nnet.document import MAX_FLOAT
from kaldi_py.nnet.nnet1.network import Nnet1, read_nnet1

log = logging.getLogger(__name__)
T = TypeVar("T")

DISABLED_LOG_PRIOR = MAX_FLOAT**0.5

feature_transform = click.option(
    "--feature-transform", default="", help="A fixed nnet1 network to apply to the features first."
)
priors = options.together(
    click.option(
        "--class-frame-counts",
        default="",
        help="Vector of the pdfs' frame counts. The log-priors that it gives are subtracted.",
    ),
    click.option("--prior-scale", default=1.0, help="Weight on the log-priors."),
    click.option(
        "--prior-floor", default=1e-10, help="A pdf with a smaller prior is made impossible."
    ),
)


def sgd(learn_rate: float) -> Callable[[options.F], options.F]:
    return options.together(
        click.option(
            "--learn-rate",
            default=learn_rate,
            type=NOT_NEGATIVE,
            help="Learning rate, for gradients that are summed over frames.",
        ),
        click.option(
            "--momentum",
            default=0.0,
            type=click.FloatRange(0, 1),
            help="Share of the last step that is added to the next.",
        ),
        click.option("--l2-penalty", default=0.0, type=NOT_NEGATIVE, help="Weight decay a frame."),
        click.option("--l1-penalty", default=0.0, type=NOT_NEGATIVE, help="L1 penalty a frame."),
    )


def read_networks(feature_transform: str, model_in: str) -> tuple[Nnet1, Nnet1]:
    """Return the feature transform, which may be empty, and the network."""
    transform = read_nnet1(feature_transform) if feature_transform else Nnet1([], "")
    net = read_nnet1(model_in)
    if not net.components:
        raise KaldiError(f"{net.origin} has no components.")
    return transform, net


def read_log_priors(rxfilename: str, scale: float, floor: float, net: Nnet1) -> F64:
    """Return what to subtract from each output; zeros if there is no file of counts."""
    if not rxfilename:
        return np.zeros(net.output_dim)
    log.info("Computing pdf-priors from : %s", rxfilename)
    with open_object(rxfilename) as reader:
        counts = read_vector(reader, np.float64).astype(np.float64)
    if len(counts) != net.output_dim:
        raise KaldiError(
            f"{rxfilename} has {len(counts)} counts, but {net.origin} has {net.output_dim} outputs."
        )
    if not (counts.min() >= 0 and 0 < counts.max() < MAX_FLOAT):
        raise KaldiError(f"The counts in {rxfilename} must be finite, not negative, and not all 0.")
    shares = counts / counts.sum()
    log.info("Floored %d pdf-priors, which disables those outputs.", (shares < floor).sum())
    return scale * np.where(shares < floor, DISABLED_LOG_PRIOR, np.log(shares + 1e-20))


def pick(items: Sequence[T], number: int, noun: str, net: Nnet1) -> T:
    """Return the item that an option gives by its number, counted from 1."""
    if not 1 <= number <= len(items):
        raise KaldiError(f"There is no {noun} {number} in {net.origin}, only 1 to {len(items)}.")
    return items[number - 1]
