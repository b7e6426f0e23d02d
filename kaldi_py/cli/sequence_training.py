"""What the commands that train on discriminative examples have in common."""

import logging
from typing import Any

import click

from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.command import UsageError
from kaldi_py.cli.criterion_options import cntk_options
from kaldi_py.cli.logs import progress
from kaldi_py.cli.mpi import join_cluster, mpi_options
from kaldi_py.io.streams import check_writable
from kaldi_py.io.tables import read_table
from kaldi_py.lattice.criteria import Criterion, CriterionOptions
from kaldi_py.nnet.model import read_acoustic_model
from kaldi_py.train.sequence.examples import DISCRIMINATIVE_EXAMPLE
from kaldi_py.train.sequence.step import SequenceStats
from kaldi_py.train.sequence.trainer import Mode, SequenceTrainer

log = logging.getLogger(__name__)

trainer_options = options.together(
    options.binary,
    click.option(
        "--criterion",
        default="smbr",
        type=click.Choice(["mmi", "mpfe", "smbr"]),
        help="The objective; it should be the one that the examples were made for.",
    ),
    click.option("--acoustic-scale", default=0.1, help="Weight on the acoustic log-likelihoods."),
    click.option("--boost", default=0.0, help="MMI: boost for each frame of a wrong phone."),
    options.flag("--drop-frames", False, "MMI: ignore frames whose reference the lattice lacks."),
    options.one_silence_class,
    options.silence_phones,
    click.option(
        "--learning-rate",
        default=None,
        type=click.FloatRange(min=0),
        help="Use this rate for every layer, and store it in the output, instead of the model's.",
    ),
    options.flag("--gradient", False, "Write the summed gradient instead of a trained model."),
    cntk_options,
    mpi_options,
    click.argument("model_in"),
    click.argument("training_examples_in"),
    click.argument("model_out", required=False),
)


def train(
    model_in: str,
    training_examples_in: str,
    model_out: str | None,
    binary: bool,
    learning_rate: float | None,
    gradient: bool,
    use_gpu: str,
    mpi: bool,
    mpi_interval: int,
    num_threads: int = 1,
    **criterion_options: Any,
) -> None:
    if gradient and model_out is None:
        raise UsageError("--gradient=true needs <model-out> to write the gradient to.")
    mode = Mode.EVALUATE if model_out is None else Mode.GRADIENT if gradient else Mode.TRAIN
    with join_cluster(mpi, mpi_interval, training_examples_in) as cluster:
        if model_out is not None and cluster.is_leader:
            check_writable(model_out)
        model, transitions = read_acoustic_model(model_in)
        if learning_rate is not None:
            model.network.set_learning_rate(learning_rate)
        criterion = Criterion(transitions, CriterionOptions(**criterion_options))
        device = select_device(use_gpu, cluster.local_rank)
        trainer = SequenceTrainer(model, model_in, criterion, mode, device, cluster=cluster)
        table = cluster.own(training_examples_in)
        examples = progress(read_table(table, DISCRIMINATIVE_EXAMPLE), "examples")
        stats = trainer.train(examples, table, num_threads)
        if cluster.is_leader:
            if model_out is not None:
                model.write(model_out, binary)
            log.info("Used %d examples; skipped %d.", trainer.tally.used, trainer.tally.skipped)
            _log_stats(stats, criterion.options.criterion)


def _log_stats(stats: SequenceStats, criterion: str) -> None:
    frames = stats.weighted_frames
    log.info(
        "Number of frames is %g (weighted: %g), average (num or den) posterior per frame is %g",
        *(stats.frames, frames, stats.positive_signal / frames),
    )
    terms = f"{stats.numerator / frames:g} - {stats.denominator / frames:g} = "
    log.info(
        "%s objective function is %s%g per frame, over %g frames.",
        *(criterion.upper(), terms if criterion == "mmi" else "", stats.objective, frames),
    )
