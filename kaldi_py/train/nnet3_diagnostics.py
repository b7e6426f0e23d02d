"""The objective and the frame accuracy of an nnet3 network on examples."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import F64
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.executor import Execution
from kaldi_py.train.nnet3_minibatch import Minibatch, Score


@dataclass
class Diagnostics:
    """Both are by output name."""

    objectives: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))
    classes: dict[str, F64] = field(default_factory=lambda: defaultdict(float))
    """Two rows: the weight of each class's frames that were classified rightly, and of all."""


def diagnose(minibatches: Iterable[Minibatch], with_accuracy: bool) -> Diagnostics:
    """Components stay in the mode that the graph was lowered with."""
    found, run = Diagnostics(), Run(training=True)
    for minibatch in minibatches:
        with np.errstate(all="ignore"):
            outputs = Execution(minibatch.computation, run).forward(minibatch.inputs)
            for name, targets in minibatch.targets.items():
                found.objectives[name].add(float(targets.objective(outputs[name])), targets.weight)
                if with_accuracy:
                    found.classes[name] += targets.weights_by_class(outputs[name])
    return found
