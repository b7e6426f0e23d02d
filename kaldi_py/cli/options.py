"""Options that several commands share."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

MAX_THREADS = 1024
LARGEST = 1e30
NOT_NEGATIVE = click.FloatRange(0, LARGEST)
POSITIVE = click.FloatRange(1 / LARGEST, LARGEST)


class _NumberList(click.ParamType):
    name = "string"

    def __init__(self, kind: type, gaps: bool) -> None:
        self._kind, self._gaps = kind, gaps

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[float, ...]:
        words = value.split(":") if value else ()
        with contextlib.suppress(ValueError):
            numbers = tuple(self._kind(word) for word in words if word or not self._gaps)
            if all(abs(number) <= LARGEST for number in numbers):
                return numbers
        noun = "integers" if self._kind is int else "numbers"
        self.fail(f"expected {noun} separated by colons, such as 1:2:3.")


def number_list(
    name: str, help: str, kind: type = float, default: tuple[float, ...] = (), gaps: bool = False
) -> Callable[[F], F]:
    """Declare an option of numbers separated by colons. `gaps` allows spare colons, as in 1:2:."""
    return click.option(name, default=default, type=_NumberList(kind, gaps), help=help)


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
silence_phones = number_list(
    "--silence-phones", "Colon-separated ids of the silence phones, such as 1:2:3.", int
)
one_silence_class = flag(
    "--one-silence-class", False, "MPFE and sMBR: silence is correct where the reference is too."
)
