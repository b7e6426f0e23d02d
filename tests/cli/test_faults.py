"""Full disks, broken pipes and signals leave no half-written file, hang or false success."""

import gzip
import signal
import subprocess

import pytest
from cli.every_command import JOBS, call, command_line, each_job, inputs, outputs
from support import ROOT

COPY = "nnet-am-copy --binary=false $D/final.mdl"
COMPUTE = "nnet-am-compute $D/final.mdl ark:$D/test/feats.ark"
POSTERIORS = "lattice-to-post 'ark:gunzip -c $D/test/lat.ark.gz |'"
EXAMPLES = "nnet-copy-egs-discriminative 'ark:gunzip -c $D/test/degs.ark.gz |'"
NNET1 = f"nnet-initialize --binary=false '{ROOT}/conf/nnet1/dnn.proto'"
WRITERS = [f"{COPY} ", f"{NNET1} ", f"{COMPUTE} ark:", f"{POSTERIORS} ark:", f"{EXAMPLES} ark:"]
each_writer = pytest.mark.parametrize("writer", WRITERS, ids=[w.split()[0] for w in WRITERS])

MAY_BE_EMPTY = {"conf", "edits", "output-config"}
ANY_WORDS_FIT = {"lexicon", "spk2utt", "utt2spk"}


def refusal(folder, job, **renamed):
    """Run a job that must give one error and change no file; return the error."""
    for name in outputs(job):
        (folder / name).write_text("earlier")
    before = set(folder.iterdir())
    result = call(command_line(job, **renamed))
    assert result.status in (1, 255) and len(result.lines("ERROR")) == 1, result.log
    assert {path for path in folder.iterdir() if path.is_file()} <= before, result.log
    assert all((folder / name).read_bytes() == b"earlier" for name in outputs(job)), result.log
    return result.lines("ERROR")[0]


@each_job
def test_a_missing_empty_or_wrong_kind_of_input_is_named(folder, job):
    for name in inputs(job):
        assert "lost.1" in refusal(folder, job, **{name: "lost.1"})
        holds_matrices = name in ("feats", "scores", "mono-scores", "speaker-stats")
        wrong = [
            (folder / ("binary-mdl" if holds_matrices else "my feats")).read_bytes(),
            gzip.compress((folder / name).read_bytes(), mtime=0),
            *[b""] * (name not in MAY_BE_EMPTY),
            *[b"Dear reader, this is a letter.\n"] * (name not in ANY_WORDS_FIT),
        ]
        for data in wrong:
            (folder / "wrong.1").write_bytes(data)
            error = refusal(folder, job, **{name: "wrong.1"})
            assert "wrong.1" in error or name.endswith(".log")


@each_job
def test_a_pipe_that_fails_after_the_last_byte_or_a_full_disk_changes_no_file(folder, job):
    if job.startswith("plot-training"):  # It goes by the names of its files.
        (folder / "full.png").symlink_to("/dev/full")
        assert "No space left" in refusal(folder, job, **{"a.png": "full.png"})
        return
    for name in inputs(job):
        assert "exit status 3" in refusal(folder, job, **{name: f"cat {name}; exit 3 |"})
    for name in outputs(job):
        assert "No space left" in refusal(folder, job, **{name: "/dev/full"})
        assert "no/such" in refusal(folder, job, **{name: "no/such"})
        if f",>{name}" not in job:  # The archive of a piped script is written in place.
            assert "exit status 7" in refusal(folder, job, **{name: "| cat >/dev/null; exit 7"})


@pytest.mark.parametrize("name", ["nnet-am-info", "nnet3-info", "lattice-to-wer"])
def test_printing_to_a_full_disk_or_a_closed_pipe(ours, folder, name):
    line = command_line(next(job for job in JOBS if job.startswith(name)))
    assert "standard output: No space left" in ours.error(f"{line} >/dev/full")
    result = ours.run(f"exec > >(true); wait $!; {line}")
    assert result.status == 141 and "Traceback" not in result.log
    assert not (folder / "a").exists()


@each_writer
def test_a_full_disk_is_an_error(ours, writer):
    assert "No space left" in ours.error(f"{writer}/dev/full")
    assert "No space left" in ours.error(f"{writer}- >/dev/full")


@each_writer
def test_a_write_that_fails_midway_leaves_the_earlier_file(ours, tmp_path, writer):
    ours(f"{writer}out")
    earlier = (tmp_path / "out").read_bytes()
    assert "Cannot write out" in ours.error(f"ulimit -f 20; {writer}out")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


@each_writer
def test_a_failed_output_command_is_an_error(ours, writer):
    assert "exit status 7" in ours.error(f"{writer}'| cat >/dev/null; exit 7'")
    assert "head -c 1" in ours.error(f"{writer}'| head -c 1'")


@each_writer
def test_a_reader_that_closes_early_causes_no_error_line(ours, writer):
    result = ours.run(f"{writer}- | head -c 10")
    assert (result.status, len(result.stdout)) == (141, 10)
    assert "Traceback" not in result.log and not result.lines("ERROR")


@pytest.mark.parametrize(
    ("name", "table", "how"),
    [
        ("apply-cmvn", "scp", signal.SIGKILL),
        ("latgen-simple-mapped", "scores", signal.SIGINT),
        ("lattice-forward-backward", "lat", signal.SIGINT),
        ("lattice-to-post", "lat", signal.SIGTERM),
        ("nnet-am-compute", "feats", signal.SIGKILL),
        ("nnet-forward", "feats", signal.SIGTERM),
        ("nnet-get-egs-discriminative", "feats", signal.SIGINT),
        ("nnet-train-discriminative-parallel", "degs", signal.SIGINT),
        ("nnet-train-frmshuff", "feats", signal.SIGINT),
        ("nnet-train-mpe-sequential", "feats", signal.SIGTERM),
        ("nnet3-compute", "feats", signal.SIGINT),
        ("nnet3-train", "egs", signal.SIGTERM),
    ],
)
def test_a_signal_while_the_input_stalls_leaves_the_earlier_file(ours, folder, name, table, how):
    job = next(job for job in JOBS if job.startswith(name))
    (folder / "a").write_text("earlier")
    before = set(folder.iterdir())
    with subprocess.Popen(
        ["bash", "-c", f"exec {command_line(job, **{table: '-'})}"],
        env=ours.env,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so the write returns only once the command is at work.
        process.stdin.write((folder / table).read_bytes() + b"\n" * 200_000)
        process.stdin.flush()
        process.send_signal(how)
        assert process.wait(timeout=60) in (128 + how, -how)
        assert b"Traceback" not in process.stderr.read()
    assert (folder / "a").read_text() == "earlier"
    assert how == signal.SIGKILL or set(folder.iterdir()) == before
