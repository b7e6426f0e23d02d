"""Which GPU a command takes, and what it says when it cannot have one."""

import subprocess

import pytest

pytestmark = pytest.mark.emulated

TRAIN = "nnet-train-discriminative-simple {} pnorm.mdl ark:few.degs"
WITHOUT_CUPY = (
    'python -c \'import sys; sys.modules["cupy"] = None; sys.path[0] = sys.argv.pop(1);'
    ' from kaldi_py.cli.launch import main; main()\' "$TESTS/.."'
)


@pytest.fixture
def shell(bench):
    return bench.shell


def test_without_cupy(shell):
    assert shell.run(f"{WITHOUT_CUPY} cuda-compiled").status == 1
    result = shell.run(f"{WITHOUT_CUPY} cuda-gpu-available")
    assert (result.status, "CuPy is not installed" in result.log) == (1, True)
    assert "Running on the CPU" in shell(f"{WITHOUT_CUPY} {TRAIN.format('--use-gpu=yes')}").log


def test_with_cupy_but_no_gpu(shell):
    shell("CUDA_VISIBLE_DEVICES= cuda-compiled")
    assert "none was found" in shell.error("CUDA_VISIBLE_DEVICES= cuda-gpu-available")
    log = shell(f"CUDA_VISIBLE_DEVICES= {TRAIN.format('--use-gpu=wait')}").log
    assert "Running on the CPU" in log


def test_a_gpu_that_works_is_available(shell):
    assert "passed the test" in shell("$EMULATE cuda-gpu-available").log


def test_a_taken_gpu_is_passed_over_and_worker_threads_follow(shell):
    log = shell(f"$EMULATE --gpus 3 --busy 0 {TRAIN.format('')}").log
    assert "Using GPU 1 of 3" in log


def test_when_all_gpus_are_taken(shell):
    assert "No GPU is free" in shell.error(f"$EMULATE --busy 0 {TRAIN.format('--use-gpu=yes')}")
    result = shell(f"$EMULATE --busy 0 {TRAIN.format('--use-gpu=optional')}")
    assert "Running on the CPU" in result.lines("WARNING")[0]


def _script(shell, name, body):
    imports = "import sys\nfrom kaldi_py.backend import device\n"
    (shell.folder / name).write_text(imports + body)
    return name


def test_wait_takes_the_gpu_once_it_is_free(shell):
    body = (
        "from gpu.emulation.arrays import Machine\n"
        "device.time.sleep = lambda seconds: Machine.busy.pop()\n"
        "print(device.select_device('wait').is_gpu, Machine.busy)"
    )
    script = _script(shell, "wait.py", body)
    assert shell(f"$EMULATE --busy 0 --busy 0 {script}").text == "True []\n"


_REPORT = (
    "from gpu.emulation.arrays import machine\n"
    "device.select_device('yes', {})\n"
    "print(machine.current, flush=True)\n"
    "sys.stdin.read()"
)


def test_an_mpi_rank_has_its_own_gpu(shell):
    assert shell(f"$EMULATE --gpus 4 {_script(shell, 'rank.py', _REPORT.format(6))}").text == "2\n"


def test_jobs_that_start_together_spread_over_the_gpus(shell):
    command = ["bash", "-c", f"$EMULATE --gpus 2 {_script(shell, 'job.py', _REPORT.format(None))}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    jobs = [subprocess.Popen(command, cwd=shell.folder, env=shell.env, **pipes) for _ in range(4)]
    chosen = sorted(int(job.stdout.readline()) for job in jobs)
    for job in jobs:
        job.communicate()
    assert chosen == [0, 0, 1, 1]


def test_out_of_memory_is_one_clear_error_and_writes_no_model(shell):
    line = shell.error(f"$EMULATE --memory 400000 {TRAIN.format('')} unwritten.mdl")
    assert "Out of memory. The GPU has no room" in line
    assert not list(shell.folder.glob("*unwritten*"))
