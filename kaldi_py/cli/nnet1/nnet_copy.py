import logging

import click
import numpy as np

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet1._options import pick
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.nnet1.network import Nnet1, read_nnet1
from kaldi_py.nnet.nnet1.types import PARALLEL

log = logging.getLogger(__name__)


@kaldi_command("nnet-copy")
@options.binary
@click.option(
    "--remove-first-components",
    "--remove-first-layers",
    "first",
    default=0,
    type=click.IntRange(0),
    help="Leave out this many components at the start.",
)
@click.option(
    "--remove-last-components",
    "--remove-last-layers",
    "last",
    default=0,
    type=click.IntRange(0),
    help="Leave out this many components at the end.",
)
@click.option("--dropout-rate", default=-1.0, help="Set it in each <Dropout>; -1 leaves them.")
@options.number_list(
    "--from-parallel-component",
    "Take a nested network: 3 is the third in the first <ParallelComponent>, and 2:3 the "
    "third in component 2.",
    int,
)
@click.argument("model_in")
@click.argument("model_out")
def main(
    binary: bool,
    first: int,
    last: int,
    dropout_rate: float,
    from_parallel_component: tuple[int, ...],
    model_in: str,
    model_out: str,
) -> None:
    """Copy an nnet1 network or a part of it, in binary or in text.

    e.g.: nnet-copy --binary=false --remove-last-components=2 final.nnet hidden.txt
    """
    net = read_nnet1(model_in)
    if from_parallel_component:
        net = _nested(net, from_parallel_component)
    if first + last > (count := len(net.components)):
        raise KaldiError(f"Cannot remove {first + last} of the {count} components of {net.origin}.")
    net.components = net.components[first : count - last]
    if dropout_rate != -1:
        if not (0 <= dropout_rate < 1 and np.float32(dropout_rate) < 1):
            raise KaldiError(f"--dropout-rate={dropout_rate} must be from 0 to under 1.")
        net.set_everywhere("DropoutRate", dropout_rate)
    net.save(model_out, binary)
    log.info("Written 'nnet1' to %s", model_out)


def _nested(net: Nnet1, path: tuple[int, ...]) -> Nnet1:
    if len(path) > 2:
        raise KaldiError("--from-parallel-component takes one number, or two with a colon.")
    among = [pick(net.components, path[0], "component", net)] if len(path) == 2 else net.components
    if not (found := [record for record in among if record.type == PARALLEL]):
        where = f" as component {path[0]}" * (len(path) == 2)
        raise KaldiError(f"{net.origin} has no <{PARALLEL}>{where}.")
    return pick(found[0]["nested"], path[-1], "nested network", net)
