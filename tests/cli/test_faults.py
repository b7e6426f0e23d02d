"""Full disks, broken pipes and signals leave no half-written file, hang or false success."""

import signal
import subprocess
import time

import pytest

COPY = "nnet-am-copy --binary=false $D/final.mdl"
COMPUTE = "nnet-am-compute $D/final.mdl ark:$D/test/feats.ark"
POSTERIORS = "lattice-to-post 'ark:gunzip -c $D/test/lat.ark.gz |'"
EXAMPLES = "nnet-copy-egs-discriminative 'ark:gunzip -c $D/test/degs.ark.gz |'"
WRITERS = [f"{COPY} ", f"{COMPUTE} ark:", f"{POSTERIORS} ark:", f"{EXAMPLES} ark:"]
each_writer = pytest.mark.parametrize("writer", WRITERS, ids=[w.split()[0] for w in WRITERS])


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


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    "command", ["nnet-am-compute $D/final.mdl", "lattice-to-post --num-threads=2"]
)
def test_a_signal_in_mid_write_leaves_the_earlier_file(ours, tmp_path, digits, command, how):
    (tmp_path / "out").write_text("earlier")
    source = "cat $D/test/feats.ark" if "nnet" in command else "gunzip -c $D/test/lat.ark.gz"
    data = ours(source).stdout
    with subprocess.Popen(
        ["bash", "-c", f"exec {command} ark:- ark:out"],
        cwd=tmp_path,
        env=ours.env,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(data)
        process.stdin.flush()
        while process.poll() is None and len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.01)
        process.send_signal(how)
        assert process.wait(timeout=60) in (128 + how, -how)
        assert b"Traceback" not in process.stderr.read()
    assert (tmp_path / "out").read_text() == "earlier"
    assert how == signal.SIGKILL or [path.name for path in tmp_path.iterdir()] == ["out"]
