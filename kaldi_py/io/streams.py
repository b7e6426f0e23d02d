"""Kaldi's extended file names: files, `-`, pipes and offsets."""

import contextlib
import os
import re
import signal
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from kaldi_py.errors import KaldiError
from kaldi_py.io.tokens import Reader, Writer

_OFFSET = re.compile(r"(.+):(\d{1,18})", re.ASCII | re.DOTALL)
_SPECIFIER = re.compile(r"([a-z]{1,3},)*(ark|scp)(,[a-z]{1,3})*:")
_drafts: ContextVar[list[tuple[str, str]] | None] = ContextVar("drafts", default=None)
"""Inside `all_or_nothing`: each finished draft, with the path that it will replace."""


def is_plain_file(rxfilename: str) -> bool:
    return rxfilename != "-" and os.path.isfile(rxfilename)


def is_stream(filename: str) -> bool:
    """Whether another process is at the other end."""
    name = _checked(filename)
    return name == "-" or "|" in (name[0], name[-1])


@contextlib.contextmanager
def open_input(rxfilename: str) -> Iterator[Reader]:
    """Open an rxfilename. A command's failure is raised by the read that meets its end."""
    name = _checked(rxfilename)
    if name == "-":
        yield Reader(lambda size: os.read(0, size), "standard input")
    elif name.endswith("|"):
        process = subprocess.Popen(name[:-1], shell=True, stdout=subprocess.PIPE, bufsize=0)
        assert process.stdout
        pipe = process.stdout

        def read(size: int) -> bytes:
            if not (data := pipe.read(size)):
                _check_status(process, "Input", name)
            return data

        with pipe:
            yield Reader(read, f"'{name}'")
    else:
        match = None if os.path.exists(name) else _OFFSET.fullmatch(name)
        path, offset = (match[1], int(match[2])) if match else (name, 0)
        with _naming("read", path):
            file = open(path, "rb", buffering=0)  # noqa: SIM115
        with file:
            status = os.fstat(file.fileno())
            if offset:
                with _naming("read", name):
                    file.seek(offset)
            size = status.st_size - offset if stat.S_ISREG(status.st_mode) else None
            yield Reader(file.read, name, size)


@contextlib.contextmanager
def open_object(rxfilename: str) -> Iterator[Reader]:
    """Open an rxfilename that holds one binary or text object."""
    with open_input(rxfilename) as reader:
        reader.detect_binary()
        yield reader
        if rxfilename.rstrip().endswith("|"):
            reader.drain()  # Only the end of its output tells whether the command succeeded.


