"""Prints float32 numbers as C's `%.7g` does, a whole array at a time.

Each number is looked up in four parts of fixed width, padded with zero bytes: all up to its first
significant digit, two groups of three digits, and the exponent. The padding is then deleted.
"""

import functools

import numpy as np

from kaldi_py.backend.arrays import F32

_DIGITS = 7
_EXPONENTS = range(-46, 40)
_BLOCK = 1 << 14
_PARTS = np.dtype([("head", "u8"), ("middle", "u4"), ("last", "u4"), ("tail", "u8")])
_ROW_BREAK = b"\n  "


def format_rows(rows: F32) -> bytes:
    """Return the rows of a matrix as indented lines, each after a line break."""
    step = max(1, _BLOCK // rows.shape[1])
    return b"".join(_format_block(rows[i : i + step]) for i in range(0, len(rows), step))


def _format_block(rows: F32) -> bytes:
    if rows.size < 256 or not np.isfinite(rows).all():
        line = _ROW_BREAK + b"%.7g " * rows.shape[1]
        return line * len(rows) % tuple(rows.ravel().tolist())
    heads, tails, whole_digits, up, down, groups = _tables()
    size = np.abs(rows, dtype=float)
    place = np.floor(np.log10(size + (size == 0))).astype(np.intp) - _EXPONENTS.start
    # Dividing, where a power of ten has no exact inverse, keeps ties exact.
    digits = np.rint(size * up.take(place) / down.take(place)).astype(np.int32)
    carried = digits == 10**_DIGITS
    digits[carried] //= 10
    place += carried

    text = np.empty((len(rows), len(_ROW_BREAK) + rows.shape[1] * _PARTS.itemsize), np.uint8)
    text[:, : len(_ROW_BREAK)] = list(_ROW_BREAK)
    parts = text[:, len(_ROW_BREAK) :].view(_PARTS)
    first, first_four = digits // 1_000_000, digits // 1000
    middle, last = first_four - 1000 * first, digits - 1000 * first_four
    whole = whole_digits.take(place)
    parts["head"] = heads.take((2 * place + np.signbit(rows)) * 10 + first)
    parts["middle"] = groups.take((2 * np.minimum(whole, 4) + (last > 0)) * 1000 + middle)
    parts["last"] = groups.take(np.maximum(whole - 3, 0) * 2000 + last)
    parts["tail"] = tails.take(place)
    return text.tobytes().translate(None, b"\0")


@functools.cache
def _tables() -> tuple[np.ndarray, ...]:
    heads, tails, whole_digits = [], [], []
    for exponent in _EXPONENTS:
        is_plain = -4 <= exponent < _DIGITS
        zeros = b"0." + b"0" * (-1 - exponent) if is_plain and exponent < 0 else b""
        heads += [b"%b%b%d" % (sign, zeros, first) for sign in (b"", b"-") for first in range(10)]
        tails.append(b" " if is_plain else b"e%+03d " % exponent)
        whole_digits.append(max(exponent + 1, 0) if is_plain else 1)
    shift = _DIGITS - 1 - np.array(_EXPONENTS)
    groups = [
        _group(b"%03d" % number, point, goes_on)
        for point in range(-1, 4)
        for goes_on in (False, True)
        for number in range(1000)
    ]
    return (
        np.array(heads, "S8").view("u8"),
        np.array(tails, "S8").view("u8"),
        np.array(whole_digits, np.int32),
        10.0 ** np.maximum(shift, 0),
        10.0 ** np.maximum(-shift, 0),
        np.array(groups, "S4").view("u4"),
    )


def _group(digits: bytes, point: int, goes_on: bool) -> bytes:
    """The point stands before the digit numbered `point`; -1 is earlier, and 3 is later."""
    if point == len(digits):
        return digits
    text = digits if point < 0 else digits[:point] + b"." + digits[point:]
    return text if goes_on else text.rstrip(b"0").rstrip(b".")
