"""Small random models and lattices, and every criterion worked out path by path."""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf, log

import numpy as np

from kaldi_py.hmm.topology import HmmState, Topology
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.lattice.lattice import END, Lattice

SILENCES = (1, 2)
TWINS = (3, 4)
"""Two phones that share their pdfs, as the positions in a word do."""


def hmm(*states):
    """Each state is (forward pdf class, self-loop pdf class, destinations)."""
    made = [HmmState(f, s, tuple((to, 1 / len(ways)) for to in ways)) for f, s, ways in states]
    return (*made, HmmState(-1, -1, ()))


TOPOLOGY = Topology(
    (
        hmm((0, 0, [0, 1, 2]), (1, 1, [0, 1, 2]), (2, 2, [2, 3])),  # ergodic
        hmm((0, 0, [0, 1]), (1, 1, [1, 2])),  # left to right
        hmm((0, 1, [0, 1])),  # chain
        hmm((0, 0, [1, 2, 4]), (-1, -1, [2, 3]), (1, 1, [3, 2]), (2, 2, [3, 4])),  # silent state
    ),
    {1: 0, 2: 0, 3: 1, 4: 1, 5: 2, 6: 3},
)


def random_model(rng):
    """Phones 3 to 5 have two sets of pdfs each, as a tree with contexts gives."""
    rows, pdfs = [], {}
    for phone in TOPOLOGY.hmm_of_phone:
        for number, state in enumerate(TOPOLOGY[phone]):
            for variant in range((state.forward_pdf_class >= 0) * (1 + (3 <= phone <= 5))):
                root = TWINS[0] if phone in TWINS else phone
                classes = state.forward_pdf_class, state.self_loop_pdf_class
                own = [pdfs.setdefault((root, variant, c), len(pdfs)) for c in classes]
                rows.append((phone, number, *own))
    fans = [len(TOPOLOGY[phone][state].transitions) for phone, state, _, _ in rows]
    probabilities = np.concatenate([[1], *(rng.dirichlet([3] * fan) for fan in fans)])
    return TransitionModel(TOPOLOGY, np.int32(rows), np.float32(np.log(probabilities)))


def ways_through(model, phone, variant, length, reordered, options):
    """Return (string, transition log-weight) for every path of this length through an HMM."""
    states = TOPOLOGY[phone]

    def walk(state, left):
        if state == len(states) - 1 or (not left and states[state].forward_pdf_class >= 0):
            yield from [((), 0.0)] * (state == len(states) - 1 and not left)
        elif states[state].forward_pdf_class < 0:
            for to, probability in states[state].transitions:
                for rest, weight in walk(to, left):
                    yield rest, weight + options.transition_scale * log(probability)
        else:
            row = np.flatnonzero((model.tuples[:, :2] == (phone, state)).all(1))[variant]
            ids = (np.flatnonzero(model.tuple_index[1:] == row) + 1).tolist()
            ways = {to: tid for tid, (to, _) in zip(ids, states[state].transitions, strict=True)}
            loop = ways.pop(state, None)
            stay = float(model.log_probs[loop]) if loop else 0
            leave = log(1 - np.exp(stay)) if loop else 0
            for to, tid in ways.items():
                choice = options.transition_scale * (float(model.log_probs[tid]) - leave)
                for n in range(left if loop else 1):
                    run = (tid, *[loop] * n) if reordered else (*[loop] * n, tid)
                    own = choice + options.self_loop_scale * (leave + n * stay)
                    for rest, weight in walk(to, left - n - 1):
                        yield run + rest, own + weight

    best = {}
    for string, weight in walk(0, length):
        best[string] = max(weight, best.get(string, -inf))
    return list(best.items())


@dataclass(frozen=True)
class Phone:
    phone: int
    variant: int
    frame: int
    string: tuple
    transitions: float


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    phones: tuple
    cost: float
    """Without the transitions."""
    word: int = 0
    added: bool = False

    @property
    def string(self):
        return sum((phone.string for phone in self.phones), ())

    @property
    def graph_cost(self):
        return self.cost - sum(phone.transitions for phone in self.phones)