def read_lines(rxfilename: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered, stripped, non-blank lines of a text file."""
    with open_input(rxfilename) as reader:
        reader.skip_byte_order_mark()
        number = 0
        while reader.peek():
            for line in reader.until(b"\n")[0].splitlines() or [b""]:
                number += 1
                if b"\0" in line:
                    raise reader.error(f"line {number} is binary data or UTF-16, not UTF-8 text")
                # A line of no-break spaces is blank too, but a name may end in one.
                if (text := os.fsdecode(line.strip())).strip():
                    yield number, text


@contextlib.contextmanager
def open_output(wxfilename: str, binary: bool = True, *, atomic: bool = True) -> Iterator[Writer]:
    """Open a wxfilename. A file is replaced only when the block ends without an error."""
    name = _checked_output(wxfilename)
    if name == "-":
        name, target = "standard output", _standard_output()
    elif name.startswith("|"):
        target = _output_pipe(name)
    elif atomic and _is_replaceable(name):
        target = _replacing(os.path.realpath(name))
    else:
        target = _in_place(name)
    with contextlib.ExitStack() as stack:
        with _naming("write", name):
            file = stack.enter_context(target)

        def write(data: bytes) -> None:
            try:
                file.write(data)
            except OSError as error:
                raise _failure("write", name, error) from None

        def flush() -> None:
            with _naming("write", name):
                file.flush()

        yield Writer(write, binary, flush)
        with _naming("write", name):
            stack.close()


@contextlib.contextmanager
def create_object(wxfilename: str, binary: bool) -> Iterator[Writer]:
    """Open a wxfilename for one binary or text object."""
    with open_output(wxfilename, binary) as writer:
        writer.mark_binary()
        yield writer


@contextlib.contextmanager
def all_or_nothing() -> Iterator[None]:
    """Let the files written in the block appear only if it succeeds, its printing included."""
    drafts: list[tuple[str, str]] = []
    outer = _drafts.set(drafts)
    try:
        yield
        with _naming("write", "standard output"):
            sys.stdout.flush()
        for draft, path in drafts:
            with _naming("write", path):
                os.replace(draft, path)
    finally:
        _drafts.reset(outer)
        for draft, _ in drafts:
            Path(draft).unlink(missing_ok=True)


def check_writable(wxfilename: str) -> None:
    """Fail now, before a long job, if its output file cannot be made."""
    name = _checked_output(wxfilename)
    if not is_stream(name) and _is_replaceable(name):
        folder = os.path.dirname(os.path.realpath(name))
        if not os.access(folder, os.W_OK | os.X_OK):
            raise KaldiError(f"Cannot write {name}: {folder} is missing or read-only.")


def _checked(filename: str) -> str:
    if _SPECIFIER.match(filename):
        raise KaldiError(f"Expected a file name, but '{filename}' specifies a table.")
    return filename.strip() or "-"


def _checked_output(wxfilename: str) -> str:
    name = _checked(wxfilename)
    if not name.startswith("|"):
        if name.endswith("|"):
            raise KaldiError(f"Cannot write '{name}': an output command starts with the |.")
        if name.endswith("/") or os.path.isdir(name):
            raise KaldiError(f"Cannot write {name}: it is a folder.")
    return name


def _failure(verb: str, name: str, error: OSError) -> Exception:
    if isinstance(error, BrokenPipeError) and name == "standard output":
        return error  # The reader has all it wants, as `head` does; the command ends quietly.
    return KaldiError(f"Cannot {verb} {name}: {error.strerror}.")


@contextlib.contextmanager
def _naming(verb: str, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _failure(verb, name, error) from None


def _check_status(process: subprocess.Popen[bytes], role: str, name: str) -> None:
    if status := process.wait():
        how = f"exit status {status}" if status > 0 else str(signal.strsignal(-status))
        raise KaldiError(f"{role} command '{name}' failed ({how}).")


def _is_replaceable(name: str) -> bool:
    if name.startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return False
    return os.path.isfile(name) or not os.path.exists(name)


@contextlib.contextmanager
def _closing(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Close the file, without letting a second failure hide the first."""
    try:
        yield file
    except BaseException:
        with contextlib.suppress(OSError):
            file.close()
        raise
    file.close()


def _standard_output() -> contextlib.AbstractContextManager[IO[bytes]]:
    sys.stdout.flush()
    return _closing(open(1, "wb", closefd=False))


@contextlib.contextmanager
def _in_place(name: str) -> Iterator[IO[bytes]]:
    with _closing(open(name, "wb")) as file:
        yield file


@contextlib.contextmanager
def _output_pipe(name: str) -> Iterator[IO[bytes]]:
    process = subprocess.Popen(name[1:], shell=True, stdin=subprocess.PIPE)
    assert process.stdin
    with _closing(process.stdin) as pipe:
        yield pipe
    _check_status(process, "Output", name)


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    draft = os.path.join(os.path.dirname(path), f".kaldi_py.{os.urandom(6).hex()}.tmp")
    try:
        with _closing(open(draft, "xb")) as file:
            if os.path.exists(path):
                os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
            yield file
        if (drafts := _drafts.get()) is None:
            os.replace(draft, path)
        else:
            drafts.append((draft, path))
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
