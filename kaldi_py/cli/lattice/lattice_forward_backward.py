from typing import Any

import click

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.criterion_options import cntk_options
from kaldi_py.cli.lattice._posteriors import PosteriorJob, common_options
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.transitions import read_transition_model
from kaldi_py.lattice.criteria import Criterion, Occupancy
from kaldi_py.lattice.options import CRITERIA, CriterionOptions

_NEEDS = {
    "criterion": ("model", "alignments"),
    "loglikes": ("model",),
    "realign": ("loglikes",),
    "silence_arcs": ("loglikes",),
    "realign_reference": ("loglikes", "criterion"),
    **dict.fromkeys(
        ("alignments", "boost", "drop_frames", "one_silence_class", "smoothing"), ("criterion",)
    ),
}


@kaldi_command("lattice-forward-backward")
@common_options
@click.option("--word-penalty", default=0.0, help="Cost added for each word; it is not scaled.")
@click.option("--model", default="", help="Any model file that begins with a transition model.")
@click.option("--alignments", default="", help="Rspecifier of the reference transition-ids.")
@click.option(
    "--loglikes",
    default="",
    help="Rspecifier of log-likelihoods, frames by pdfs, to replace the acoustic costs.",
)
@click.option(
    "--criterion",
    default=None,
    type=click.Choice(CRITERIA),
    help="Write this criterion's error signal by pdf instead of posteriors.",
)
@click.option("--boost", default=0.0, help="Boost for each frame of a wrong phone.")
@options.flag("--drop-frames", False, "MMI: ignore frames whose reference the lattice lacks.")
@options.one_silence_class
@options.silence_phones
@cntk_options
@click.argument("lattice_rspecifier")
@click.argument("posterior_wspecifier")
@click.argument("loglike_wspecifier", required=False)
def main(
    lattice_rspecifier: str,
    posterior_wspecifier: str,
    loglike_wspecifier: str | None,
    num_threads: int | None,
    use_gpu: str,
    **settings: Any,
) -> None:
    """Write transition-id posteriors of lattices, or the error signal of MMI, MPFE or sMBR.

    The last table gets each lattice's total log-likelihood.

    e.g.: lattice-forward-backward --acoustic-scale=0.1 ark:1.lats ark:1.post ark,t:1.like
     or:  lattice-forward-backward --acoustic-scale=0.1 --criterion=smbr --model=final.mdl \\
            --alignments=ark:1.ali --loglikes=ark:1.loglikes --realign ark:1.lats ark:1.post
    """
    for name, needs in _NEEDS.items():
        if settings[name] and (missing := [need for need in needs if not settings[need]]):
            raise KaldiError(f"--{name.replace('_', '-')} needs --{' and --'.join(missing)}.")
    if settings["drop_frames"] and settings["criterion"] != "mmi":
        raise KaldiError("--drop-frames needs --criterion=mmi.")
    model, alignments, loglikes, name = map(
        settings.pop, ("model", "alignments", "loglikes", "criterion")
    )
    chosen = CriterionOptions(
        name or "none",
        old_acoustic_scale=0.0 if loglikes else settings["acoustic_scale"],
        boost_any_criterion=True,
        **settings,
    )
    criterion = Occupancy(chosen)
    if model:
        criterion = Criterion(read_transition_model(model), chosen, by_tid=not name)
    tables = lattice_rspecifier, posterior_wspecifier, loglike_wspecifier
    PosteriorJob(criterion, alignments, loglikes).run(*tables, num_threads, use_gpu)