class Case:
    """A lattice of whole phones with empty and parallel edges, a reference, and scores."""

    def __init__(self, seed, options, model=None):
        self.rng = rng = np.random.default_rng(seed)
        self.options, self.reordered = options, bool(seed % 2)
        self.model = model or random_model(rng)
        self.times = np.cumsum([0, 3, *rng.permutation([0, 1, 2, 2, 3]), 2]).tolist()
        self.end = len(self.times) - 1
        self.edges = []
        for a in range(self.end):
            for b in [a + 1, *rng.integers(a + 1, min(a + 3, self.end + 1), rng.integers(3))]:
                phones = self._random_phones(self.times[a], self.times[b])
                self.edges.append(Edge(a, int(b), phones, rng.random(), rng.integers(2)))
        self.reference = sum((self._random_phones(*span) for span in pairwise(self.times)), ())
        self.alignment = np.int32(sum((phone.string for phone in self.reference), ()))
        self.loglikes = 2 * rng.standard_normal((self.times[-1], self.model.num_pdfs))

    def _ways(self, phone, variant, length):
        return ways_through(self.model, phone, variant, length, self.reordered, self.options)

    def _random_phones(self, start, stop):
        phones = []
        while start < stop:
            phone = self.rng.integers(1, 7)
            variant = self.rng.integers(2) * (3 <= phone <= 5)
            length = min(self.rng.integers(1, 7), stop - start)
            if ways := self._ways(phone, variant, length):
                phones.append(Phone(phone, variant, start, *ways[self.rng.integers(len(ways))]))
                start += length
        return tuple(phones)

    def lattice(self):
        arcs = [(e.source, e.target, e.word, e.graph_cost, e.string) for e in self.edges]
        return make_lattice([*arcs, (self.end, END, 0, 0.0, ())], self.rng)

    def smeared_lattice(self):
        """The same paths with strings pushed across states, so that arcs end inside phones."""
        arcs = [[e.source, e.target, e.word, e.graph_cost, e.string] for e in self.edges]
        arcs.append([self.end, END, 0, 0.0, ()])
        fresh = self.end + 1
        for state in range(1, self.end + 1):
            leaving = [arc for arc in arcs if arc[0] == state]
            for arc in [arc for arc in arcs if arc[1] == state][1:]:
                kept = self.rng.integers(len(arc[4]) + 1)
                arcs += [[fresh, *other[1:4], arc[4][kept:] + other[4]] for other in leaving]
                arc[1], arc[4], fresh = fresh, arc[4][:kept], fresh + 1
        for arc in list(arcs):
            for _ in range(self.rng.integers(3)):
                kept = self.rng.integers(len(arc[4]) + 1)
                arcs.append([fresh, arc[1], 0, 0.0, arc[4][kept:]])
                arc[1], arc[4], fresh = fresh, arc[4][:kept], fresh + 1
        return make_lattice(arcs, self.rng)

    def _score(self, string, frame=0):
        pdfs = self.model.pdf[list(string)]
        return self.options.acoustic_scale * self.loglikes[frame + np.arange(len(pdfs)), pdfs].sum()

    def _aligned(self, phone):
        ways = self._ways(phone.phone, phone.variant, len(phone.string))
        lm_scale = self.options.lm_scale
        best = max(ways, key=lambda way: self._score(way[0], phone.frame) + lm_scale * way[1])
        return replace(phone, string=best[0], transitions=best[1])

    def _all_edges(self):
        edges = self.edges
        if self.options.realign:
            edges = [replace(e, phones=tuple(map(self._aligned, e.phones))) for e in edges]
        for a, b in {(e.source, e.target) for e in edges} if self.options.silence_arcs else ():
            start, stop, phone = self.times[a], self.times[b], self.options.silence_phones[0]
            if 0 < start < stop < self.times[-1] and self._ways(phone, 0, stop - start):
                silence = self._aligned(Phone(phone, 0, start, (0,) * (stop - start), 0))
                edges = [*edges, Edge(a, b, (silence,), self.options.silence_arc_cost, 0, True)]
        return edges

    def paths(self, allow_two_silences=False):
        """Return the string and the log-weight, before any boost, of every path."""
        edges, options = self._all_edges(), self.options

        def onward(node, after_added):
            yield from [((), 0.0)] * (node == self.end)
            for e in edges:
                if e.source == node and (allow_two_silences or not (e.added and after_added)):
                    own = -options.lm_scale * e.graph_cost - options.word_penalty * e.word
                    for string, weight in onward(e.target, e.added if e.phones else after_added):
                        yield e.string + string, own + weight

        return [(string, weight + self._score(string)) for string, weight in onward(0, False)]

    def _matches(self, strings, reference, default):
        name = default if self.options.accuracy_class == "auto" else self.options.accuracy_class
        classes = self.model.pdf if name == "senone" else self.model.phone
        if name == "monophone":
            classes = np.array([0, 1, 1, 3, 3, 5, 6])[classes]
        return classes[strings] == classes[reference]

    def expected(self):
        """Return the objective and the error signal, frames by pdfs."""
        options, model, reference = self.options, self.model, self.alignment
        if options.realign_reference:
            reference = np.int32(sum((self._aligned(p).string for p in self.reference), ()))
        strings, weights = map(np.array, zip(*self.paths(), strict=True))
        silent = np.isin(model.phone, options.silence_phones)
        if options.criterion == "mmi" or options.boost_any_criterion:
            wrong = ~self._matches(strings, reference, "phone") & ~silent[strings]
            weights += options.boost * wrong.sum(1)
        log_total = np.logaddexp.reduce(weights)
        posterior = np.exp(weights - log_total)
        visits, target = np.eye(model.num_pdfs)[model.pdf[strings]], np.eye(model.num_pdfs)
        target, occupancy = target[model.pdf[reference]], np.tensordot(posterior, visits, 1)

        if options.criterion == "none":
            return log_total, occupancy
        if options.criterion == "mmi":
            objective, signal = self._score(reference) - log_total, target - occupancy
        else:
            default = {"smbr": "senone", "mpfe": "phone"}[options.criterion]
            right = self._matches(strings, reference, default)
            if options.one_silence_class:
                right |= silent[strings] & silent[reference]
            else:
                right &= ~silent[strings]
            objective = posterior @ right.sum(1)
            signal = np.tensordot(posterior * (right.sum(1) - objective), visits, 1)
        signal = (1 - options.smoothing) * signal + options.smoothing * target
        if options.drop_frames:
            signal *= (occupancy * target).sum(1, keepdims=True) > options.drop_threshold
        objective += options.smoothing * (self._score(reference) - objective)
        return objective, signal


def make_lattice(arcs, rng=None):
    """From (source, target, word, graph cost, string), with state 0 first; `rng` shuffles."""
    count = max(max(arc[:2]) for arc in arcs) + 1
    names = np.append(rng.permutation(count) if rng else np.arange(count), END).astype(np.int32)
    shuffled = [arcs[i] for i in rng.permutation(len(arcs))] if rng else arcs
    source, target, word, cost, strings = zip(*shuffled, strict=True)
    return Lattice(
        int(names[0]), count, names[list(source)], names[list(target)], np.int32(word),
        np.float32(cost), np.zeros(len(arcs), np.float32),
        np.int32(np.cumsum([0, *map(len, strings)])), np.int32(sum(map(tuple, strings), ())),
    )  # fmt: skip


def evaluate(criterion, supervision, loglikes):
    """Return the outcome, and its signal as a matrix."""
    at = supervision.cells.frames(), criterion.pdf_of_label[supervision.cells.label]
    outcome = criterion.evaluate(supervision, loglikes[at])
    signal = np.zeros_like(loglikes)
    np.add.at(signal, at, outcome.signal)
    return outcome, signal
