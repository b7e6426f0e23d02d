#!/usr/bin/env python3
"""Print commands.md, the command reference: python docs/make_commands.py > docs/commands.md"""

import inspect
import itertools

from kaldi_py.cli.command import describe_option
from kaldi_py.cli.launch import command_modules, load_command

FAMILIES = {
    "nnet2": "Sequence training and nnet2",
    "lattice": "Lattices",
    "nnet1": "nnet1",
    "nnet3": "nnet3",
    "asr": "Features, decoding and scoring",
    "export": "Export",
    "gpu": "GPU",
}
OPENING = """\
# Command reference

Generated from the commands by `docs/make_commands.py`. Each command prints the same with `--help`,
and takes the [standard options](moving-from-kaldi.md#command-lines) too.
"""


def cell(text: str) -> str:
    return text.replace("|", "\\|").replace("<", "&lt;")


def section(command) -> str:
    summary, _, examples = inspect.cleandoc(command.help).partition("e.g.:")
    lines = [f"### {command.name}", "", summary.strip().replace("<", "&lt;"), ""]
    lines += ["```", command.synopsis(), *[f"e.g.:{examples}"] * bool(examples), "```", ""]
    inert = [option for option in command.options if option.help == "No effect."]
    if active := [option for option in command.options if option not in inert]:
        lines += ["| Option | Value | Meaning |", "|---|---|---|"]
        lines += [
            f"| `{o.opts[0]}` | {cell(describe_option(o))} | {cell(o.help)} |" for o in active
        ]
        lines += [""]
    if inert:
        flags = dict.fromkeys(o.opts[0].split(".")[0] + ".*" * ("." in o.opts[0]) for o in inert)
        lines += [f"Accepted, and unable to change the result: `{'`, `'.join(flags)}`.", ""]
    return "\n".join(lines)


def main() -> None:
    families = {family: [] for family in FAMILIES}
    for module in command_modules().values():
        families[module.split(".")[-2]].append(load_command(module))
    print(OPENING, "| Family | Commands |", "|---|---|", sep="\n")
    for family, commands in families.items():
        print(f"| {FAMILIES[family]} | {', '.join(f'[{c.name}](#{c.name})' for c in commands)} |")
    parts = ([f"## {FAMILIES[f]}\n", *map(section, commands)] for f, commands in families.items())
    print("", *itertools.chain(*parts), sep="\n", end="")


if __name__ == "__main__":
    main()
