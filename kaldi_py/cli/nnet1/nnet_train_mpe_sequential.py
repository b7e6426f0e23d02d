import logging
from typing import Any

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet1._sequence_training import train, trainer_options
from kaldi_py.train.sequence.step import SequenceStats

log = logging.getLogger(__name__)


@kaldi_command("nnet-train-mpe-sequential")
@options.flag("--do-smbr", False, "Count a frame correct by its pdf (sMBR), not its phone (MPFE).")
@options.one_silence_class
@trainer_options
def main(do_smbr: bool, **settings: Any) -> None:
    """Train an nnet1 network for one epoch of MPFE or sMBR, with a step for each utterance.

    Without <model-out>, only the objective is computed.

    e.g.: nnet-train-mpe-sequential 0.nnet final.mdl scp:feats.scp scp:lat.scp ark:ali.ark 1.nnet
    """
    train(_log_objective, criterion="smbr" if do_smbr else "mpfe", **settings)


def _log_objective(stats: SequenceStats) -> None:
    log.info("Overall average frame-accuracy is %g over %d frames.", stats.objective, stats.frames)
