"""The forward pass over whole utterances, for networks of every dialect."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from kaldi_py.backend.arrays import F32, to_host
from kaldi_py.backend.device import CPU, Device
from kaldi_py.errors import BadItem
from kaldi_py.nnet.compiler import compile_request
from kaldi_py.nnet.components.base import Run
from kaldi_py.nnet.computation import Request
from kaldi_py.nnet.executor import Execution
from kaldi_py.nnet.graph import INPUT, OUTPUT, Graph, index


@dataclass(frozen=True)
class Utterance:
    key: str
    features: F32
    vectors: dict[str, F32] = field(default_factory=dict)
    """For each other input node, such as an i-vector, the one vector that holds throughout."""


class Forward:
    def __init__(
        self,
        graph: Graph,
        device: Device = CPU,
        *,
        output: str = OUTPUT,
        pad: bool = True,
        finish: Callable[[F32], F32] | None = None,
    ) -> None:
        graph.move_to(device)
        self._graph, self._device, self._output = graph, device, output
        self._pad, self._finish = pad, finish
        self.context = graph.context()

    def check(self, utterance: Utterance) -> None:
        rows, dim = utterance.features.shape
        if rows <= (0 if self._pad else sum(self.context)):
            raise BadItem(f"Utterance {utterance.key} has too few frames ({rows}).")
        if dim != (wanted := self._graph.nodes[INPUT].dim):
            raise BadItem(
                f"Utterance {utterance.key} has {dim}-dimensional features, but the network "
                f"takes {wanted}."
            )

    def __call__(self, features: F32) -> F32:
        return next(self.map([Utterance("", features)]))[1]

    def map(self, utterances: Iterable[Utterance]) -> Iterator[tuple[str, F32]]:
        left, right = self.context
        for utterance in utterances:
            self.check(utterance)
            x = np.ascontiguousarray(utterance.features, np.float32)
            x = np.pad(x, ((left, right), (0, 0)), "edge") if self._pad else x
            frames = len(x) - left - right
            inputs = {INPUT: x} | {name: v[None] for name, v in utterance.vectors.items()}
            rows = {name: index(np.arange(1)) for name in inputs}
            rows[INPUT] = index(np.arange(len(x)) - left)
            request = Request(rows, {self._output: index(np.arange(frames))}, np.array([frames]))
            execution = Execution(compile_request(self._graph, request), Run())
            y = execution.forward({k: self._device.upload(v) for k, v in inputs.items()})
            result = y[self._output]
            yield utterance.key, to_host(self._finish(result) if self._finish else result)
