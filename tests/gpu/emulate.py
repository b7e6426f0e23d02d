#!/usr/bin/env python3
"""Runs one of our commands, or a Python script, with a stand-in for a GPU.

e.g.: tests/gpu/emulate.py --counts nnet-forward --use-gpu=yes final.nnet ark:in.ark ark:out.ark
"""

# ruff: noqa: E402
import argparse
import os
import pickle
import runpy
import sys
from pathlib import Path

sys.path[:1] = map(str, Path(__file__).resolve().parents[1:3])

from gpu.emulation import stand_in
from gpu.emulation.arrays import Machine

from kaldi_py.cli import launch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", action="store_true", help="list transfers and waits by place")
    parser.add_argument("--record", type=Path, help="save the counts and some launches here")
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--busy", type=int, action="append", default=[], help="a GPU that is taken")
    parser.add_argument("--memory", type=int, default=Machine.memory, help="bytes of each GPU")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    Machine.gpus, Machine.busy, Machine.memory = options.gpus, options.busy, options.memory
    stand_in.install()
    sys.argv = options.command
    if sys.argv[0].endswith(".py"):
        runpy.run_path(sys.argv[0], run_name="__main__")
        status = 0
    else:
        status = launch.run(sys.argv[0], sys.argv[1:])
    if options.record:
        options.record.write_bytes(pickle.dumps((Machine.counts, stand_in.recorded, Machine.peak)))
    if options.counts:
        for kind in "uploads", "downloads", "waits", "launches", "operations":
            places = [(n, at) for (event, at), n in Machine.counts.most_common() if event == kind]
            most = ", ".join(f"{at} x{n}" for n, at in places[:12])
            print(f"{sum(n for n, _ in places)} {kind}: {most}", file=sys.stderr)
    sys.stdout.flush()
    os._exit(status)


main()
