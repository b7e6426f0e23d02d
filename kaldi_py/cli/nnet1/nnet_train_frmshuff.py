from functools import partial
from typing import Any

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet1._frame_training import train, trainer_options
from kaldi_py.train.nnet1.randomizer import shuffled_frames


@kaldi_command("nnet-train-frmshuff")
@click.option(
    "--objective-function",
    default="xent",
    help="xent, mse, or multitask,<xent|mse>,<dim>,<weight>,... with a triple for each task.",
)
@click.option("--minibatch-size", default=256, type=click.IntRange(1), help="Frames in a step.")
@options.flag("--randomize", True, "Shuffle the frames in the buffer.")
@click.option(
    "--randomizer-size",
    default=32768,
    type=click.IntRange(0),
    help="Frames in the buffer. The utterance that fills it is taken whole.",
)
@click.option("--randomizer-seed", default=777, help="Fixes the order of the frames.")
@click.option("--max-frames", default=360000, help="Skip utterances with more frames.")
@click.option("--utt-weights", default="", help="Table of numbers: a weight for each utterance.")
@trainer_options
def main(minibatch_size: int, randomizer_size: int, randomizer_seed: int, **settings: Any) -> None:
    """Train an nnet1 network for one epoch, on minibatches of shuffled frames.

    The targets are posteriors, usually from ali-to-pdf and ali-to-post.

    e.g.: nnet-train-frmshuff scp:feats.scp ark:posteriors.ark nnet.init nnet.iter1
    """
    seed = randomizer_seed if settings["randomize"] and not settings["cross_validate"] else None
    batch = partial(shuffled_frames, size=minibatch_size, capacity=randomizer_size, seed=seed)
    train(batch, shuffles_frames=seed is not None, **settings)
