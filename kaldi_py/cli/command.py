"""Kaldi's command-line conventions, in one click command class."""

import inspect
import math
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import click

from kaldi_py.cli import logs
from kaldi_py.errors import KaldiError, NothingDone
from kaldi_py.io.streams import all_or_nothing, read_lines

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_EXTRAS = {
    **dict.fromkeys(["kaldifst", "kaldi_decoder", "kaldi_native_fbank", "kaldilm"], "asr"),
    **{"matplotlib": "plot", "mpi4py": "mpi", "onnx": "onnx"},
}
_STANDARD_OPTIONS = (
    click.Option(["--config"], default="", help="File of --name=value lines; may be repeated."),
    click.Option(["--help"], default=False, type=bool, help="Print this message."),
    click.Option(["--print-args"], default=True, type=bool, help="Echo the command to stderr."),
    click.Option(["--verbose"], default=0, help="Level of logging; higher logs more."),
)


class UsageError(KaldiError):
    """The arguments do not fit the command; it prints its usage and exits with 1."""


class KaldiCommand(click.Command):
    """A click command with Kaldi's option syntax, log lines and exit codes.

    Declare options with `click.option` as usual, booleans as `default=False, type=bool`. The
    callback returns the exit status, or None for success.
    """

    def run(self, args: Sequence[str]) -> int:
        """Parse, call and report; return the exit status."""
        logs.configure(str(self.name), verbosity=0)
        if threading.current_thread() is threading.main_thread():
            # Unwinding on a scheduler's kill removes the drafts of output files.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        try:
            values, positionals = self._parse(args)
            standard = {o.name: values.pop(str(o.name)) for o in _STANDARD_OPTIONS}
            if standard["help"]:
                print(self.usage(), file=sys.stderr)
                return 0
            logs.configure(str(self.name), standard["verbose"])
            if standard["print_args"]:
                print(shlex.join([str(self.name), *args]), file=sys.stderr, flush=True)
            assert self.callback
            with all_or_nothing():
                if status := self.callback(**values, **self._bind(positionals)):
                    raise SystemExit(status)
            return 0
        except UsageError as error:
            print(self.usage(), file=sys.stderr)
            if args:
                logs.report(error)
            return 1
        except SystemExit as exit:
            return int(exit.code or 0)
        except BrokenPipeError:
            raise
        except logs.REPORTABLE as error:
            logs.report(error)
            return 1 if isinstance(error, NothingDone) else 255
        except ModuleNotFoundError as error:
            if not (extra := _EXTRAS.get(str(error.name))):
                raise
            cause = f"This needs {error.name}. Install kaldi_py with its extra [{extra}]."
            logs.report(KaldiError(cause).with_traceback(error.__traceback__))
            return 255

    @property
    def options(self) -> list[click.Option]:
        return [p for p in self.params if isinstance(p, click.Option)]

    @property
    def arguments(self) -> list[click.Argument]:
        return [p for p in self.params if isinstance(p, click.Argument)]

    def synopsis(self) -> str:
        words = [str(self.name), "[options]"]
        for argument in self.arguments:
            word = f"<{argument.name}>".replace("_", "-") + " ..." * (argument.nargs == -1)
            words.append(word if argument.required else f"[{word}]")
        return " ".join(words)

    def usage(self) -> str:
        lines = ["", inspect.cleandoc(self.help or ""), "", f"Usage: {self.synopsis()}"]
        for title, options in (("Options", self.options), ("Standard options", _STANDARD_OPTIONS)):
            lines += ["", f"{title}:"] * bool(options)
            lines += [
                f"  {flag:27} : {o.help} ({describe_option(o)})" for o in options for flag in o.opts
            ]
        return "\n".join(lines) + "\n"

    def _parse(self, args: Sequence[str]) -> tuple[dict[str, Any], Sequence[str]]:
        count = next((i for i, a in enumerate(args) if a == "--" or a[:2] != "--"), len(args))
        words, positionals = args[:count], args[count:]
        if positionals[:1] == ["--"]:
            positionals = positionals[1:]
        elif late := [word for word in positionals if word.startswith("--")]:
            # Taken as a file name, it would silently have no effect.
            raise UsageError(f"Options go before the other arguments, but {late[0]} follows them.")

        settings = []
        for word in words:
            name, _, value = word.partition("=")
            if _normalised(name) == "--config" and value:
                settings += _read_config(value)
        settings += [(word, "") for word in words]

        options = [*self.options, *_STANDARD_OPTIONS]
        by_flag = {flag: option for option in options for flag in option.opts}
        values = {str(option.name): _default(option) for option in options}
        for word, origin in settings:
            name, equals, value = word.partition("=")
            if not (option := by_flag.get(_normalised(name))):
                raise KaldiError(f"Invalid option {word}{origin}; --help lists the options.")
            try:
                values[str(option.name)] = _convert(option, value.strip() if equals else None)
            except click.BadParameter as error:
                raise KaldiError(f"Invalid option {word}{origin}: {error.message}") from None
        return values, positionals

    def _bind(self, words: Sequence[str]) -> dict[str, Any]:
        """Share the positional words among the arguments, earlier optional ones first."""
        spare = len(words) - sum(argument.required for argument in self.arguments)
        values: dict[str, Any] = {}
        taken = 0
        for argument in self.arguments if spare >= 0 else ():
            extra = spare if argument.nargs == -1 else min(spare, not argument.required)
            mine = tuple(words[taken : taken + argument.required + extra])
            values[str(argument.name)] = mine if argument.nargs == -1 else next(iter(mine), None)
            taken, spare = taken + len(mine), spare - extra
        if spare:
            raise UsageError(f"Wrong number of arguments ({len(words)}): {self.synopsis()}")
        return values


def kaldi_command(name: str) -> Callable[[Callable[..., int | None]], KaldiCommand]:
    return click.command(name, cls=KaldiCommand)


def describe_option(option: click.Option) -> str:
    """Return the type and the default of an option, in Kaldi's words."""
    kind = option.type.name.split()[0]
    kind = {"boolean": "bool", "integer": "int", "text": "string"}.get(kind, kind)
    if isinstance(option.type, click.Choice):
        kind = "|".join(option.type.choices)
    default = _default(option)
    if default in (None, ()):
        return kind
    shown = f'"{default}"' if isinstance(default, str) else str(default).lower()
    return f"{kind}, default = {shown}"


def _default(option: click.Option) -> Any:
    return option.to_info_dict()["default"]


def _normalised(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _convert(option: click.Option, text: str | None) -> Any:
    if option.type is click.BOOL:
        if text is not None and text.lower() not in _BOOLEANS:
            raise click.BadParameter("expected true or false.")
        return text is None or _BOOLEANS[text.lower()]
    if text is None:
        raise click.BadParameter(f"write it as {option.opts[0]}=value.")
    value = option.type.convert(text, option, None)
    if isinstance(value, float) and math.isnan(value):
        raise click.BadParameter("expected a number.")
    return value


def _read_config(rxfilename: str) -> list[tuple[str, str]]:
    """Return each option in a config file, with its place for messages."""
    settings = []
    for number, line in read_lines(rxfilename):
        if word := line.partition("#")[0].strip():
            origin = f" in {rxfilename}, line {number}"
            if not word.startswith("--") or _normalised(word.partition("=")[0]) == "--config":
                raise KaldiError(f"Expected --name=value (not --config){origin}: {word}")
            settings.append((word, origin))
    return settings
