import logging
from typing import Any

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet1._sequence_training import train, trainer_options
from kaldi_py.train.sequence.step import SequenceStats

log = logging.getLogger(__name__)


@kaldi_command("nnet-train-mmi-sequential")
@options.flag("--drop-frames", True, "Ignore frames whose reference pdf the lattice rules out.")
@click.option("--boost", default=0.0, help="Boost for each frame of a wrong phone.")
@trainer_options
def main(**settings: Any) -> None:
    """Train an nnet1 network for one epoch of MMI, with a step for each utterance.

    Without <model-out>, only the objective is computed.

    e.g.: nnet-train-mmi-sequential 0.nnet final.mdl scp:feats.scp scp:lat.scp ark:ali.ark 1.nnet
    """
    train(_log_objective, criterion="mmi", drop_threshold=1e-20, **settings)


def _log_objective(stats: SequenceStats) -> None:
    log.info(
        "Overall MMI-objective/frame is %.8g over %d frames, (average den-posterior on ali %.8g, "
        "dropped %d frames with num/den mismatch)",
        *(stats.objective, stats.frames),
        *(stats.reference_occupancy / stats.frames, stats.dropped_frames),
    )
