# shellcheck shell=bash
# How jobs are run. Kaldi's run.pl, or "slurm.pl --mem 2G", can stand here if it is on PATH.
export train_cmd=run_local.sh
