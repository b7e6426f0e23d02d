"""A monophone system in Kaldi's `lang` folder: symbols, lexicon transducers and the HMMs."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

import kaldifst
import numpy as np

from kaldi_py.asr.fst import Arc, build_fst, read_fst, write_fst
from kaldi_py.asr.text import Symbols, fields, read_word_ids
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.topology import NO_PDF, HmmState, Topology
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.io.streams import create_object, open_object, open_output, read_lines

BACKOFF = "#0"
_RESERVED = re.compile(r"<eps>|<s>|</s>|#\d+")
_SELF_LOOP_PROBABILITY = 0.75

Entry = tuple[str, tuple[str, ...]]
"""A word and its phones."""


class Lang:
    """Reads the parts of a folder that `write_lang` made, as they are needed."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.words = Symbols(f"{folder}/words.txt")
        self.vocabulary = {w: id for w, id in self.words.ids.items() if not _RESERVED.fullmatch(w)}

    @cached_property
    def transitions(self) -> TransitionModel:
        with open_object(f"{self.folder}/trans.mdl") as reader:
            model = TransitionModel.read(reader)
            if len(np.unique(model.tuples[:, :2], axis=0)) < len(model.tuples):
                raise reader.error("it is not a monophone model")
        return model

    @cached_property
    def disambiguation_phones(self) -> list[int]:
        phones = Symbols(f"{self.folder}/phones.txt").ids
        return [id for phone, id in phones.items() if id and _RESERVED.fullmatch(phone)]

    def lexicon(self, disambiguated: bool) -> kaldifst.StdFst:
        return read_fst(f"{self.folder}/{'L_disambig' if disambiguated else 'L'}.fst")

    def read_transcripts(self, rspecifier: str) -> dict[str, list[int]]:
        return read_word_ids(rspecifier, self.vocabulary, self.folder)


def read_lexicon(rxfilename: str) -> list[Entry]:
    entries: dict[Entry, None] = {}
    for number, line in read_lines(rxfilename):
        word, *phones = fields(line)
        if not phones:
            raise KaldiError(f"{rxfilename}, line {number}: the word '{word}' has no phones.")
        if reserved := next(filter(_RESERVED.fullmatch, [word, *phones]), None):
            raise KaldiError(f"{rxfilename}, line {number}: the symbol '{reserved}' is reserved.")
        entries[word, tuple(phones)] = None
    if not entries:
        raise KaldiError(f"{rxfilename} has no words.")
    return list(entries)


def write_lang(
    folder: str, lexicon: list[Entry], silence: str, silence_probability: float, num_states: int
) -> TransitionModel:
    """Write the folder. Silence is phone 1, and every HMM state has a pdf of its own."""
    if fields(silence) != [silence] or _RESERVED.fullmatch(silence):
        raise KaldiError(f"'{silence}' cannot be the name of a phone.")
    real = [silence, *sorted({p for _, phones in lexicon for p in phones} - {silence})]
    # The optional silence counts as one more entry, since a word may begin like it.
    marks = _disambiguation_marks([phones for _, phones in lexicon] + [(silence,)])
    symbols = [f"#{k}" for k in range(max(marks) + 1)]
    phones = _numbered(["<eps>", *real, *symbols])
    words = _numbered(["<eps>", *sorted({word for word, _ in lexicon}), BACKOFF, "<s>", "</s>"])

    os.makedirs(f"{folder}/phones", exist_ok=True)
    for name, table in ("phones", phones), ("words", words):
        _write_lines(f"{folder}/{name}.txt", (f"{symbol} {id}" for symbol, id in table.items()))
    _write_lines(f"{folder}/phones/silence.csl", [phones[silence]])
    _write_lines(f"{folder}/phones/disambig.int", (phones[symbol] for symbol in symbols))

    plain = [(words[word], [phones[p] for p in spelling]) for word, spelling in lexicon]
    plain.append((0, [phones[silence]]))
    marked = [
        (word, spelling + [phones[f"#{mark}"]] * bool(mark))
        for (word, spelling), mark in zip(plain, marks, strict=True)
    ]
    backoff = (words[BACKOFF], phones[BACKOFF])
    write_fst(f"{folder}/L.fst", _lexicon_fst(plain, silence_probability, None))
    write_fst(f"{folder}/L_disambig.fst", _lexicon_fst(marked, silence_probability, backoff))

    model = _monophone_model(len(real), num_states)
    with create_object(f"{folder}/trans.mdl", True) as writer:
        model.write(writer)
    with create_object(f"{folder}/topo", False) as writer:
        model.topology.write(writer)
    _write_lines(f"{folder}/tree", _tree_lines(len(real), num_states))
    return model


def _numbered(symbols: list[str]) -> dict[str, int]:
    return {symbol: id for id, symbol in enumerate(symbols)}


def _write_lines(path: str, lines: Iterable[object]) -> None:
    with open_output(path, False) as writer:
        writer.text("".join(f"{line}\n" for line in lines))


def _disambiguation_marks(spellings: list[tuple[str, ...]]) -> list[int]:
    """Number from 1 each spelling that repeats or begins another; the others get 0."""
    ordered = sorted(spellings)
    ambiguous = {a for a, b in pairwise(ordered) if b[: len(a)] == a}
    seen: Counter[tuple[str, ...]] = Counter()
    marks = []
    for spelling in spellings:
        seen[spelling] += spelling in ambiguous
        marks.append(seen[spelling])
    return marks


def _lexicon_fst(
    entries: list[tuple[int, list[int]]], silence: float, backoff: tuple[int, int] | None
) -> kaldifst.StdVectorFst:
    """Words run from state 1 to state 0. The way back is free or through the entry of word 0."""
    arcs: list[Arc] = [(0, 1, 0, 0, -math.log1p(-silence))]
    num_states = 2
    for word, phones in entries:
        if not (word or silence):
            continue
        first, last, cost = (1, 0, 0.0) if word else (0, 1, -math.log(silence))
        path = [first, *range(num_states, num_states + len(phones) - 1), last]
        num_states += len(phones) - 1
        arcs.append((first, path[1], phones[0], word, cost))
        arcs += [(path[k], path[k + 1], phones[k], 0, 0.0) for k in range(1, len(phones))]
    if backoff:
        arcs.append((1, 1, backoff[1], backoff[0], 0.0))
    return build_fst(arcs, {1: 0.0})


def _monophone_model(num_phones: int, num_states: int) -> TransitionModel:
    stay, leave = _SELF_LOOP_PROBABILITY, 1 - _SELF_LOOP_PROBABILITY
    states = [HmmState(s, s, ((s, stay), (s + 1, leave))) for s in range(num_states)]
    hmm = (*states, HmmState(NO_PDF, NO_PDF, ()))
    topology = Topology((hmm,), dict.fromkeys(range(1, num_phones + 1), 0))
    pdf = np.arange(num_phones * num_states, dtype=np.int32)
    tuples = np.stack([pdf // num_states + 1, pdf % num_states, pdf, pdf], axis=1)
    return TransitionModel(topology, tuples, np.log([1] + [stay, leave] * len(pdf), dtype="f4"))


def _tree_lines(num_phones: int, num_states: int) -> Iterable[str]:
    """Yield the tree that Kaldi's graph tools ask for: a table by phone, then by pdf class."""
    yield f"ContextDependency 1 0 ToPdf TE 0 {num_phones + 1} ( NULL"
    for first in range(0, num_phones * num_states, num_states):
        leaves = " ".join(f"CE {first + state}" for state in range(num_states))
        yield f"TE -1 {num_states} ( {leaves} )"
    yield ") EndContextDependency"
