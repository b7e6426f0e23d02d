import logging

import click
import numpy as np

from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.nnet3._engine_options import engine_options, inference_options, without_effect
from kaldi_py.io.tables import read_table
from kaldi_py.nnet.inference.freeze import freeze
from kaldi_py.nnet.model import read_model_of
from kaldi_py.nnet.nnet3.network import Nnet3
from kaldi_py.train.nnet3.diagnostics import diagnose
from kaldi_py.train.nnet3.examples import NNET3_EXAMPLE
from kaldi_py.train.nnet3.minibatch import MinibatchMaker, Score
from kaldi_py.train.tally import Tally

log = logging.getLogger(__name__)

# The recipes' accuracy report takes only lines that seem to come from this place.
_ORIGIN = {"origin": "PrintTotalStats():nnet-diagnostics.cc:1"}


@kaldi_command("nnet3-compute-prob")
@options.flag("--batchnorm-test-mode", True, "Batch norm uses its stored statistics.")
@options.flag("--dropout-test-mode", True, "Dropout drops nothing.")
@options.flag("--compute-accuracy", True, "Also log the share of frames classified rightly.")
@options.flag("--compute-per-dim-accuracy", False, "Also log each class's share; -1 if unseen.")
@options.use_gpu("no")
@click.argument("raw_model_in")
@click.argument("training_examples_in")
@without_effect({"--collapse-model": True})
@inference_options
@engine_options
def main(
    raw_model_in: str,
    training_examples_in: str,
    batchnorm_test_mode: bool,
    dropout_test_mode: bool,
    compute_accuracy: bool,
    compute_per_dim_accuracy: bool,
    use_gpu: str,
) -> int:
    """Log an nnet3 network's objective and accuracy per frame on examples.

    e.g.: nnet3-compute-prob 0.raw 'ark:nnet3-merge-egs ark:valid.egs ark:- |'
    """
    _, network = read_model_of(Nnet3, raw_model_in)
    graph = network.lower(batchnorm_test=batchnorm_test_mode, dropout_test=dropout_test_mode)
    if batchnorm_test_mode and dropout_test_mode:
        graph = freeze(graph, *network.objectives)
    graph.move_to(device := select_device(use_gpu))
    examples = progress(read_table(training_examples_in, NNET3_EXAMPLE), "minibatches")
    tally = Tally(training_examples_in, raw_model_in)
    minibatches = MinibatchMaker(graph, network.objectives, device).stream(examples, tally)
    found = diagnose(minibatches, compute_accuracy, device.is_gpu)
    tally.finish()

    for name, score in found.objectives.items():
        what = "log-likelihood" if network.objectives[name] == "linear" else "objective"
        _report(what, name, f"{score.per_frame:g}", score.weight)
    for name, (right, seen) in found.classes.items():
        _report("accuracy", name, f"{Score(right.sum(), seen.sum()).per_frame:g}", seen.sum())
        if compute_per_dim_accuracy:
            shares = np.divide(right, seen, out=np.full(len(seen), -1.0), where=seen != 0)
            vector = " ".join(f"{share:g}" for share in shares)
            _report("per-dim accuracy vector", name, f" [ {vector} ]", seen.sum())
    return 0 if any(score.weight > 0 for score in found.objectives.values()) else 1


def _report(what: str, output: str, value: str, frames: float) -> None:
    message = "Overall %s for '%s' is %s per frame, over %g frames."
    log.info(message, what, output, value, frames, extra=_ORIGIN)
