"""What the frame-level trainers have in common."""

import logging
import time
from collections.abc import Callable, Iterable

import click

from kaldi_py.backend.device import select_device
from kaldi_py.backend.threads import read_ahead
from kaldi_py.cli import options
from kaldi_py.cli.command import UsageError
from kaldi_py.cli.logs import progress
from kaldi_py.cli.mpi import join_cluster, mpi_options
from kaldi_py.cli.nnet1 import _options
from kaldi_py.io.streams import check_writable
from kaldi_py.train.nnet1.losses import FrameLoss
from kaldi_py.train.nnet1.randomizer import Frames, Prepare
from kaldi_py.train.nnet1.tables import FrameTables
from kaldi_py.train.nnet1.trainer import FrameTrainer
from kaldi_py.train.rules.sgd import SgdOptions

log = logging.getLogger(__name__)

_UTTERANCES_AHEAD = 128

trainer_options = options.together(
    _options.sgd(learn_rate=0.008),
    options.binary,
    options.flag("--cross-validate", False, "Only measure the loss; leave out <model-out>."),
    _options.feature_transform,
    click.option("--frame-weights", default="", help="Table of vectors: a weight for each frame."),
    click.option(
        "--length-tolerance",
        default=5,
        help="Cut features, targets and weights to the shortest if they differ by fewer frames.",
    ),
    click.option(
        "--loss-report-frames",
        default=1_800_000,
        help="Log the recent loss after this many frames; 0 for never.",
    ),
    options.use_gpu("yes"),
    mpi_options,
    click.argument("feature_rspecifier"),
    click.argument("targets_rspecifier"),
    click.argument("model_in"),
    click.argument("model_out", required=False),
)


def train(
    batch: Callable[[Iterable[Frames], Prepare], Iterable[Frames]],
    *,
    randomize: bool,
    max_frames: float,
    feature_rspecifier: str,
    targets_rspecifier: str,
    model_in: str,
    model_out: str | None,
    binary: bool,
    cross_validate: bool,
    feature_transform: str,
    frame_weights: str,
    length_tolerance: int,
    loss_report_frames: int,
    use_gpu: str,
    mpi: bool,
    mpi_interval: int,
    shuffles_frames: bool = False,
    utt_weights: str = "",
    objective_function: str = "xent",
    **sgd: float,
) -> None:
    """Make one pass. `batch` turns utterances into minibatches."""
    if cross_validate != (model_out is None):
        raise UsageError("Give either <model-out> or --cross-validate=true.")
    mode = "CROSS-VALIDATION" if cross_validate else "TRAINING"
    with join_cluster(mpi, mpi_interval, feature_rspecifier) as cluster:
        if model_out is not None and cluster.is_leader:
            check_writable(model_out)
        transform, net = _options.read_networks(feature_transform, model_in)
        whole = transform.then(net)
        if shuffles_frames:
            net.check_frames_are_independent()
        device = select_device(use_gpu, cluster.local_rank)
        loss = FrameLoss(objective_function, net.output_dim, device)
        rule = None if cross_validate else SgdOptions(**sgd)
        trainer = FrameTrainer(transform, net, loss, rule, device, cluster)
        features, targets, frame_weights, utt_weights = map(
            cluster.own, (feature_rspecifier, targets_rspecifier, frame_weights, utt_weights)
        )
        tables = FrameTables(
            features, targets, max_frames, length_tolerance, frame_weights, utt_weights
        )

        log.info("%s STARTED", mode)
        start = time.perf_counter()
        minibatches = batch(read_ahead(tables.read(whole), _UTTERANCES_AHEAD), trainer.transformed)
        trainer.train(progress(minibatches, "minibatches"), loss_report_frames)
        tables.finish(cluster)
        seconds = time.perf_counter() - start
        if not cluster.is_leader:
            return
        if model_out is not None:
            net.save(model_out, binary)
        log.info(
            "Done %d files, %d with no tgt_mats, %d with other errors. "
            "[%s, %s, %g min, processing %g frames per sec]",
            *(tables.num_done, tables.num_no_targets, tables.num_other_errors, mode),
            *("RANDOMIZED" if randomize else "NOT-RANDOMIZED", seconds / 60),
            trainer.num_frames / seconds,
        )
        for report in loss.reports():
            log.info("%s", report)
