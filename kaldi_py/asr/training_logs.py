"""Learning curves from the logs of our trainers and Kaldi's."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from kaldi_py.errors import KaldiError
from kaldi_py.io.streams import read_lines

_NUMBER = r"(-?\d+\.?\d*(?:e[-+]?\d+)?)"
_OBJECTIVES = [
    re.compile(pattern)
    for pattern in (
        rf"(?:MMI|MPFE|SMBR) objective function is (?:\S+ - \S+ = )?{_NUMBER} per frame",
        rf"Overall (?:MMI-objective/frame|average frame-accuracy) is {_NUMBER}",
        rf"Overall (?:average objective function|log-likelihood) for 'output' is {_NUMBER}",
        rf"AvgLoss: {_NUMBER}",
    )
]
_WER = re.compile(rf"%WER {_NUMBER}")
_EPOCH = re.compile(r"\d{1,9}", re.ASCII)
_HELD_OUT = re.compile(r"heldout|valid|(?<![a-z])cv(?![a-z])")

Curve = dict[int, float]
"""Values by epoch, in order."""


@dataclass(frozen=True)
class Run:
    name: str
    train: Curve
    held_out: Curve
    wer: Curve


def read_runs(places: Iterable[str]) -> list[Run]:
    """Return a run for each folder that the logs are in."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for place in (Path(os.path.abspath(place)) for place in places):
        if not place.exists():
            raise KaldiError(f"There is no file or folder {place}")
        folder = place if place.is_dir() else place.parent
        logs = [*place.glob("*.log"), *place.glob("log/*.log")] if place.is_dir() else [place]
        by_folder[folder.parent if folder.name == "log" else folder] += logs
    return [_read_run(folder, logs) for folder, logs in by_folder.items()]


def _read_run(folder: Path, logs: list[Path]) -> Run:
    """Parallel jobs of an epoch are averaged. Of several WERs, the lowest counts."""
    train: dict[int, list[float]] = defaultdict(list)
    held_out, wer = train.copy(), train.copy()
    for path in logs:
        if not (number := _EPOCH.search(path.name)):
            continue
        epoch, objective = int(number[0]), math.nan
        for _, line in read_lines(str(path)):
            if match := _WER.search(line):
                wer[epoch].append(float(match[1]))
            for pattern in _OBJECTIVES:
                if match := pattern.search(line):
                    objective = float(match[1])
        if math.isfinite(objective):
            (held_out if _HELD_OUT.search(path.name) else train)[epoch].append(objective)
    if not (train or held_out or wer):
        raise KaldiError(f"No log in {folder} has an epoch in its name and an objective or a WER.")
    return Run(
        folder.name,
        {epoch: fmean(train[epoch]) for epoch in sorted(train)},
        {epoch: fmean(held_out[epoch]) for epoch in sorted(held_out)},
        {epoch: min(wer[epoch]) for epoch in sorted(wer)},
    )
