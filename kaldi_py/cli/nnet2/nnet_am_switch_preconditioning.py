import logging

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.nnet.document import MAX_DIM
from kaldi_py.nnet.model import read_model_of
from kaldi_py.nnet.nnet2.network import Nnet2
from kaldi_py.nnet.nnet2.surgery import change_update_rule

log = logging.getLogger(__name__)
_COUNT, _SIZE = click.IntRange(1, MAX_DIM), click.FloatRange(1e-9, 1e9)


@kaldi_command("nnet-am-switch-preconditioning")
@options.binary
@click.option("--rank-in", default=20, type=_COUNT, help="Rank of the estimate for the inputs.")
@click.option("--rank-out", default=80, type=_COUNT, help="Rank of the estimate for the outputs.")
@click.option("--update-period", default=4, type=_COUNT, help="Minibatches between estimates.")
@click.option("--num-samples-history", default=2000.0, type=_SIZE, help="Frames it remembers.")
@click.option(
    "--alpha", default=4.0, type=click.FloatRange(0, 1e9), help="How much it is smoothed."
)
@click.argument("model_in")
@click.argument("model_out")
def main(
    model_in: str,
    model_out: str,
    binary: bool,
    rank_in: int,
    rank_out: int,
    update_period: int,
    num_samples_history: float,
    alpha: float,
) -> None:
    """Make every trainable layer use natural gradient with an online Fisher estimate.

    e.g.: nnet-am-switch-preconditioning --num-samples-history=50000 final.mdl 0.mdl
    """
    model, network = read_model_of(Nnet2, model_in)
    settings = {
        "RankIn": rank_in,
        "RankOut": rank_out,
        "UpdatePeriod": update_period,
        "NumSamplesHistory": num_samples_history,
        "Alpha": alpha,
        "MaxChangePerSample": 0.1,
    }
    change_update_rule(network, "AffineComponentPreconditionedOnline", settings)
    model.write(model_out, binary)
    log.info("Switched %d components to use online preconditioning.", len(network.updatable()))
