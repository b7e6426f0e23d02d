"""Kaldi's log lines, and progress on a terminal.

Library code logs through `logging`. DEBUG is Kaldi's VLOG[1], and each level below it one more.
A line that scripts match by its origin passes `extra={"origin": "Function():file:line"}`.
"""

import logging
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from kaldi_py import __version__
from kaldi_py.errors import KaldiError

T = TypeVar("T")

REPORTABLE = (KaldiError, OSError, MemoryError)
"""The failures that are no fault of ours. Any other gives a traceback."""

_LEVEL_NAMES = {logging.INFO: "LOG", logging.WARNING: "WARNING", logging.ERROR: "ERROR"}
_package_log = logging.getLogger("kaldi_py")


class _KaldiHandler(logging.Handler):
    def __init__(self, program: str) -> None:
        super().__init__()
        self.program = program

    def emit(self, record: logging.LogRecord) -> None:
        level = _LEVEL_NAMES.get(record.levelno, f"VLOG[{logging.DEBUG + 1 - record.levelno}]")
        origin = getattr(record, "origin", f"{record.funcName}():{record.filename}:{record.lineno}")
        # On a terminal, first wipe the progress bar from the line.
        wipe = "\r\x1b[K" if sys.stderr.isatty() else ""
        prefix = f"{wipe}{level} ({self.program}[{__version__}]:{origin})"
        sys.stderr.write(f"{prefix} {record.getMessage()}\n")


def configure(program: str, verbosity: int) -> None:
    _package_log.handlers = [_KaldiHandler(program)]
    _package_log.propagate = False
    _package_log.setLevel(max(1, logging.DEBUG + 1 - verbosity) if verbosity > 0 else logging.INFO)


def report(error: BaseException) -> None:
    """Log one ERROR line, with the place that raised the error as its origin."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    origin = f"{place.name}():{Path(place.filename).name}:{place.lineno}"
    cause = f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)
    _package_log.error("%s", " ".join(cause.splitlines()), extra={"origin": origin})


def progress(items: Iterable[T], unit: str) -> Iterator[T]:
    """Count the items on a terminal. In a log file nothing is shown."""
    if not sys.stderr.isatty():
        return iter(items)
    from tqdm import tqdm

    return iter(tqdm(items, unit=f" {unit}", leave=False, delay=0.5))
