"""Damages a file the ways that matter to a parser: sizes, tokens, numbers and cuts."""

import re
import struct

INTEGERS = [0, 1, -1, 2, 3, 255, 4096, 2**24, 2**30, 2**31 - 1, -(2**31), -(2**30)]
REALS = [0.0, -1.0, 1e-45, 3e38, -3e38, float("nan"), float("inf"), -float("inf")]
WORDS = [*map(str, [*INTEGERS, *REALS, 2**31, 2**64, 0.5, "1e999", "9" * 5000, "", "é", "\0"])]
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(?:\.\d*)?(?:e-?\d+)?|(?<=_)\d+")
_WORD = re.compile(rb"</?\w+>|[A-Za-z][\w.-]+|[][(),=:]")
_SIZE = re.compile(rb"\x04(?=..\0\0)|(?=[^\0]\0\0\0)", re.S)


def mutate(data, random):
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        kinds = _BINARY if b"\0" in data else _TEXT
        data = random.choice(kinds)(data or b" ", random)
    return data


def _near_a_word(data, random):
    """Most bytes of a model are weights, so half of the places follow a token."""
    if random.random() < 0.5 and (words := list(_WORD.finditer(data))):
        return min(random.choice(words).end() + int(random.expovariate(0.1)), len(data) - 1)
    return random.randrange(len(data))


def _overwrite(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def _byte(data, random):
    return _overwrite(data, _near_a_word(data, random), random.randbytes(1))


def _size(data, random):
    found = _SIZE.search(data, _near_a_word(data, random))
    at = found.end() if found else 0
    near = int.from_bytes(data[at : at + 2], "little") + random.choice([-2, -1, 1, 2, 7])
    return _overwrite(data, at, struct.pack("<i", random.choice([near, random.choice(INTEGERS)])))


def _real(data, random):
    at = data.find(b"\4", _near_a_word(data, random)) + 1
    return _overwrite(data, at, struct.pack("<f", random.choice(REALS)))


def _cut(data, random):
    return data[: _near_a_word(data, random)]


def _span(data, random):
    start = _near_a_word(data, random)
    end = start + 1 + int(random.expovariate(0.05))
    return data[:start] + data[start:end] * random.choice([0, 2, 3, 2000]) + data[end:]


def _replace(pattern, data, random, choose):
    if not (found := pattern.search(data, _near_a_word(data, random))):
        return data
    return data[: found.start()] + choose() + data[found.end() :]


def _number(data, random):
    words = random.choice([WORDS, [str(n) for n in range(-3, 40)]])
    return _replace(_NUMBER, data, random, lambda: random.choice(words).encode())


def _word(data, random):
    return _replace(_WORD, data, random, lambda: random.choice([b"", *_WORD.findall(data)]))


def _line(data, random):
    lines = data.splitlines(keepends=True)
    moved = lines.pop(random.randrange(len(lines)))
    for _ in range(random.randrange(3)):
        lines.insert(random.randint(0, len(lines)), moved)
    return b"".join(lines)


_BINARY = [_byte, _byte, _size, _size, _size, _real, _cut, _span, _word, _number]
_TEXT = [_byte, _number, _number, _number, _number, _word, _word, _cut, _span, _line]
