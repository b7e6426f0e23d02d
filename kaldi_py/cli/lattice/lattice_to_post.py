import click

from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.lattice._posteriors import PosteriorJob, common_options
from kaldi_py.lattice.criteria import Occupancy
from kaldi_py.lattice.options import CriterionOptions


@kaldi_command("lattice-to-post")
@common_options
@click.argument("lattice_rspecifier")
@click.argument("posterior_wspecifier")
@click.argument("loglike_wspecifier", required=False)
def main(
    acoustic_scale: float,
    lm_scale: float,
    num_threads: int | None,
    use_gpu: str,
    lattice_rspecifier: str,
    posterior_wspecifier: str,
    loglike_wspecifier: str | None,
) -> None:
    """Write per-frame transition-id posteriors, and each lattice's total log-likelihood.

    e.g.: lattice-to-post --acoustic-scale=0.1 ark:1.lats ark:1.post
    """
    options = CriterionOptions("none", lm_scale=lm_scale, old_acoustic_scale=acoustic_scale)
    tables = lattice_rspecifier, posterior_wspecifier, loglike_wspecifier
    PosteriorJob(Occupancy(options)).run(*tables, num_threads, use_gpu)
