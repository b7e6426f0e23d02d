"""One picture of learning curves."""

import io
import os
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kaldi_py.asr.training_logs import Curve, Run
from kaldi_py.errors import KaldiError
from kaldi_py.io.streams import open_output

_FORMATS = ("png", "svg", "pdf")
_PANELS_ACROSS = 3
_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "lines.markersize": 4,
}


def draw(runs: Sequence[Run], title: str, path: str) -> None:
    """Give each run's objective a panel, since criteria differ in scale, and all WERs one."""
    if (form := path.rpartition(".")[2].lower()) not in _FORMATS:
        raise KaldiError(f"The picture's name must end in .png, .svg or .pdf, unlike {path}")
    count = sum(bool(run.train or run.held_out) for run in runs) + any(run.wer for run in runs)
    rows, columns = -(-count // _PANELS_ACROSS), min(count, _PANELS_ACROSS)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(3.4 * columns, 2.9 * rows), layout="constrained")
        panels = (figure.add_subplot(rows, columns, place + 1) for place in range(count))
        for index, run in enumerate(runs):
            if run.train or run.held_out:
                curves = [("train", run.train, "--o"), ("held-out", run.held_out, "-o")]
                lines = [(label, curve, f"C{index % 10}{style}") for label, curve, style in curves]
                _panel(next(panels), f"{run.name}: objective per frame", lines)
        if any(run.wer for run in runs):
            lines = [(run.name, run.wer, f"C{index % 10}-o") for index, run in enumerate(runs)]
            _panel(next(panels), "Held-out WER, %", lines)
        if title:
            figure.suptitle(_printable(title))
        picture = io.BytesIO()
        figure.savefig(picture, format=form, dpi=90)
    with open_output(path) as writer:
        writer.write(picture.getvalue())


def _panel(axes: Axes, title: str, lines: list[tuple[str, Curve, str]]) -> None:
    lines = [line for line in lines if line[1]]
    drawn = [axes.plot(list(curve), list(curve.values()), style)[0] for _, curve, style in lines]
    axes.legend(drawn, [_printable(label) for label, _, _ in lines], handlelength=3)
    axes.set_title(_printable(title), fontsize="medium")
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
