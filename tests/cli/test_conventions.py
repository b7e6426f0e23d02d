"""Kaldi's command-line conventions, and the list of commands."""

import re
import tomllib

import click
import pytest
from support import ROOT

from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.launch import command_modules, load_command


@kaldi_command("show")
@click.option("--beam-width", default=1.5, help="A number.")
@options.flag("--prune", False, "A switch.")
@options.silence_phones
@click.argument("source")
@click.argument("target", required=False)
def show(beam_width, prune, silence_phones, source, target):
    """Print the settings."""
    print(beam_width, prune, silence_phones, source, target)


@pytest.mark.parametrize(
    ("args", "shown"),
    [
        ("-", "1.5 False () - None"),
        ("--prune --beam_width=2 --silence-phones=3:1 a b", "2.0 True (3, 1) a b"),
        ("--prune=T --prune=false -- --a", "1.5 False () --a None"),
        ("--beam-width=9 --config=my.conf a", "9.0 True () a None"),
    ],
)
def test_option_syntax(args, shown, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.conf").write_bytes(b"\xef\xbb\xbf--beam-width=4 # wide\r\n\r\n\t--prune=true")
    assert show.run(args.split()) == 0
    assert capsys.readouterr() == (f"{shown}\n", f"show {args}\n")


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        ("--beem=1 a", 255, "Invalid option --beem=1"),
        ("--beam-width=wide a", 255, "not a valid float"),
        ("--beam-width 2 a", 255, "write it as --beam-width=value"),
        ("--prune=yes a", 255, "true or false"),
        ("a --prune", 1, "Options go before"),
        ("a b c", 1, "Wrong number of arguments"),
    ],
)
def test_mistakes_give_one_error(args, status, cause, capsys):
    assert show.run(args.split()) == status
    errors = re.findall(
        r"^ERROR \(show\[[\d.]+\]:\S+\(\):\S+:\d+\) .*", capsys.readouterr().err, re.M
    )
    assert [cause in line for line in errors] == [True]


def test_help_and_quiet(capsys):
    assert show.run(["--help"]) == 0
    assert "Usage: show [options] <source> [<target>]" in capsys.readouterr().err
    assert show.run(["--print-args=false", "a"]) == 0
    assert not capsys.readouterr().err


def test_every_command_is_installed_linked_and_listed(ours):
    names = {*command_modules(), "kaldi-py"}
    assert set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]) == names
    assert {path.name for path in (ROOT / "bin").iterdir()} == names
    assert set(re.findall(r"^  (\S+)", ours("kaldi-py").text, re.M)) == names - {"kaldi-py"}
    for name, module in command_modules().items():
        assert load_command(module).name == name


def test_a_command_with_a_kaldi_name_takes_kaldis_options(kaldi, kaldi_bin):
    def flags(usage):
        return {flag.replace("_", "-") for flag in re.findall(r"^  (--\S+) +:", usage, re.M)}

    missing = {
        name: flags(kaldi.run(f"{name} --help").log) - flags(load_command(module).usage())
        for name, module in command_modules().items()
        if (kaldi_bin / name).exists()
    }
    assert len(missing) > 20
    assert not {name: flags for name, flags in missing.items() if flags}


def test_the_command_reference_is_up_to_date(ours):
    made = ours(f"PYTHONPATH='{ROOT}' python '{ROOT}/docs/make_commands.py'").text
    assert made == (ROOT / "docs/commands.md").read_text()


def test_links_between_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in slugs, f"{page.name} links to {name}#{anchor}"
