import logging
import time
from collections.abc import Iterator

import click
import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.nnet1 import _options
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.blocks import BLOCKS
from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.nnet.inference.forward import Forward, Utterance
from kaldi_py.nnet.nnet1.network import Nnet1

log = logging.getLogger(__name__)


@kaldi_command("nnet-forward")
@_options.feature_transform
@options.flag("--no-softmax", False, "Leave out a final softmax; lattices come out the same.")
@options.flag("--apply-log", False, "Take the log of the output.")
@_options.priors
@options.use_gpu("no")
@click.argument("nnet1_in")
@click.argument("feature_rspecifier")
@click.argument("feature_wspecifier")
def main(
    feature_transform: str,
    no_softmax: bool,
    apply_log: bool,
    class_frame_counts: str,
    prior_scale: float,
    prior_floor: float,
    use_gpu: str,
    nnet1_in: str,
    feature_rspecifier: str,
    feature_wspecifier: str,
) -> None:
    """Pass features through an nnet1 network.

    e.g.: nnet-forward final.nnet ark:input.ark ark:output.ark
    """
    if apply_log and no_softmax:
        raise KaldiError("Give only one of --apply-log=true and --no-softmax=true.")
    transform, net = _options.read_networks(feature_transform, nnet1_in)
    net = transform.then(net)
    if no_softmax:
        _remove_softmax(net)
    device = select_device(use_gpu)
    log_priors = _options.read_log_priors(class_frame_counts, prior_scale, prior_floor, net)
    offsets = device.upload(log_priors.astype(np.float32))

    def finish(y: F32) -> F32:
        if apply_log:
            y += 1e-20
            device.xp.log(y, out=y)
        if class_frame_counts:
            y -= offsets
        return y

    advice = "--apply-log needs probabilities." * apply_log
    forward = Forward(net.lower(), device, finish=finish, advice=advice)
    start, utterances = time.perf_counter(), Utterances(feature_rspecifier)
    with TableWriter(feature_wspecifier, BLOCKS) as writer:
        for key, output in forward.tables(_read(feature_rspecifier, net, utterances)):
            writer[key] = output
        utterances.require_output()
    seconds = time.perf_counter() - start
    log.info(
        "Done %d files in %gmin, (fps %g)",
        *(utterances.done, seconds / 60, utterances.frames / seconds),
    )


def _remove_softmax(net: Nnet1) -> None:
    last = net.components[-1].type
    if last in ("Softmax", "BlockSoftmax"):
        log.info("Removing <%s> from the nnet %s", last, net.origin)
        net.components.pop()
    else:
        log.warning("--no-softmax=true removes nothing: the last component is <%s>.", last)


def _read(rspecifier: str, net: Nnet1, utterances: Utterances) -> Iterator[Utterance]:
    for key, features in progress(read_table(rspecifier, MATRIX), "utterances"):
        net.check_features(key, features)
        if not np.isfinite(features).all():  # Kaldi stops here too.
            raise KaldiError(f"The features of {key} hold a NaN or an infinity.")
        with utterances.attempt(key, len(features)):
            if not len(features):
                raise BadItem("it has no frames")
            yield Utterance(key, features)
