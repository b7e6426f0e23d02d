import logging

import click
import numpy as np

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.options import NOT_NEGATIVE, POSITIVE
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.editing import check_same_shape
from kaldi_py.nnet.model import read_model_of
from kaldi_py.nnet.nnet2 import surgery
from kaldi_py.nnet.nnet2.network import Nnet2

log = logging.getLogger(__name__)


@kaldi_command("nnet-modify-learning-rates")
@options.binary
@click.option(
    "--average-learning-rate",
    default=0.0,
    type=NOT_NEGATIVE,
    help="The geometric mean of the new rates; 0 keeps that of the current model.",
)
@click.option("--first-layer-factor", default=1.0, type=POSITIVE, help="Scales the first's change.")
@click.option("--last-layer-factor", default=1.0, type=POSITIVE, help="Scales the last's change.")
@options.flag("--retroactive", False, "Also rescale the changes, as if made at the new rates.")
@click.argument("previous_model_in")
@click.argument("current_model_in")
@click.argument("model_out")
def main(
    previous_model_in: str,
    current_model_in: str,
    model_out: str,
    binary: bool,
    average_learning_rate: float,
    first_layer_factor: float,
    last_layer_factor: float,
    retroactive: bool,
) -> None:
    """Set the learning rates so that all layers change by the same relative amount.

    e.g.: nnet-modify-learning-rates 5.mdl 6.mdl 6.mdl
    """
    _, previous = read_model_of(Nnet2, previous_model_in)
    model, current = read_model_of(Nnet2, current_model_in)
    previous.check_finite(previous_model_in)
    current.check_finite(current_model_in)
    if previous.num_parameters() != current.num_parameters():
        # The stock scripts call this after adding a layer too, and expect it to succeed.
        log.warning("The models differ in size, so the learning rates stay as they are.")
        model.write(model_out, binary)
        return
    check_same_shape(previous, previous_model_in, current, current_model_in)
    old = surgery.learning_rates(previous)
    if not (old.any() and np.isfinite(old).all() and old.min() >= 0):
        raise KaldiError(f"{previous_model_in} has the unusable rates {surgery.show(old)}.")

    factors = np.ones(len(old))
    factors[0] *= first_layer_factor
    factors[-1] *= last_layer_factor
    rates = surgery.equalising_rates(previous, current, factors)
    mean = average_learning_rate or surgery.geometric_mean(surgery.learning_rates(current))
    rates *= mean / surgery.geometric_mean(rates)
    surgery.set_learning_rates(current, rates)
    if retroactive:
        ratios = np.divide(rates, old, out=np.ones_like(old), where=old > 0)
        surgery.rescale_changes(previous, current, ratios)
    # A cap on the step would undo the balance between the layers.
    for record in current.updatable():
        if "MaxChange" in record.fields:
            record.fields["MaxChange"] = 0.0
    model.write(model_out, binary)
    log.info("New learning rates for current model per layer are %s", surgery.show(rates))
