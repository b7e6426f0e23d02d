import logging
from collections.abc import Iterator
from functools import partial

import click
import numpy as np

from kaldi_py.backend.arrays import F32, array_module
from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.utterances import Utterances
from kaldi_py.io.blocks import BLOCKS
from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.nnet.graph import OUTPUT
from kaldi_py.nnet.inference.forward import Forward, Utterance, check_usable
from kaldi_py.nnet.model import read_model_of
from kaldi_py.nnet.nnet2.network import Nnet2
from kaldi_py.nnet.nnet2.types import POSTERIOR_FLOOR

log = logging.getLogger(__name__)


@kaldi_command("nnet-am-compute")
@options.flag("--divide-by-priors", False, "Divide by the model's priors, and normalise again.")
@options.flag("--apply-log", False, "Write the logarithm of the result.")
@options.flag("--pad-input", True, "Repeat the edge frames, so that each frame has an output.")
@click.option("--chunk-size", default=0, help="No effect: long utterances always run in blocks.")
@options.use_gpu("no")
@click.argument("model_in")
@click.argument("feature_rspecifier")
@click.argument("output_wspecifier")
def main(
    model_in: str,
    feature_rspecifier: str,
    output_wspecifier: str,
    divide_by_priors: bool,
    apply_log: bool,
    pad_input: bool,
    chunk_size: int,
    use_gpu: str,
) -> None:
    """Write an nnet2 model's output for each utterance.

    e.g.: nnet-am-compute --divide-by-priors --apply-log final.mdl scp:feats.scp ark:loglikes.ark
    """
    model, network = read_model_of(Nnet2, model_in)
    network.check_finite(model_in)
    graph, device, inverse_priors = network.lower(), select_device(use_gpu), None
    if divide_by_priors:
        inverse_priors = device.upload(1 / model.positive_priors(model_in, graph.nodes[OUTPUT].dim))
    finish = partial(_finish, inverse_priors, apply_log)
    forward = Forward(graph, device, pad=pad_input, finish=finish)
    utterances = Utterances(feature_rspecifier)

    def usable() -> Iterator[Utterance]:
        for key, features in progress(read_table(feature_rspecifier, MATRIX), "utterances"):
            with utterances.attempt(key, len(features)):
                check_usable(utterance := Utterance(key, features))
                forward.check(utterance)
                yield utterance

    with TableWriter(output_wspecifier, BLOCKS) as writer:
        for key, output in forward.tables(usable()):
            writer[key] = output
        utterances.require_output()
    log.info(
        "Processed %d feature files, %d frames of input were processed; skipped %d.",
        *(utterances.done, utterances.frames, utterances.failed),
    )


def _finish(inverse_priors: F32 | None, apply_log: bool, y: F32) -> F32:
    xp = array_module(y)
    if inverse_priors is not None:
        sums = y @ inverse_priors
        y *= inverse_priors
        y /= xp.where(sums > 0, sums, np.float32(1))[:, None]
    return xp.log(xp.maximum(y, POSTERIOR_FLOOR, out=y), out=y) if apply_log else y
