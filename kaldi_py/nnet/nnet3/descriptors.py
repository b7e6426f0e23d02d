"""Descriptors as text. Parsing gives Kaldi's normal form, in which they nest in this order:

Append; then Sum, Failover, IfDefined and Const; then Offset, Switch, Round and ReplaceIndex; then
Scale, around a node's name.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kaldi_py.io.tokens import quote
from kaldi_py.nnet.descriptors import (
    Constant,
    Descriptor,
    Failover,
    IfDefined,
    Offset,
    ReplaceIndex,
    Round,
    Scaled,
    Several,
    Source,
    Sum,
    Switch,
    Unary,
)
from kaldi_py.nnet.document import MAX_CONTEXT, MAX_DIM, BadRecord
from kaldi_py.nnet.indexes import MAX_EXTRA
from kaldi_py.nnet.nnet3.config import NAME, to_integer, to_real

MAX_NESTING = 100
_TOKEN = re.compile(r"[(),]|[^\s(),]+")
# In normal form, a node's name opens the text or a call, or follows a comma; the t or x of a
# ReplaceIndex is told apart by the number after it.
_NODE = re.compile(rf"(?!(?<=, )[tx], -?[0-9])(?<![^( ]){NAME.pattern}(?=$|[,)])")
_SEVERAL = {"Sum": Sum, "Failover": Failover, "Switch": Switch}
_SUM_LEVEL = Sum, Failover, IfDefined, Constant
Parts = list[Descriptor]
"""Descriptors that stand side by side."""


def parse_descriptor(text: str, dims: Mapping[str, int]) -> Parts:
    """`dims` has the nodes that may be named."""
    parser = _Parser(text, dims)
    parts = parser.expression(0)
    if parser.tokens:
        raise BadRecord(f"{quote(parser.take())} follows the end of the descriptor")
    return parts


def format_descriptor(parts: Sequence[Descriptor]) -> str:
    text = ", ".join(map(_format, parts))
    return f"Append({text})" if len(parts) > 1 else text


def node_names(text: str) -> list[str]:
    return _NODE.findall(text)


def rename_nodes(text: str, names: Mapping[str, str]) -> str:
    return _NODE.sub(lambda match: names.get(match[0], match[0]), text)


def _format(descriptor: Descriptor) -> str:
    match descriptor:
        case Source(node):
            return node
        case Constant(value, width):
            return f"Const({value:.7g}, {width})"
        case Scaled(part, scale):
            return f"Scale({scale:.7g}, {_format(part)})"
        case Several(parts):
            arguments = list(map(_format, parts))
        case Offset(part, t, 0):
            arguments = [_format(part), str(t)]
        case Unary(part):
            arguments = [_format(part), *map(str, list(vars(descriptor).values())[1:])]
    return f"{type(descriptor).__name__}({', '.join(arguments)})"


class _Parser:
    def __init__(self, text: str, dims: Mapping[str, int]) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]
        self.dims = dims

    def take(self) -> str:
        return self.tokens.pop() if self.tokens else ""

    def skip(self, mark: str) -> bool:
        return self.tokens[-1:] == [mark] and bool(self.take())

    def expect(self, *allowed: str) -> str:
        if (token := self.take()) not in allowed:
            raise BadRecord(f"expected {' or '.join(map(repr, allowed))}, but found {quote(token)}")
        return token

    def integer(self, least: int, most: int) -> int:
        if not least <= (value := to_integer(self.take())) <= most:
            raise BadRecord(f"{value} is outside {least} to {most}")
        return value

    def expression(self, depth: int) -> Parts:
        if depth > MAX_NESTING:
            raise BadRecord(f"the descriptor is nested more than {MAX_NESTING} deep")
        word = self.take()
        if self.skip("("):
            parts = self.arguments(word, depth + 1)
            self.expect(")")
            return parts
        if word not in self.dims:
            raise BadRecord(f"expected an input, component or dim-range node, not {quote(word)}")
        return [Source(word, 0, self.dims[word])]

    def arguments(self, function: str, depth: int) -> Parts:
        if function in ("Scale", "Const"):
            value = to_real(self.take())
            self.expect(",")
            if function == "Const":
                return [Constant(value, self.integer(1, MAX_DIM))]
            return [_scaled(part, value) for part in self.expression(depth)]
        if function == "Append" or function in _SEVERAL:
            terms = [self.expression(depth)]
            while self.skip(","):
                terms.append(self.expression(depth))
            if function == "Append":
                return [part for parts in terms for part in parts]
            return _combined(function, terms)
        if function not in ("IfDefined", "Offset", "Round", "ReplaceIndex"):
            raise BadRecord(f"{quote(function)} is not a descriptor function")
        parts = self.expression(depth)
        if function == "IfDefined":
            return list(map(IfDefined, parts))
        move = self.move(function)
        return [_moved(part, move) for part in parts]

    def move(self, function: str) -> Callable[[Descriptor], Descriptor]:
        """Read the remaining arguments of a function that changes the index."""
        self.expect(",")
        if function == "Round":
            modulus = self.integer(1, MAX_CONTEXT)
            return lambda part: Round(part, modulus)
        if function == "Offset":
            t = self.integer(-MAX_CONTEXT, MAX_CONTEXT)
            x = self.integer(-MAX_EXTRA, MAX_EXTRA) if self.skip(",") else 0
            return lambda part: _offset(part, t, x)
        variable = self.expect("t", "x")
        self.expect(",")
        limit = MAX_CONTEXT if variable == "t" else MAX_EXTRA
        value = self.integer(-limit, limit)
        return lambda part: ReplaceIndex(part, variable, value)


def _combined(function: str, terms: list[Parts]) -> Parts:
    """Combine the terms' first parts, then their second parts, and so on."""
    widths = [[part.width for part in parts] for parts in terms]
    if other := next((width for width in widths if width != widths[0]), None):
        first, second = ("+".join(map(str, width[:20])) for width in (widths[0], other))
        raise BadRecord(f"the terms of {function}() have dimensions {first} and {second}")
    if function == "Failover" and len(terms) != 2:
        raise BadRecord("Failover() takes two arguments")
    if len(terms) == 1:
        return terms[0]
    if function == "Switch" and any(isinstance(p, _SUM_LEVEL) for parts in terms for p in parts):
        raise BadRecord("Switch() cannot hold Sum(), Failover(), IfDefined() or Const()")
    return [_SEVERAL[function](column) for column in zip(*terms, strict=True)]


