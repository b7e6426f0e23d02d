"""Kaldi's options for its compiler and allocator. Recipes pass them; none changes a result."""

import functools
from collections.abc import Callable
from typing import Any

import click

from kaldi_py.cli import options

_PASSES = (
    "allocate-from-other allow-left-merge allow-right-merge backprop-in-place convert-addition "
    "extend-matrices initialize-undefined move-sizing-commands optimize optimize-row-ops "
    "propagate-in-place remove-assignments snip-row-ops split-row-ops"
)


def without_effect(defaults: dict[str, Any]) -> Callable[[Any], Any]:
    """Accept options of these names and defaults, and keep them from the callback."""
    flags = {flag.strip("-").replace(".", "_").replace("-", "_"): flag for flag in defaults}
    declare = options.together(
        *(
            click.option(
                flag, name, default=defaults[flag], type=type(defaults[flag]), help="No effect."
            )
            for name, flag in flags.items()
        )
    )

    def decorate(callback: Callable[..., Any]) -> Any:
        @functools.wraps(callback)
        def call(**settings: Any) -> Any:
            return callback(**{name: v for name, v in settings.items() if name not in flags})

        return declare(call)

    return decorate


engine_options = without_effect(
    {
        "--compiler.cache-capacity": 64,
        "--compiler.use-shortcut": True,
        "--computation.debug": False,
        "--debug-computation": False,
        "--optimization.consolidate-model-update": True,
        "--optimization.memory-compression-level": 1,
        **{f"--optimization.{name}": True for name in _PASSES.split()},
    }
)
inference_options = without_effect(
    {
        "--optimization.min-deriv-time": -(2**31),
        "--optimization.max-deriv-time": 2**31 - 1,
        "--optimization.max-deriv-time-relative": 2**31 - 1,
    }
)
"""For commands that find no derivatives."""
cuda_options = without_effect({"--cuda-cache-memory": True, "--cuda-memory-proportion": 0.5})
