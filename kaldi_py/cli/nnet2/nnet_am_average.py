import logging
from collections.abc import Sequence

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.options import number_list
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.editing import add_models, average_weights
from kaldi_py.nnet.model import read_model

log = logging.getLogger(__name__)


@kaldi_command("nnet-am-average")
@options.binary
@options.flag("--sum", False, "Sum instead of averaging; --weights are then used as they are.")
@number_list(
    "--weights", "A weight for each model, separated by colons; they are normalised.", gaps=True
)
@options.flag("--skip-last-layer", False, "From the last trainable layer on, keep the first model.")
@number_list(
    "--skip-layers", "Components to keep from the first model; -1 is the last.", int, gaps=True
)
@click.argument("model_in", nargs=-1, required=True)
@click.argument("model_out")
def main(
    model_in: Sequence[str],
    model_out: str,
    binary: bool,
    sum: bool,
    weights: Sequence[float],
    skip_last_layer: bool,
    skip_layers: Sequence[int],
) -> None:
    """Average the weights and statistics of several models of one shape.

    All else, such as learning rates and priors, comes from the first model.

    e.g.: nnet-am-average 1.1.mdl 1.2.mdl 1.3.mdl 2.mdl
    """
    weights = average_weights(weights, len(model_in), normalise=not sum)
    model = read_model(model_in[0])
    trainable = [bool(model.network.weight_fields(r)) for _, r in model.network.records()]
    count = len(trainable)
    if wrong := [number for number in skip_layers if not -count <= number < count]:
        raise KaldiError(f"--skip-layers has {wrong[0]}, but {model_in[0]} has {count} components.")
    skip = {number % count for number in skip_layers}
    if skip_last_layer:
        skip.update(range(max((i for i in range(count) if trainable[i]), default=0), count))
    add_models(model, model_in, weights, skip)
    model.write(model_out, binary)
    log.info("Averaged parameters of %d neural nets, and wrote to %s", len(model_in), model_out)
