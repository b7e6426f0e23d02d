"""What a benchmark row declares, and how it is prepared and timed.

Every command is a bash script that runs in the work folder, with these variables:

    $BIN    the programs of the side being run: Kaldi's or ours
    $DATA   the data folder
    $OUT    the file to write its result to

Name each program as `$BIN/name`, so that one side can never fall back on the other's.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# Either side would be slowed by a forced BLAS kernel or an inherited thread count.
UNSET = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
CPUS = sorted(os.sched_getaffinity(0))


class BenchmarkError(Exception):
    """A failure that the user can act on; printed without a traceback."""


@dataclass(frozen=True)
class Input:
    """A file in the work folder, made once by Kaldi. Rows share inputs of the same name."""

    name: str
    script: str


@dataclass(frozen=True)
class Command:
    """A script to time. With `blas_threads` None, the program chooses for itself."""

    script: str
    blas_threads: int | None = None


@dataclass(frozen=True)
class Job:
    """One row of the table. A module in jobs/ lists its rows in `JOBS`."""

    name: str
    inputs: Sequence[Input]  # made in this order
    # By a description of the threading; the fastest is reported. Empty if Kaldi has no twin.
    kaldi: Mapping[str, Command]
    ours: Command
    cores: int  # both sides are confined to this many
    # From the data folder and Kaldi's log, the dense float32 operations nominally needed.
    operations: Callable[[Path, str], float] | None = None


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    log: str


@dataclass(frozen=True)
class Result:
    threading: str
    kaldi: Run | None
    ours: Run
    blas_share: float | None


@dataclass(frozen=True)
class Bench:
    """The absolute paths of the data, the work folder and each side's programs."""

    data: Path
    work: Path
    kaldi: Path
    ours: Path

    def measure(self, job: Job, repeats: int, warm_up: bool) -> Result:
        """Time the sides in turn, so that a busy spell on the machine falls on both."""
        if job.cores > len(CPUS):
            raise BenchmarkError(f"{job.name} needs {job.cores} cores, but there are {len(CPUS)}.")
        os.sched_setaffinity(0, CPUS[: job.cores])
        for item in job.inputs:
            self.prepare(item)

        if warm_up:
            progress(f"{job.name}: warming up")
            self.run(job.ours, self.ours, "ours.out")  # fills the kernel cache
        kaldi_runs: list[tuple[str, Run]] = []
        our_runs: list[Run] = []
        sgemm_rate = 0.0
        for repeat in range(repeats):
            progress(f"{job.name}: round {repeat + 1} of {repeats}")
            for threading, command in job.kaldi.items():
                kaldi_runs.append((threading, self.run(command, self.kaldi, "kaldi.out")))
            our_runs.append(self.run(job.ours, self.ours, "ours.out"))
            if job.operations:
                sgemm_rate = max(sgemm_rate, measure_sgemm(job.cores))

        threading, kaldi = min(kaldi_runs, key=lambda pair: pair[1].seconds, default=("", None))
        ours = min(our_runs, key=lambda run: run.seconds)
        share = None
        if job.operations and kaldi:
            progress(f"{job.name}: sgemm reaches {sgemm_rate / 1e9:.0f} GFLOP/s")
            share = job.operations(self.data, kaldi.log) / ours.seconds / sgemm_rate
        return Result(threading, kaldi, ours, share)

    def prepare(self, item: Input) -> None:
        if not (self.work / item.name).exists():
            progress(f"making {item.name}")
            partial = f"{item.name}.partial"
            self.run(Command(item.script), self.kaldi, partial)
            (self.work / partial).rename(self.work / item.name)

    def run(self, command: Command, programs: Path, out: str) -> Run:
        env = environment(command.blas_threads)
        env.update(BIN=str(programs), DATA=str(self.data), OUT=out)
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            start = time.perf_counter()
            process = subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", command.script],
                cwd=self.work,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            stderr.seek(0)
            log = stderr.read()
        if process.returncode:
            raise BenchmarkError(
                f"Exit status {process.returncode} in {self.work}, with BIN={programs}, from\n"
                f"{command.script}\n{log.rstrip()}"
            )
        return Run(seconds, usage.ru_maxrss * 1024, log)


def environment(blas_threads: int | None) -> dict[str, str]:
    env = {key: value for key, value in os.environ.items() if key not in UNSET + THREAD_VARIABLES}
    if blas_threads is not None:
        env.update(dict.fromkeys(THREAD_VARIABLES, str(blas_threads)))
    # Our commands run under the Python that runs the benchmark.
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env.get('PATH', os.defpath)}"
    return env


def measure_sgemm(threads: int) -> float:
    """Return the float32 operations per second of a large matrix product."""
    # In a process of its own: BLAS reads the environment on loading, and Linux would count this
    # process's memory in the peak of every later child.
    command = [sys.executable, str(Path(__file__).with_name("sgemm.py"))]
    env = environment(threads)
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchmarkError(f"Could not measure sgemm:\n{done.stderr.rstrip()}")
    return float(done.stdout)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
