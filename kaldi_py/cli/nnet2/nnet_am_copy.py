import logging
from collections.abc import Sequence

import click
import numpy as np

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.options import NOT_NEGATIVE, number_list
from kaldi_py.errors import KaldiError
from kaldi_py.nnet import editing
from kaldi_py.nnet.model import read_model, read_model_of
from kaldi_py.nnet.nnet2 import surgery
from kaldi_py.nnet.nnet2.network import Nnet2

log = logging.getLogger(__name__)
_NO_DROPOUT = "No effect: nnet2 models with dropout layers are refused."


@kaldi_command("nnet-am-copy")
@options.binary
@click.option("--learning-rate-factor", default=1.0, type=NOT_NEGATIVE, help="Scale all rates.")
@click.option("--learning-rate", default=-1.0, help="If not negative, the rate of every layer.")
@number_list("--learning-rates", "A rate for each trainable layer, separated by colons.", gaps=True)
@click.option(
    "--learning-rate-scales",
    default="",
    help="Last, scale the rates by type: AffineComponent=0.5:AffineComponentPreconditioned=2.",
)
@number_list(
    "--scales", "A factor on the weights of each trainable layer, separated by colons.", gaps=True
)
@click.option("--truncate", default=-1, help="If not negative, keep only this many components.")
@options.flag("--remove-preconditioning", False, "Make every trainable layer an AffineComponent.")
@options.flag("--collapse", False, "Multiply neighbouring affine layers into one.")
@options.flag(
    "--match-updatableness", True, "If false, --collapse also joins fixed with trainable."
)
@click.option(
    "--stats-from", default="", help="Take the nonlinearities' statistics from this model."
)
@click.option("--remove-dropout", default=False, type=bool, help=_NO_DROPOUT)
@click.option("--dropout-scale", default=-1.0, help=_NO_DROPOUT)
@click.argument("model_in")
@click.argument("model_out")
def main(
    model_in: str,
    model_out: str,
    binary: bool,
    learning_rate_factor: float,
    learning_rate: float,
    learning_rates: Sequence[float],
    learning_rate_scales: str,
    scales: Sequence[float],
    truncate: int,
    remove_preconditioning: bool,
    collapse: bool,
    match_updatableness: bool,
    stats_from: str,
    **_dropout: object,
) -> None:
    """Copy an nnet2 model, changing its form, learning rates or layers.

    e.g.: nnet-am-copy --binary=false final.mdl final.txt
    """
    model, network = read_model_of(Nnet2, model_in)
    layers = network.updatable()
    for option, values in ("--learning-rates", learning_rates), ("--scales", scales):
        if values and len(values) != len(layers):
            raise KaldiError(
                f"{option} has {len(values)} values, but {model_in} has {len(layers)} "
                "trainable layers."
            )
    rates = surgery.learning_rates(network) * learning_rate_factor
    if learning_rates or learning_rate >= 0:
        rates[:] = learning_rates or learning_rate
    by_type = _scales_by_type(learning_rate_scales)
    surgery.set_learning_rates(network, rates * [by_type.get(r.type, 1.0) for r in layers])
    for record, factor in zip(layers, scales, strict=False):
        editing.scale(network, record, factor)

    if truncate >= 0:
        if not 1 <= truncate <= (count := len(network.components)):
            raise KaldiError(f"--truncate is {truncate}, but {model_in} has {count} components.")
        del network.components[truncate:]
    # Finding the dimension also checks that the components fit together.
    if editing.output_dim(network) != len(model.priors) and truncate >= 0:
        model.priors = np.zeros(0, np.float32)
    if remove_preconditioning:
        surgery.change_update_rule(network, "AffineComponent", {"IsGradient": False})
    if collapse:
        log.info("Collapsed %d components.", surgery.collapse(network, not match_updatableness))
    if stats_from:
        other = read_model(stats_from).network
        editing.check_same_shape(network, model_in, other, stats_from)
        for (_, record), (_, theirs) in zip(network.records(), other.records(), strict=True):
            network.blend_statistics(record, 0.0, theirs, 1.0)
    model.write(model_out, binary)
    log.info("Copied neural net from %s to %s", model_in, model_out)


def _scales_by_type(text: str) -> dict[str, float]:
    pairs = [part.partition("=") for part in text.split(":") if part]
    try:
        return {kind: float(value) for kind, _, value in pairs}
    except ValueError:
        raise KaldiError(
            f"--learning-rate-scales must be like AffineComponent=0.5, but is {text}."
        ) from None
