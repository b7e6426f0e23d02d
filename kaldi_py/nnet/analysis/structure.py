"""What can be known of a graph before any request: its order, its cycles and its reach in time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kaldi_py.errors import KaldiError
from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.descriptors import Descriptor, Node, Source
from kaldi_py.nnet.indexes import MAX_EXTRA

MAX_REACH = 1_000_000
"""The most frames that offsets may add up to along a path."""
MAX_PERIOD = 1000
"""The longest time after which the choices of Round and Switch repeat."""
_MAX_PROBED = 10_000_000
"""Finding the context tries the whole reach at each phase of the period."""


class BadNode(KaldiError):
    """The graph cannot be used; the dialect can add where the node was defined."""

    def __init__(self, node: str, problem: str) -> None:
        super().__init__(f"Node {node} {problem}.")
        self.node = node


@dataclass(frozen=True)
class Link:
    """One use of a node: the row at t may read it from t + first to t + last."""

    node: str
    first: int = 0
    last: int = 0
    x: int = 0
    fixes_t: bool = False
    fixes_x: bool = False
    conditional: bool = False
    """Whether some rows may leave it unread."""

    @property
    def reach(self) -> int:
        return max(abs(self.first), abs(self.last))

    @property
    def is_identity(self) -> bool:
        return self == Link(self.node)


@dataclass(frozen=True)
class Group:
    """One node, or the nodes of a recurrence, with undelayed sources first."""

    nodes: tuple[Node, ...]
    delays: tuple[Link, ...] = ()
    """The links within a recurrence that move in time."""

    @property
    def round_trip(self) -> int:
        """A bound on the frames that one trip round the recurrence moves."""
        longest: dict[str, int] = {}
        for link in self.delays:
            longest[link.node] = max(longest.get(link.node, 0), link.reach)
        return sum(longest.values())


class Structure:
    """A graph in which nodes that only name columns of another are replaced by that other."""

    def __init__(self, nodes: dict[str, Node]) -> None:
        self.columns = _resolve_aliases(nodes)
        """For every node of the graph, where its values are."""
        self.nodes = {
            name: replace(node, sources=tuple(map(self._resolved, node.sources)))
            for name, node in nodes.items()
            if self.columns[name].node == name
        }
        self.links = {name: links_of(node) for name, node in self.nodes.items()}
        self.groups = [self._group(names) for names in _strong_components(self.links)]
        """Each comes after those that it reads."""
        self.sole_source = {
            name: source.node
            for name, node in self.nodes.items()
            if len(node.sources) == 1 and self.is_whole(source := node.sources[0])
            if isinstance(source, Source)
        }
        parts = [part for node in self.nodes.values() for part in d.walk(*node.sources)]
        self.has_choices = any(group.delays for group in self.groups) or any(
            isinstance(part, d.IfDefined | d.Failover | d.WindowSum) for part in parts
        )
        """Whether the rows that are read depend on the rows that are supplied."""
        self.is_plain = not self.has_choices and all(isinstance(part, Source) for part in parts)
        self.sees_sequences = any(
            node.component and node.component.sees_sequences for node in self.nodes.values()
        )
        self.modulus = 1
        """Moving a request by a multiple of this many frames changes nothing."""
        self.margin: dict[str, int] = {}
        """How many frames beyond its inputs a node can be computed, at most."""
        self._longest = 0
        self._x_reach: dict[str, int] = {}
        for group in self.groups:
            self._measure(group)
        timed = {link.node for links in self.links.values() for link in links if not link.fixes_t}
        self.timeless = {link.node for links in self.links.values() for link in links} - timed
        """Nodes that are read only at fixed times."""

    def is_whole(self, source: Descriptor) -> bool:
        """Whether this is all of one node, unshifted."""
        return (
            isinstance(source, Source)
            and source.offsets == (0,)
            and source.dim == self.nodes[source.node].dim
        )

    def upstream(self, names: Iterable[str]) -> set[str]:
        """Return these nodes and all that they may read."""
        found = {self.columns[name].node for name in names}
        for group in reversed(self.groups):
            if any(node.name in found for node in group.nodes):
                found.update(link.node for node in group.nodes for link in self.links[node.name])
        return found

    def _resolved(self, part: Descriptor) -> Descriptor:
        if isinstance(part, Source):
            columns = self.columns[part.node]
            return replace(part, node=columns.node, start=columns.start + part.start)
        if isinstance(part, d.Unary):
            return replace(part, part=self._resolved(part.part))
        if isinstance(part, d.Several):
            return type(part)(tuple(map(self._resolved, part.parts)))
        return part

    def _group(self, names: list[str]) -> Group:
        members = set(names)
        inside = {name: [k for k in self.links[name] if k.node in members] for name in names}
        if not inside[names[0]]:
            return Group((self.nodes[names[0]],))
        for name, links in inside.items():
            if any(link.fixes_t or link.fixes_x or link.x for link in links):
                raise BadNode(name, "is on a cycle that moves by more than an offset in time")
            if isinstance(self.nodes[name].sources[0], d.WindowSum):
                raise BadNode(name, "pools over time, so it cannot be on a cycle")
        undelayed = {n: [k for k in links if k.first <= 0 <= k.last] for n, links in inside.items()}
        order = _strong_components(undelayed)
        for cycle in order:
            if len(cycle) > 1 or any(link.node == cycle[0] for link in undelayed[cycle[0]]):
                raise _no_delay(cycle)
        delays = tuple(link for links in inside.values() for link in links if link.reach)
        return Group(tuple(self.nodes[cycle[0]] for cycle in order), delays)

    def _measure(self, group: Group) -> None:
        links = [link for node in group.nodes for link in self.links[node.name]]
        margin = group.round_trip + max(
            (self.margin[link.node] + link.reach for link in links if link.node in self.margin),
            default=0,
        )
        x_reach = max((self._x_reach.get(link.node, 0) + abs(link.x) for link in links), default=0)
        for node in group.nodes:
            self.margin[node.name], self._x_reach[node.name] = margin, x_reach
            for part in d.walk(*node.sources):
                if isinstance(part, d.Round):
                    self.modulus = math.lcm(self.modulus, part.modulus)
                elif isinstance(part, d.Switch):
                    self.modulus = math.lcm(self.modulus, len(part.parts))
            self._longest = max(self._longest, margin)
            if self.modulus > MAX_PERIOD:
                raise BadNode(node.name, f"makes the network's period over {MAX_PERIOD} frames")
            if self._longest > (limit := min(MAX_REACH, _MAX_PROBED // self.modulus)):
                raise BadNode(node.name, f"makes the network reach over more than {limit} frames")
            if x_reach > MAX_EXTRA:
                raise BadNode(node.name, f"moves the index x by more than {MAX_EXTRA}")


def _no_delay(cycle: list[str]) -> BadNode:
    return BadNode(cycle[0], f"is on a cycle with no delay, through {', '.join(cycle[:8])}")


def _resolve_aliases(nodes: dict[str, Node]) -> dict[str, Source]:
    aliases = {
        name: source
        for name, node in nodes.items()
        if len(node.sources) == 1 and not node.component
        if isinstance(source := node.sources[0], Source) and source.offsets == (0,)
    }
    columns: dict[str, Source] = {}
    links = {name: [Link(aliases[name].node)] if name in aliases else [] for name in nodes}
    for names in _strong_components(links):
        name = names[0]
        if not (alias := aliases.get(name)):
            columns[name] = Source(name, 0, nodes[name].dim)
        elif before := columns.get(alias.node):
            columns[name] = Source(before.node, before.start + alias.start, alias.dim)
        else:
            raise _no_delay(names)
    return columns


def links_of(node: Node) -> list[Link]:
    return [link for source in node.sources for link in _links(source, Link(""))]


def _links(part: Descriptor, way: Link) -> Iterator[Link]:
    """Yield the uses inside a part that is itself reached in the given way."""

    def moved(first: int, last: int) -> Link:
        return replace(way, first=way.first + first, last=way.last + last)

    match part:
        case Source(node, offsets=offsets, edge=d.Edge.CLAMP):
            yield replace(moved(min(0, *offsets), max(0, *offsets)), node=node)
        case Source(node, offsets=offsets):
            yield replace(moved(min(offsets), max(offsets)), node=node)
        case d.Offset(inner, t, x):
            yield from _links(inner, replace(moved(t, t), x=way.x + x))
        case d.Round(inner, modulus):
            yield from _links(inner, moved(1 - modulus, 0))
        case d.ReplaceIndex(inner, "t", t):
            yield from _links(inner, replace(way, first=t, last=t, fixes_t=True))
        case d.ReplaceIndex(inner, _, x):
            yield from _links(inner, replace(way, x=x, fixes_x=True))
        case d.WindowSum(inner, first, last):
            yield from _links(inner, replace(moved(first, last), conditional=True))
        case d.Unary(inner):
            optional = isinstance(part, d.IfDefined)
            yield from _links(inner, replace(way, conditional=True) if optional else way)
        case d.Several(parts):
            way = replace(way, conditional=True) if isinstance(part, d.Switch | d.Failover) else way
            for inner in parts:
                yield from _links(inner, way)


def _strong_components(links: dict[str, list[Link]]) -> list[list[str]]:
    """Return the sets of nodes that all reach each other, sources first (Tarjan's algorithm)."""
    low: dict[str, float] = {}
    open_nodes: list[str] = []
    found = []
    for root in links:
        path = [(root, iter(links[root]), len(open_nodes))] if root not in low else []
        while path:
            name, pending, place = path[-1]
            if name not in low:
                low[name] = place
                open_nodes.append(name)
            if link := next((link for link in pending if link.node not in low), None):
                path.append((link.node, iter(links[link.node]), len(open_nodes)))
                continue
            path.pop()
            low[name] = min([low[name], *(low[link.node] for link in links[name])])
            if low[name] == place:
                found.append(open_nodes[place:])
                low.update(dict.fromkeys(open_nodes[place:], math.inf))
                del open_nodes[place:]
    return found
