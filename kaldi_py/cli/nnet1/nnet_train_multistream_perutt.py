from functools import partial
from typing import Any

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet1._frame_training import train, trainer_options
from kaldi_py.train.nnet1.randomizer import parallel_streams


@kaldi_command("nnet-train-multistream-perutt")
@click.option(
    "--num-streams", default=20, type=click.IntRange(1), help="Most utterances in a minibatch."
)
@click.option(
    "--max-frames",
    default=8000.0,
    help="Most frames in a minibatch, padding included. Longer utterances are skipped.",
)
@options.flag("--randomize", True, "Shuffle the minibatches; otherwise short ones come first.")
@trainer_options
def main(num_streams: int, **settings: Any) -> None:
    """Train a recurrent nnet1 network for one epoch, on several whole utterances at a time.

    Utterances of similar length share a minibatch. The objective is cross-entropy.

    e.g.: nnet-train-multistream-perutt scp:feats.scp ark:posteriors.ark nnet.init nnet.iter1
    """
    seed = 0 if settings["randomize"] else None
    limits = {"max_streams": num_streams, "max_frames": settings["max_frames"]}
    train(partial(parallel_streams, **limits, seed=seed), **settings)
