"""What the nnet2 commands that turn one table into another share."""

from kaldi_py.errors import KaldiError


def require_output(written: int, rspecifier: str, read: int) -> None:
    """Fail a job that has nothing to write, so that an existing output stays as it is."""
    if not written:
        cause = f"none of its {read} entries could be used" if read else "it is empty"
        raise KaldiError(f"Nothing was written from {rspecifier}: {cause}.")
