"""Chooses between the CPU and a GPU, and moves arrays to the choice."""

import dataclasses
import logging
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Device:
    xp: ModuleType

    @property
    def is_gpu(self) -> bool:
        return self.xp is not np

    def upload(self, value: T) -> T:
        """Return an array, or a dataclass with arrays in it, on this device."""
        return self._upload(value) if self.is_gpu else value

    def _upload(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.xp.asarray(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            return type(value)(**{name: self._upload(field) for name, field in fields.items()})
        return value


CPU = Device(np)


def select_device(use_gpu: str) -> Device:
    """Apply --use-gpu. Stock scripts hard-code `yes`, so a missing GPU is not an error."""
    if use_gpu == "no":
        return CPU
    try:
        import cupy
    except ImportError:
        log.info("Not using a GPU: CuPy is not installed. Running on the CPU.")
        return CPU
    if not cupy.is_available():
        log.info("Not using a GPU: none was found. Running on the CPU.")
        return CPU
    log.info("Using GPU %d.", cupy.cuda.Device().id)
    return Device(cupy)
