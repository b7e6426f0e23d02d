"""However an editor saved a text file, every command gives the clean file's result."""

import codecs
import re

import pytest
from cli.every_command import (
    JOBS,
    command_line,
    each_job,
    inputs,
    make_inputs,
    outputs,
    products,
)

from kaldi_py.cli.launch import command_modules


def from_windows(text, ends_at_blank_line):
    return codecs.BOM_UTF8 + text.rstrip().replace(b"\n", b"\r\n")


def loosely_typed(text, ends_at_blank_line):
    text = re.sub(rb"(?<!my) ", b"\t", text)  # "my " opens the file names that have a space.
    gap = b"\n\n" if ends_at_blank_line else b"\n"
    return b"\n" + text.replace(gap, gap + b"\n").replace(b"\n", b" \n ")


def test_every_command_that_reads_a_file_has_a_job():
    assert set(command_modules()) - {job.split()[0] for job in JOBS} == {
        "cuda-compiled",
        "cuda-gpu-available",
    }


@each_job
def test_untidy_files_with_spaces_in_their_names(folder, job):
    expected = products(job)
    names = [*inputs(job), "proto", "lang/words.txt", "lang/phones.txt", "lang/phones/disambig.int"]
    files = {name: (folder / name).read_bytes() for name in names}
    texts = {n: data for n, data in files.items() if b"\0" not in data and not n.endswith(".log")}
    renamed = {name: f"my {name} (é)" for name in inputs(job) if name in texts}
    for retype in from_windows, loosely_typed:
        for name, text in texts.items():
            untidy = retype(text, ends_at_blank_line=name in ("lat", "degs"))
            (folder / renamed.get(name, name)).write_bytes(untidy)
        for name in outputs(job):
            (folder / name).unlink()
        assert products(job, **renamed) == expected, retype.__name__


@pytest.mark.parametrize("name", ["apply-cmvn", "lattice-to-wer", "nnet-train-mmi-sequential"])
def test_keys_outside_ascii_in_the_c_locale(ours, folder, monkeypatch, name):
    job = next(job for job in JOBS if job.startswith(name))
    printed = ours(f"LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0 {command_line(job)}").stdout
    written = (folder / "a").read_bytes()

    (folder / "ascii").mkdir()
    monkeypatch.chdir(folder / "ascii")
    make_inputs(folder / "ascii", keys=("first-key", "second-key"))
    written = written.replace("müller-1".encode(), b"first-key")
    assert [printed, written.replace("話者-2".encode(), b"second-key")] == products(job)


@pytest.mark.parametrize(
    ("command", "config"),
    [
        ("nnet-init", "FixedAffineComponent matrix={}"),
        ("nnet-init", "<LinearTransform> <InputDim> 3 <OutputDim> 2 <ReadMatrix> {}"),
        (
            "nnet3-init",
            "input-node name=input dim=2\ncomponent name=a matrix={} type=FixedAffineComponent\n"
            "component-node name=a component=a input=input\noutput-node name=output input=a",
        ),
    ],
    ids=["nnet2", "nnet1", "nnet3"],
)
def test_a_config_may_quote_a_path_with_spaces(folder, command, config):
    for name in "matrix", "my matrix":
        (folder / name).write_text("[ 1 2 3\n 4 5 6 ]")
    (folder / "plain").write_text(config.format("matrix"))
    (folder / "quoted").write_text(config.format('"my matrix"'))
    assert products(f"{command} <quoted >a") == products(f"{command} <plain >a")
