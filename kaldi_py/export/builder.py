"""Collects ONNX operators. A value is known by its name. This is the only module that uses onnx."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from kaldi_py import __version__
from kaldi_py.errors import KaldiError

OPSET = 17
MAX_BYTES = 2**31 - 2**20
END = 2**63 - 1

Operand = str | float | list[int] | np.ndarray
"""A value's name, or a constant: real numbers become float32, and integers int64."""


class Builder:
    def __init__(self) -> None:
        self.scope = ""
        """Starts the names of new values, so that viewers show the layer of each."""
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []

    def input(self, name: str, rows: str, dim: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, dim]))
        return name

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Add an operator, and return its result."""
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = f"{self.scope}/{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def columns(self, x: str, start: int, stop: int) -> str:
        return self("Slice", x, [start], [stop], [1])

    def serialize(self, result: str, name: str, rows: str, dim: int) -> bytes:
        """Return the model's file, in which `result` is the output of this name and shape."""
        if sum(len(constant.raw_data) for constant in self._constants) > MAX_BYTES:
            raise KaldiError("The weights take over 2 GB, which is more than an ONNX file holds.")
        nodes = [*self._nodes, helper.make_node("Identity", [result], [name], name)]
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, dim])
        model = helper.make_model_gen_version(
            helper.make_graph(nodes, "network", self._inputs, [output], self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="kaldi_py",
            producer_version=__version__,
        )
        return model.SerializeToString()

    def _constant(self, value: Operand) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self.scope}/constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
