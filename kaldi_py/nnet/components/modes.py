"""The base of components that act differently in training."""

from abc import abstractmethod
from collections.abc import Sequence

from kaldi_py.backend.arrays import F32
from kaldi_py.nnet.components.base import Component, LinearForm, Step
from kaldi_py.nnet.parameters import Parameter


class TwoModes(Component):
    """Unless the run is training, it is the fixed component `frozen`."""

    def __init__(self, frozen: Component) -> None:
        self.frozen = frozen
        self.input_dim = self.output_dim = frozen.input_dim

    @abstractmethod
    def train_forward(self, x: F32, step: Step) -> F32: ...

    @abstractmethod
    def train_backward(self, y_deriv: F32, step: Step) -> F32: ...

    def parameters(self) -> Sequence[Parameter]:
        return self.frozen.parameters()

    def linear_form(self) -> LinearForm | None:
        return self.frozen.linear_form()

    def propagate(self, x: F32, step: Step) -> F32:
        return self.train_forward(x, step) if step.run.training else self.frozen.propagate(x, step)

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        if step.run.training:
            return self.train_backward(y_deriv, step)
        return self.frozen.backprop(x, y, y_deriv, step)
