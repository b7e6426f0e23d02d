import logging

import click
import numpy as np

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet1 import _options
from kaldi_py.errors import KaldiError
from kaldi_py.io.streams import open_output
from kaldi_py.nnet.graph import OUTPUT
from kaldi_py.nnet.model import read_model
from kaldi_py.nnet.nnet1.network import Nnet1, read_nnet1

log = logging.getLogger(__name__)


@kaldi_command("nnet-to-onnx")
@_options.feature_transform
@options.flag("--apply-log", False, "Take the log of an output that is a probability.")
@options.flag("--use-priors", False, "Give log-likelihoods, with the acoustic model's priors.")
@_options.priors
@click.option(
    "--frame-subsampling-factor",
    default=1,
    type=click.IntRange(1, 2**31 - 1),
    help="Keep one output frame in this many.",
)
@click.argument("model_in")
@click.argument("onnx_out")
def main(
    model_in: str,
    onnx_out: str,
    feature_transform: str,
    apply_log: bool,
    use_priors: bool,
    class_frame_counts: str,
    prior_scale: float,
    prior_floor: float,
    frame_subsampling_factor: int,
) -> None:
    """Export a feed-forward nnet1, nnet2 or nnet3 network to ONNX.

    The model takes one utterance, frames by dimension, as `input`, and pads its edges itself.

    e.g.: nnet-to-onnx --use-priors=true final.mdl final.onnx
    """
    from kaldi_py.export.model import gives_probabilities, to_onnx

    model = read_model(model_in)
    network, log_priors = model.network, None
    if isinstance(network, Nnet1):
        network = read_nnet1(feature_transform).then(network) if feature_transform else network
        if class_frame_counts:
            log_priors = _options.read_log_priors(
                class_frame_counts, prior_scale, prior_floor, network
            )
    elif feature_transform or class_frame_counts:
        raise KaldiError(
            f"--feature-transform and --class-frame-counts are for nnet1, but {model_in} is an "
            f"{network.dialect} network. --use-priors takes the priors from the model."
        )
    network.check_finite(model_in)
    graph = network.lower()
    if OUTPUT not in graph.nodes:
        raise KaldiError(
            f"{model_in} has no node named {OUTPUT}; nnet3-copy --edits can rename one."
        )
    if use_priors and log_priors is None:
        advice = "For nnet1, give --class-frame-counts."
        priors = model.positive_priors(model_in, graph.nodes[OUTPUT].dim, advice)
        log_priors = prior_scale * np.log(priors, dtype=np.float64)
    takes_log = (apply_log or log_priors is not None) and gives_probabilities(graph)
    if apply_log and not takes_log:
        raise KaldiError(f"--apply-log needs probabilities, but {model_in} ends in no softmax.")
    data = to_onnx(graph, model_in, takes_log, log_priors, frame_subsampling_factor)
    with open_output(onnx_out) as writer:
        writer.write(data)
    log.info("Wrote %d bytes of ONNX to %s", len(data), onnx_out)
