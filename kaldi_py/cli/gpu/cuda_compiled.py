import importlib.util

from kaldi_py.cli.command import kaldi_command


@kaldi_command("cuda-compiled")
def main() -> int:
    """Exit with 0 if GPU support (CuPy) is installed, and with 1 if not.

    It does not look for a GPU, because scripts ask on the machine that submits the jobs.

    e.g.: cuda-compiled || echo "The jobs will run on the CPU."
    """
    return 0 if importlib.util.find_spec("cupy") else 1
