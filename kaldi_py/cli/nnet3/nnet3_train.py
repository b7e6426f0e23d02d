import logging
from typing import Any

import click

from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.mpi import join_cluster, mpi_options
from kaldi_py.cli.nnet3._engine_options import cuda_options, engine_options, without_effect
from kaldi_py.errors import KaldiError
from kaldi_py.io.streams import check_writable
from kaldi_py.io.tables import read_table
from kaldi_py.nnet.model import Model, read_model_of
from kaldi_py.nnet.nnet3.network import Nnet3
from kaldi_py.train.nnet3.examples import NNET3_EXAMPLE
from kaldi_py.train.nnet3.minibatch import EARLIEST, LATEST, DerivTimes
from kaldi_py.train.nnet3.trainer import Nnet3Trainer, TrainerOptions
from kaldi_py.train.tally import Tally

log = logging.getLogger(__name__)

_NOT_NEGATIVE, _POSITIVE = click.FloatRange(min=0), click.IntRange(min=1)


@kaldi_command("nnet3-train")
@options.binary
@options.use_gpu("yes")
@click.option("--srand", default=0, help="Seed for dropout, self-repair and other random choices.")
@click.option("--print-interval", default=100, type=_POSITIVE, help="Minibatches per log line.")
@click.option(
    "--momentum",
    default=0.0,
    type=click.FloatRange(0, 1, max_open=True),
    help="Share of the previous change that is kept. The effective rate stays the same.",
)
@click.option(
    "--max-param-change",
    default=2.0,
    type=_NOT_NEGATIVE,
    help="Limit on the norm of the whole model's change in a minibatch; 0 for none.",
)
@click.option("--l2-regularize-factor", default=1.0, help="Scale on each l2-regularize value.")
@click.option(
    "--backstitch-training-scale",
    default=0.0,
    type=_NOT_NEGATIVE,
    help="Size of the step against the gradient that precedes each step; 0 for none.",
)
@click.option(
    "--backstitch-training-interval",
    default=1,
    type=_POSITIVE,
    help="Use backstitch on one minibatch in this many.",
)
@click.option(
    "--batchnorm-stats-scale",
    default=0.8,
    type=click.FloatRange(0, 1),
    help="Scale on the batch-norm statistics after each minibatch.",
)
@options.flag("--store-component-stats", True, "Gather statistics of the components' values.")
@options.flag("--zero-component-stats", True, "Clear the statistics before training.")
@click.option("--optimization.min-deriv-time", "first", default=EARLIEST, help="First t to train.")
@click.option("--optimization.max-deriv-time", "last", default=LATEST, help="Last t to train.")
@click.option(
    "--optimization.max-deriv-time-relative",
    "after_output",
    default=LATEST,
    help="Last t to train, counted from the last output frame. It overrides max-deriv-time.",
)
@mpi_options
@click.argument("raw_model_in")
@click.argument("training_examples_in")
@click.argument("raw_model_out")
@without_effect({"--read-cache": "", "--write-cache": "", "--binary-write-cache": True})
@engine_options
@cuda_options
def main(
    raw_model_in: str,
    training_examples_in: str,
    raw_model_out: str,
    binary: bool,
    use_gpu: str,
    mpi: bool,
    mpi_interval: int,
    first: int,
    last: int,
    after_output: int,
    **settings: Any,
) -> int:
    """Train an nnet3 network by stochastic gradient descent, one step for each example.

    Make the examples into minibatches with Kaldi's nnet3-merge-egs.

    e.g.: nnet3-train 1.raw 'ark:nnet3-merge-egs ark:1.egs ark:- |' 2.raw
    """
    config = TrainerOptions(DerivTimes(first, last, after_output), **settings)
    if config.momentum and config.backstitch_training_scale:
        raise KaldiError("--momentum and --backstitch-training-scale cannot be used together.")
    with join_cluster(mpi, mpi_interval, training_examples_in) as cluster:
        if cluster.is_leader:
            check_writable(raw_model_out)
        _, network = read_model_of(Nnet3, raw_model_in)
        device = select_device(use_gpu, cluster.local_rank)
        trainer = Nnet3Trainer(network, raw_model_in, config, device, cluster)
        table = cluster.own(training_examples_in)
        tally = Tally(table, raw_model_in)
        trainer.train(progress(read_table(table, NNET3_EXAMPLE), "minibatches"), tally)
        if cluster.is_leader:
            _log_totals(trainer, tally)
            Model(network).write(raw_model_out, binary)
            log.info("Wrote model to %s", raw_model_out)
    return 0 if any(score.weight for score in trainer.totals.values()) else 1


def _log_totals(trainer: Nnet3Trainer, tally: Tally) -> None:
    for name, score in sorted(trainer.totals.items()):
        log.info(
            "Overall average objective function for '%s' is %g over %g frames.",
            *(name, score.per_frame, score.weight),
        )
        log.info("[this line is to be parsed by a script:] log-prob-per-frame=%g", score.per_frame)
    trainer.update.log_limits()
    log.info("Used %d minibatches; skipped %d.", tally.used, tally.skipped)
