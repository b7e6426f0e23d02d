"""The entry point of every command: it runs the one that the program's name asks for."""

import ctypes
import gc
import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kaldi_py import __version__

if TYPE_CHECKING:
    from kaldi_py.cli.command import KaldiCommand

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def command_modules() -> dict[str, str]:
    """Map each command's name to its module. `cli/<family>/a_b.py` holds the command `a-b`."""
    return {
        path.stem.replace("_", "-"): f"{__package__}.{path.parent.name}.{path.stem}"
        for path in sorted(Path(__file__).parent.glob("*/[a-z]*.py"))
    }


def load_command(module: str) -> "KaldiCommand":
    return importlib.import_module(module).main


def run(name: str, args: list[str]) -> int:
    modules = command_modules()
    if name not in modules and args and args[0] in modules:
        name, *args = args
    if name in modules:
        return load_command(modules[name]).run(args)
    if args == ["--version"]:
        print(f"kaldi_py {__version__}")
    elif args in ([], ["--help"]):
        print(f"kaldi_py {__version__}. Run a command by its name; --help gives its options.\n")
        width = max(map(len, modules))
        for name, module in modules.items():
            print(f"  {name:{width}}  {load_command(module).get_short_help_str(limit=120)}")
    else:
        print(f"There is no command '{args[0]}'. Run kaldi-py for the list.", file=sys.stderr)
        return 1
    return 0


def _keep_freed_memory() -> None:
    """Stop glibc from handing each freed matrix back to the system, only to fault it in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)  # A thread's own arena unmaps its heaps, whatever the thresholds.


def main() -> None:
    _keep_freed_memory()
    # Start-up allocates much and frees little, so collecting then only costs time.
    gc.set_threshold(100_000)
    try:
        # Python's own stream, under PYTHONUNBUFFERED, takes a short write for a whole one.
        sys.stdout = open(1, "w", 1 << 20, errors="surrogateescape", closefd=False)  # noqa: SIM115
        if not (status := run(Path(sys.argv[0]).name, sys.argv[1:])):
            sys.stdout.flush()
    except BrokenPipeError:
        status = 141
    except OSError as error:
        print(f"Cannot write standard output: {error.strerror}.", file=sys.stderr)
        status = 255
    except KeyboardInterrupt:
        status = 130
    sys.stderr.flush()
    # Outputs are closed by now. A normal exit would wait on a thread stuck in a stalled pipe.
    os._exit(status)
