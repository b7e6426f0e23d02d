import click

from kaldi_py.asr.training_logs import read_runs
from kaldi_py.cli.command import kaldi_command


@kaldi_command("plot-training")
@click.option("--title", default="", help="A heading for the picture.")
@click.argument("log_in", nargs=-1, required=True)
@click.argument("picture_out")
def main(title: str, log_in: tuple[str, ...], picture_out: str) -> None:
    """Draw the training and held-out objective, and the WER, by epoch.

    Give logs, or experiment folders that have them in log/. Each folder is one run. A log's
    epoch is the first number in its name, and it is held-out if the name has 'heldout', 'valid'
    or 'cv'. The picture is PNG, SVG or PDF, by its name. Needs the extra 'plot'.

    e.g.: plot-training exp/smbr exp/bmmi training.png
    """
    from kaldi_py.asr.plot import draw

    draw(read_runs(log_in), title, picture_out)
