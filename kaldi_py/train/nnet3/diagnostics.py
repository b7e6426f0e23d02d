"""The objective and the frame accuracy of an nnet3 network on examples."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import F64
from kaldi_py.backend.pool import map_on_blas_cores
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.runtime.executor import Execution
from kaldi_py.train.nnet3.minibatch import Minibatch, Score, Share


@dataclass
class Diagnostics:
    """Both are by output name."""

    objectives: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))
    classes: dict[str, F64] = field(default_factory=lambda: defaultdict(float))
    """Two rows: the weight of each class's frames that were classified rightly, and of all."""


def diagnose(minibatches: Iterable[Minibatch], with_accuracy: bool, on_gpu: bool) -> Diagnostics:
    """Components stay in the mode that the graph was lowered with."""

    @np.errstate(all="ignore")
    def score(numbered: tuple[int, Share]) -> list[tuple[str, Score, F64 | None]]:
        seed, share = numbered
        outputs = Execution(share.computation, Run(training=True, seed=seed)).forward(share.inputs)
        return [
            (
                name,
                Score(float(targets.objective(outputs[name])), targets.weight),
                targets.weights_by_class(outputs[name]) if with_accuracy else None,
            )
            for name, targets in share.targets.items()
        ]

    found = Diagnostics()
    shares = enumerate(share for minibatch in minibatches for share in minibatch.shares)
    for scores in (map if on_gpu else map_on_blas_cores)(score, shares):
        for name, one, classes in scores:
            found.objectives[name].add(one.objective, one.weight)
            if classes is not None:
                found.classes[name] += classes
    return found
