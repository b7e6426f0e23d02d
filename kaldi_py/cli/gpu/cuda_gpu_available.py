import importlib.util
import logging

from kaldi_py.backend.device import NoGpu, require_gpu
from kaldi_py.cli.command import kaldi_command
from kaldi_py.errors import KaldiError

log = logging.getLogger(__name__)

_WITHOUT = "The commands also run on the CPU; nnet1's scripts need --skip-cuda-check true for that."


@kaldi_command("cuda-gpu-available")
def main() -> int:
    """Take a GPU and test it with a small computation.

    The exit status is 0 if it works, 1 if GPU support (CuPy) is not installed, and otherwise 255.

    e.g.: cuda-gpu-available || exit 1
    """
    if not importlib.util.find_spec("cupy"):
        log.warning("CuPy is not installed; the extras cuda12 and cuda13 bring it. %s", _WITHOUT)
        return 1
    try:
        require_gpu()
    except NoGpu as reason:
        raise KaldiError(f"No GPU can be used: {reason}. {_WITHOUT}") from None
    log.info("The GPU passed the test.")
    return 0
