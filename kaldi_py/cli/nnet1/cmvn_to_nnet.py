import logging

import click
import numpy as np

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.options import NOT_NEGATIVE
from kaldi_py.errors import KaldiError
from kaldi_py.io.matrices import read_matrix
from kaldi_py.io.streams import open_object
from kaldi_py.nnet.nnet1.network import Nnet1
from kaldi_py.nnet.nnet1.types import new_record

log = logging.getLogger(__name__)


@kaldi_command("cmvn-to-nnet")
@options.flag("--binary", False, "Write output in binary mode.")
@click.option("--std-dev", default=1.0, help="Standard deviation of the output.")
@click.option("--var-floor", default=1e-10, help="Smaller variances are raised to this.")
@click.option(
    "--learn-rate-coef", default=0.0, type=NOT_NEGATIVE, help="For both; 0 keeps them fixed."
)
@click.argument("cmvn_stats_in")
@click.argument("nnet_out")
def main(
    binary: bool,
    std_dev: float,
    var_floor: float,
    learn_rate_coef: float,
    cmvn_stats_in: str,
    nnet_out: str,
) -> None:
    """Turn CMVN statistics into an nnet1 network of an <AddShift> and a <Rescale>.

    e.g.: compute-cmvn-stats scp:feats.scp - | cmvn-to-nnet - cmvn.nnet
    """
    with open_object(cmvn_stats_in) as reader:
        stats = read_matrix(reader, np.float64).astype(np.float64)
    if len(stats) != 2 or stats.shape[1] < 2 or not stats[0, -1] > 0:
        raise reader.error("CMVN statistics are two rows, of which the first ends in a frame count")
    with np.errstate(all="ignore"):
        mean, mean_square = stats[:, :-1] / stats[0, -1]
        variance = mean_square - mean**2
        scale = std_dev / np.sqrt(np.maximum(variance, var_floor))
        layers = {
            "<AddShift>": {"shift_data": -mean.astype(np.float32)},
            "<Rescale>": {"scale_data": scale.astype(np.float32)},
        }
    if floored := (variance <= var_floor).sum():
        log.warning("Flooring %d very small variances to %g.", floored, var_floor)
    net = Nnet1([], reader.name)
    for marker, data in layers.items():
        net.append(record := new_record(marker, len(mean), len(mean)))
        record.fields.update(data, LearnRateCoef=learn_rate_coef)
    if net.find_non_finite():
        raise KaldiError(f"The shifts or scales from {reader.name} are not finite.")
    net.save(nnet_out, binary)
    log.info("Written cmvn in 'nnet1' model to: %s", nnet_out)
