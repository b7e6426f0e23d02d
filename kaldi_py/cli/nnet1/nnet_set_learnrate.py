import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.nnet1._options import pick
from kaldi_py.cli.options import NOT_NEGATIVE
from kaldi_py.errors import KaldiError
from kaldi_py.nnet.document import MAX_FLOAT
from kaldi_py.nnet.nnet1.network import Nnet1, read_nnet1


@kaldi_command("nnet-set-learnrate")
@options.binary
@options.number_list(
    "--components",
    "Colon-separated components, numbered from 1 as by nnet-info; all if empty.",
    int,
)
@click.option("--coef", default=1.0, type=NOT_NEGATIVE, help="Multiplies the next two.")
@click.option("--weight-coef", default=1.0, type=NOT_NEGATIVE, help="Coefficient for weights.")
@click.option("--bias-coef", default=1.0, type=NOT_NEGATIVE, help="Coefficient for biases.")
@click.argument("nnet_in")
@click.argument("nnet_out")
def main(
    binary: bool,
    components: tuple[int, ...],
    coef: float,
    weight_coef: float,
    bias_coef: float,
    nnet_in: str,
    nnet_out: str,
) -> None:
    """Set the learning-rate coefficients of an nnet1 network, nested networks included.

    e.g.: nnet-set-learnrate --components=1:3:5 --coef=0.5 --bias-coef=0.1 in.nnet out.nnet
    """
    if coef * max(weight_coef, bias_coef) > MAX_FLOAT:
        raise KaldiError("The product of the coefficients is too large to store.")
    net = read_nnet1(nnet_in)
    chosen = [pick(net.components, number, "component", net) for number in components]
    part = Nnet1(chosen or net.components, net.origin)
    part.set_everywhere("LearnRateCoef", coef * weight_coef)
    part.set_everywhere("BiasLearnRateCoef", coef * bias_coef)
    net.save(nnet_out, binary)
