"""Random graphs, and a slow evaluator that follows the definitions one index at a time."""

import functools
import sys

import numpy as np

from kaldi_py.nnet import descriptors as d
from kaldi_py.nnet.components.activations import Relu, Tanh
from kaldi_py.nnet.components.linear import Affine
from kaldi_py.nnet.graph import Graph
from kaldi_py.nnet.indexes import extra_of, sequence_of, time_of
from kaldi_py.nnet.parameters import Learning, Parameter

DIM = 4
sys.setrecursionlimit(20_000)


def affine(random, inputs, outputs):
    weights = random.normal(size=(outputs, inputs + 1)) / np.sqrt(2 * inputs)
    return Affine(Parameter(weights.astype(np.float32), Learning(1.0)))


class GraphMaker:
    """Layers of DIM columns that read earlier layers in every way, and perhaps later ones."""

    def __init__(self, seed, directions=(-1,), smooth=False, for_kaldi=False):
        self.for_kaldi = for_kaldi
        self.random = random = np.random.default_rng(seed)
        self.graph = graph = Graph()
        self.sources = [graph.add_input("input", DIM)]
        self.vector = graph.add_input("ivector", DIM)
        direction, count = random.choice(directions), random.integers(2, 6)
        shared = affine(random, DIM, DIM)
        for number in range(count):
            name = f"layer{number}"
            first = self.sources[-1] if number else d.Offset(self.sources[0], random.integers(3))
            parts = [first, *(self.part(2) for _ in range(random.integers(3)))]
            if direction and random.random() < 0.4:
                later = d.Source(f"layer{random.integers(number, count)}", 0, DIM)
                delayed = d.Offset(later, int(direction * random.integers(1, 4)))
                fallback = random.random() < 0.3
                parts[0] = d.Append(
                    (first, d.Failover((delayed, first)) if fallback else d.IfDefined(delayed))
                )
            self.add_layer(name, parts, shared, smooth)
            self.sources.append(d.Source(name, 0, DIM))
        if not for_kaldi and random.random() < 0.3:
            first, step = int(random.integers(-4, 1)), int(random.integers(1, 3))
            window = d.WindowSum(self.sources[-1], first, int(random.integers(2, 5)), step)
            self.sources.append(graph.add("pool", None, window))
        graph.add("output", None, self.sources[-1], *[self.part(1)] * random.integers(2))
        graph.add("second", None, self.sources[1])

    def add_layer(self, name, parts, shared, smooth):
        random, graph = self.random, self.graph
        width, kind = sum(part.width for part in parts), random.integers(4)
        if kind == 0 and width > DIM and len(parts) > 1 and parts[0].width == DIM:
            graph.add(name, None, d.Sum((self.scaled(parts[0], 0.5), parts[1])))
        elif kind == 1:
            wide = graph.add(f"{name}.affine", affine(random, width, 2 * DIM), *parts)
            wide = graph.add(f"{name}.tanh", Tanh(2 * DIM), wide)
            graph.add(name, None, d.Source(wide.node, int(random.integers(DIM)), DIM))
        else:
            layer = shared if width == DIM else affine(random, width, DIM)
            linear = graph.add(f"{name}.affine", layer, *parts)
            graph.add(name, (Tanh if smooth or kind == 2 else Relu)(DIM), linear)

    def scaled(self, part, scale):
        # Kaldi refuses a scale around most descriptors, and two scales on one node in a sum.
        return part if self.for_kaldi else d.Scaled(part, scale)

    def earlier(self):
        return self.sources[self.random.integers(len(self.sources))]

    def moved(self, source):
        random = self.random
        # Only a part that a recurrence cannot pass through may look ahead and behind.
        source = self.sources[0] if self.is_cyclic() else source
        match random.integers(6):
            case 0:
                return d.Round(source, int(random.integers(2, 4)))
            case 1:
                return d.Switch((source, d.Offset(source, -2), d.Offset(source, 1)))
            case 2:
                return d.ReplaceIndex(self.vector, "t", 0)
            case 3:
                return d.Offset(d.ReplaceIndex(source, "x", 0), 1, int(random.integers(-2, 3)))
        return d.Offset(source, int(random.integers(-3, 4)))

    def is_cyclic(self):
        """Whether some node so far reads one that is yet to come."""
        nodes = self.graph.nodes
        parts = d.walk(*(source for node in nodes.values() for source in node.sources))
        return any(isinstance(p, d.Source) and p.node not in nodes for p in parts)

    def part(self, depth):
        random = self.random
        match random.integers(6) if depth else None:
            case 0:
                return d.Sum((self.part(depth - 1), self.part(depth - 1)))
            case 1:
                return d.IfDefined(self.moved(self.earlier()))
            case 2:
                return d.Failover((self.moved(self.earlier()), self.moved(self.earlier())))
            case 3:
                return d.Sum((self.part(depth - 1), d.Constant(0.25, DIM)))
            case 4:
                return self.scaled(self.part(depth - 1), -0.5)
        return self.moved(self.earlier())


