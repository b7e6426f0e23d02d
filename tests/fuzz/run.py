"""Runs our commands on damaged files, and reports each crash, hang and traceback.

    PYTHONPATH=.:tests python -m fuzz.run --seconds=600 WORK_DIR lattice nnet3-model

A case is fixed by its target and number, so `--first=N --cases=1` repeats one. The files that
failed stay in WORK_DIR/failed. Making the valid files needs Kaldi in $KALDI_BIN.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path
from string import Template

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from fuzz.mutations import mutate
from fuzz.targets import TARGETS, make_seeds
from support import DIGITS, Shell

from kaldi_py.cli import launch

CASE_CPU_SECONDS = 10
CASE_WALL_SECONDS = 300
MEMORY_BYTES = 6 << 30


def make_case(target, number):
    """Return the damaged bytes, and the command that reads them."""
    chance = random.Random(f"{target} {number}")
    seed = chance.choice(sorted(Path().glob(TARGETS[target].seeds)))
    return mutate(seed.read_bytes(), chance), chance.choice(TARGETS[target].commands)


def run_command(command, file):
    """Return what went wrong, or None. An ERROR line is the right answer to a damaged file."""
    output = f"out.{os.getpid()}"
    values = {"D": DIGITS, "F": file, "O": output}
    name, *args = (Template(word).substitute(values) for word in command.split())
    log = io.StringIO()
    try:
        with contextlib.redirect_stderr(log), contextlib.redirect_stdout(io.StringIO()):
            launch.run(name, args)
    except Exception as error:
        ours = [f for f in traceback.extract_tb(error.__traceback__) if "kaldi_py/" in f.filename]
        place = f"{Path(*Path(ours[-1].filename).parts[-2:])}:{ours[-1].lineno}"
        return f"{type(error).__name__} at {place}: {str(error)[:100]}"
    finally:
        Path(output).unlink(missing_ok=True)
    return None


def work(target, numbers, seconds, current, failures):
    """Run cases until the time is up. The kernel ends this process if one of them hangs."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("error", RuntimeWarning)
    file = f"case.{os.getpid()}"
    for command in TARGETS[target].commands:  # compiles the kernels, which is no hang
        run_command(command, str(min(Path().glob(TARGETS[target].seeds))))
    start = time.process_time()
    for current.value in numbers:
        data, command = make_case(target, current.value)
        Path(file).write_bytes(data)
        signal.setitimer(signal.ITIMER_PROF, CASE_CPU_SECONDS)
        signal.alarm(CASE_WALL_SECONDS)
        if failure := run_command(command, file):
            failures.send((current.value, failure))
        if time.process_time() - start > seconds:
            break
    os.unlink(file)


def fuzz(target, first, cases, seconds):
    """Yield the number and the symptom of each failed case."""
    current = multiprocessing.Value("q", first, lock=False)
    end, start = first + cases, sum(os.times()[2:4])
    while first < end and (left := seconds + start - sum(os.times()[2:4])) > 0:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        args = (target, range(first, end), left, current, sender)
        worker = multiprocessing.get_context("fork").Process(target=work, args=args)
        worker.start()
        sender.close()
        with contextlib.suppress(EOFError):
            while True:
                yield receiver.recv()
        worker.join()
        if worker.exitcode:
            hung = -worker.exitcode in (signal.SIGPROF, signal.SIGALRM)
            yield current.value, "hang" if hung else f"crash with status {worker.exitcode}"
        first = current.value + 1
    print(f"{target}: ran {first - end + cases} cases", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("targets", nargs="*", help=f"all by default: {' '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time for each target")
    parser.add_argument("--cases", type=int, default=10**9, help="at most, for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    args = parser.parse_args()

    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    if not Path("failed").exists():
        make_seeds(Shell(Path.cwd(), Path(os.environ["KALDI_BIN"])))
        Path("failed").mkdir()
    seen = set()
    for target in args.targets or TARGETS:
        for number, symptom in fuzz(target, args.first, args.cases, args.seconds):
            if (kind := symptom.partition(": ")[0]) not in seen or " at " not in kind:
                seen.add(kind)
                data, command = make_case(target, number)
                Path(kept := f"failed/{target}.{number}").write_bytes(data)
                print(f"FAILED {command.replace('$F', kept)}\n  {symptom}", flush=True)
    return bool(seen)


if __name__ == "__main__":
    sys.exit(main())
