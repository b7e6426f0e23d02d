"""Table specifiers, such as `ark,s,cs:-` and `ark,scp:a.ark,a.scp`."""

from dataclasses import dataclass

from kaldi_py.errors import KaldiError

_READ_FLAGS = {"o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg", "b", "t"}
_WRITE_FLAGS = {"b", "t", "f", "nf", "p"}
_UNDOES = {"no": "o", "np": "p", "ns": "s", "ncs": "cs", "nf": "f", "b": "t"}


@dataclass(frozen=True)
class Specifier:
    archive: str | None
    script: str | None
    flags: frozenset[str]


def parse_rspecifier(text: str) -> Specifier:
    return _parse(text, [["ark"], ["scp"]], _READ_FLAGS)


def parse_wspecifier(text: str) -> Specifier:
    return _parse(text, [["ark"], ["scp"], ["ark", "scp"]], _WRITE_FLAGS)


def _parse(text: str, forms: list[list[str]], allowed: set[str]) -> Specifier:
    head, colon, target = text.partition(":")
    words = [word.strip() for word in head.split(",")]
    kinds = [word for word in words if word in ("ark", "scp")]
    if not colon or kinds not in forms:
        openings = " or ".join(",".join(form) + ":" for form in forms)
        raise KaldiError(f"'{text}' does not specify a table: it must start with {openings}")
    flags: set[str] = set()
    for word in words:
        if word not in allowed and word not in kinds:
            known = ", ".join(sorted(allowed))
            raise KaldiError(f"'{text}' has the unknown flag '{word}'; the flags are {known}.")
        flags = flags - {_UNDOES[word]} if word in _UNDOES else flags | {word}
    targets = target.split(",", len(kinds) - 1)
    if len(set(targets)) < len(kinds):
        raise KaldiError(f"'{text}' needs two file names, as in ark,scp:a.ark,a.scp")
    files = dict(zip(kinds, targets, strict=True))
    return Specifier(files.get("ark"), files.get("scp"), frozenset(flags))