class Reference:
    """Evaluates in float64. `inputs` maps each input node to (indexes, values)."""

    def __init__(self, graph, inputs):
        self.graph = graph
        self.given = {
            (name, *cell): row.astype(float)
            for name, (at, values) in inputs.items()
            for cell, row in zip(cells(at), values, strict=True)
        }
        self.node = functools.cache(self.node)
        self.exists = functools.cache(self.exists)

    def __call__(self, name, at):
        return np.array([self.node(name, *cell) for cell in cells(at)])

    def exists(self, name, n, t, x):
        sources = self.graph.nodes[name].sources
        if not sources:
            return (name, n, t, x) in self.given
        return abs(t) < 90 and self.can(d.Append(sources), n, t, x)

    def can(self, part, n, t, x):
        match part:
            case d.Source(name, offsets=offsets):
                return all(self.exists(name, n, t + offset, x) for offset in offsets)
            case d.Constant() | d.IfDefined():
                return True
            case d.WindowSum(inner, first, last, step):
                return any(self.can(inner, n, s, x) for s in range(t + first, t + last + 1, step))
            case d.Unary(inner):
                return self.can(inner, n, *moved(part, t, x))
            case d.Switch(parts):
                return self.can(parts[t % len(parts)], n, t, x)
            case d.Failover(parts):
                return any(self.can(inner, n, t, x) for inner in reversed(parts))
        return all(self.can(inner, n, t, x) for inner in part.parts)

    def node(self, name, n, t, x):
        node = self.graph.nodes[name]
        if not node.sources:
            return self.given[name, n, t, x]
        row = self.value(d.Append(node.sources), n, t, x)
        if isinstance(node.component, Affine):
            return node.component.weights.stored @ np.append(row, 1)
        if isinstance(node.component, Relu):
            return np.maximum(row, 0)
        return np.tanh(row) if node.component else row

    def value(self, part, n, t, x):
        match part:
            case d.Source(name, start, dim, offsets):
                return np.concatenate([self.node(name, n, t + o, x)[start:][:dim] for o in offsets])
            case d.Constant(value, width):
                return np.full(width, value)
            case d.IfDefined(inner) if not self.can(inner, n, t, x):
                return np.zeros(inner.width)
            case d.Scaled(inner, scale):
                return scale * self.value(inner, n, t, x)
            case d.WindowSum(inner, first, last, step):
                times = range(t + first, t + last + 1, step)
                return sum(self.value(inner, n, s, x) for s in times if self.can(inner, n, s, x))
            case d.Unary(inner):
                return self.value(inner, n, *moved(part, t, x))
            case d.Switch(parts):
                return self.value(parts[t % len(parts)], n, t, x)
            case d.Failover(parts):
                return self.value(next(p for p in parts if self.can(p, n, t, x)), n, t, x)
        values = [self.value(inner, n, t, x) for inner in part.parts]
        return sum(values) if isinstance(part, d.Sum) else np.concatenate(values)


def moved(part, t, x):
    match part:
        case d.Offset():
            return t + part.t, x + part.x
        case d.Round():
            return t - t % part.modulus, x
        case d.ReplaceIndex(_, variable, value):
            return (value, x) if variable == "t" else (t, value)
    return t, x


def cells(at):
    return zip(*(part(at).tolist() for part in (sequence_of, time_of, extra_of)), strict=True)
