#!/usr/bin/env python3
"""Time our commands beside Kaldi's, and print a Markdown table."""

import argparse
import hashlib
import importlib
import os
import pkgutil
import re
import sys
from dataclasses import replace
from pathlib import Path

from harness import Bench, BenchmarkError, Job, Result, progress
from sizes import SIZES, resized

HERE = Path(__file__).resolve().parent
HEADER = """\
| Job | Kaldi s | Kaldi's best threading | Our s | Ratio | Kaldi MB | Our MB | BLAS limit |
|---|--:|---|--:|--:|--:|--:|--:|"""
LEGEND = """
Seconds are whole-process wall time, best of {repeats}, with both sides confined to the same cores.
Ratio is Kaldi's time over ours. MB is the peak resident memory of that run's largest process.
BLAS limit is the dense float32 operations that the job nominally needs, per second of our time,
over the sgemm rate measured in this run on as many cores. Skipping work can take it past 100%."""


def find_jobs() -> list[Job]:
    return [
        job
        for module in pkgutil.iter_modules([str(HERE / "jobs")])
        for job in importlib.import_module(f"jobs.{module.name}").JOBS
    ]


def format_row(job: Job, result: Result) -> str:
    kaldi, ours = result.kaldi, result.ours
    cells = [
        job.name,
        f"{kaldi.seconds:.2f}" if kaldi else "",
        result.threading,
        f"{ours.seconds:.2f}",
        f"{kaldi.seconds / ours.seconds:.2f}x" if kaldi else "",
        f"{kaldi.peak_bytes / 1e6:.0f}" if kaldi else "",
        f"{ours.peak_bytes / 1e6:.0f}",
        "" if result.blas_share is None else f"{result.blas_share:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "data",
        metavar="DATA_DIR",
        type=Path,
        help="holds feats.ark, ali.ark.gz, lat.ark.gz, trans.mdl, pdf.counts, silence.csl "
        "and the network configs",
    )
    add("--only", metavar="PATTERN", default="", help="a regular expression to find in job names")
    add("--repeats", metavar="N", type=int, default=3, help="timed runs of each command (3)")
    add(
        "--size",
        choices=SIZES,
        default="usual",
        help="the data's first two utterances, all of them (usual), or ten copies",
    )
    add("--ours-only", action="store_true", help="do not time Kaldi")
    add("--no-warm-up", action="store_true", help="the kernels are cached: skip our untimed run")
    for option, default, text in [
        ("--kaldi", os.environ.get("KALDI_BIN") or None, "Kaldi's programs ($KALDI_BIN)"),
        ("--ours", HERE.parents[1] / "bin", "our programs (this checkout's bin/)"),
        ("--work", HERE / "exp", "keeps the inputs that Kaldi makes (exp/, beside this script)"),
    ]:
        add(option, metavar="DIR", type=Path, default=default, help=text)
    args = parser.parse_args()

    if args.kaldi is None:
        parser.error("give the folder of Kaldi's programs in --kaldi or $KALDI_BIN")
    for folder in (args.data, args.kaldi, args.ours):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        args.only = re.compile(args.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    return args


def main() -> None:
    args = parse_args()
    jobs = [job for job in find_jobs() if args.only.search(job.name)]
    if not jobs:
        names = "\n".join(job.name for job in find_jobs())
        raise BenchmarkError(f"No job matches '{args.only.pattern}'. The jobs are:\n{names}")

    # Each data folder gets its own cache, so that one's inputs never stand in for another's.
    data = args.data.resolve()
    digest = hashlib.sha256(bytes(data)).hexdigest()[:8]
    work = args.work.resolve() / f"{data.name}-{digest}-{args.size}"
    work.mkdir(parents=True, exist_ok=True)
    bench = resized(Bench(data, work, args.kaldi.resolve(), args.ours.resolve()), args.size)

    rows = []
    for job in jobs:
        timed = replace(job, kaldi={}) if args.ours_only else job
        rows.append(format_row(job, bench.measure(timed, args.repeats, not args.no_warm_up)))
        progress(rows[-1])
    print(HEADER, *rows, LEGEND.format(repeats=args.repeats), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"ERROR (benchmark) {error}")
