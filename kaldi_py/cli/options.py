"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

MAX_THREADS = 1024


class IntegerList(click.ParamType):
    name = "string"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        try:
            return tuple(int(word) for word in value.split(":")) if value else ()
        except ValueError:
            self.fail("expected integers separated by colons, such as 1:2:3.")


def flag(name: str, default: bool, help: str) -> Callable[[F], F]:
    return click.option(name, default=default, type=bool, help=help)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Make one decorator of several."""

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def use_gpu(default: str) -> Callable[[F], F]:
    return click.option(
        "--use-gpu",
        default=default,
        type=click.Choice(["yes", "no", "optional", "wait"]),
        help="Whether to use a GPU. Without one, the CPU is used.",
    )


def num_threads(default: int | None, help: str) -> Callable[[F], F]:
    kind = click.IntRange(1, MAX_THREADS)
    return click.option("--num-threads", default=default, type=kind, help=help)


binary = flag("--binary", True, "Write output in binary mode.")
silence_phones = click.option(
    "--silence-phones",
    default=(),
    type=IntegerList(),
    help="Colon-separated ids of the silence phones, such as 1:2:3.",
)
one_silence_class = flag(
    "--one-silence-class", False, "MPFE and sMBR: silence is correct where the reference is too."
)
