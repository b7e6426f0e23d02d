from typing import Any

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.sequence_training import train, trainer_options


@kaldi_command("nnet-train-discriminative-simple")
@options.use_gpu("yes")
@trainer_options
def main(**settings: Any) -> None:
    """Train a network on lattices with MMI, MPFE or sMBR, with the same result on every run.

    The examples come from nnet-get-egs-discriminative. Without <model-out>, only the objective
    is computed.

    e.g.: nnet-train-discriminative-simple 1.mdl ark:1.degs 2.mdl
    """
    train(**settings)