def _inside(descriptor: Descriptor, change: Callable[[Descriptor], Descriptor]) -> Descriptor:
    if isinstance(descriptor, Several):
        return type(descriptor)(tuple(map(change, descriptor.parts)))
    if isinstance(descriptor, Unary):
        return replace(descriptor, part=change(descriptor.part))
    return descriptor


def _moved(descriptor: Descriptor, move: Callable[[Descriptor], Descriptor]) -> Descriptor:
    if isinstance(descriptor, _SUM_LEVEL):
        return _inside(descriptor, lambda part: _moved(part, move))
    return move(descriptor)


def _offset(descriptor: Descriptor, t: int, x: int) -> Descriptor:
    if isinstance(descriptor, Offset):
        t, x, descriptor = t + descriptor.t, x + descriptor.x, descriptor.part
    if abs(t) > MAX_CONTEXT or abs(x) > MAX_EXTRA:
        raise BadRecord(f"offsets add up to more than {MAX_CONTEXT} in t or {MAX_EXTRA} in x")
    return Offset(descriptor, t, x) if t or x else descriptor


def _scaled(descriptor: Descriptor, scale: float) -> Descriptor:
    match descriptor:
        case Source():
            return descriptor if scale == 1 else Scaled(descriptor, scale)
        case Scaled(part, inner):
            return _scaled(part, to_real(repr(scale * inner)))
        case Constant(value, width):
            return Constant(to_real(repr(scale * value)), width)
    return _inside(descriptor, lambda part: _scaled(part, scale))
