"""Grammars, and the monophone graphs that decoding and alignment search."""

import math
import os
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import kaldifst

from kaldi_py.asr.fst import Arc, build_fst, read_fst, scratch_file
from kaldi_py.asr.lang import BACKOFF, Lang
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.io.streams import open_output, read_lines

_CONVERT_ARPA = (
    "import sys, kaldilm; "
    "kaldilm.arpa2fst(sys.argv[1], sys.argv[2], read_symbol_table=sys.argv[3], "
    "disambig_symbol=sys.argv[4])"
)


def unigram_grammar(transcripts: Iterable[list[int]], lang: Lang) -> kaldifst.StdVectorFst:
    """Return a loop over the lexicon, with add-one estimates for each word and for the end."""
    counts = Counter([0, *lang.vocabulary.values()])
    for words in transcripts:
        counts.update([*words, 0])
    total = counts.total()
    costs = {word: math.log(total / count) for word, count in counts.items()}
    end = costs.pop(0)
    return build_fst([(0, 0, word, word, cost) for word, cost in costs.items()], {0: end})


def arpa_grammar(rxfilename: str, lang: Lang) -> kaldifst.StdFst:
    """Convert an ARPA model. N-grams with a word that the lexicon lacks are named and dropped."""
    with scratch_file() as arpa, scratch_file() as fst, scratch_file() as words:
        # kaldilm would misread the user's own files if they had CRLF or a byte-order mark.
        words.write_bytes(os.fsencode("".join(f"{w} {id}\n" for w, id in lang.words.ids.items())))
        with open_output(str(arpa), False, atomic=False) as writer:
            last = 0
            for number, line in read_lines(rxfilename):
                writer.text("\n" * (number - last - 1) + line + "\n")
                last = number
        # kaldilm ends its process on a malformed file.
        arguments = [arpa, fst, words, BACKOFF]
        done = subprocess.run(
            [sys.executable, "-c", _CONVERT_ARPA, *map(str, arguments)],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2].removeprefix("[E] ")
            raise KaldiError(f"Cannot convert the ARPA model {rxfilename}: {cause}")
        sys.stderr.write(done.stderr)
        return read_fst(str(fst))


def hmm_transducer(
    model: TransitionModel, transition_scale: float, self_loop_scale: float, skipped: Sequence[int]
) -> kaldifst.StdVectorFst:
    """Map transition-ids to phones, and let the `skipped` phones through in no time.

    As in Kaldi's graphs, a state's self-loops come after the transition that leaves it. So each
    forward transition-id has a node, with that id as its number. Node 0 lies between phones.
    """
    phone, state, next_state = model.phone, model.hmm_state, model.next_state
    ids = range(1, model.num_ids + 1)
    loops = {model.tuple_index[id]: id for id in ids if next_state[id] == state[id]}
    forward = [id for id in ids if next_state[id] != state[id]]
    nodes_before = defaultdict(list)
    for id in forward:
        nodes_before[phone[id], next_state[id]].append(id)

    arcs: list[Arc] = [(0, 0, 0, symbol, 0.0) for symbol in skipped]
    for id in forward:
        loop = loops.get(model.tuple_index[id])
        leaving = math.log1p(-math.exp(model.log_probs[loop])) if loop else 0.0
        cost = -transition_scale * (model.log_probs[id] - leaving) - self_loop_scale * leaving
        if state[id] == 0:
            arcs.append((0, id, id, phone[id], cost))
        arcs += [(node, id, id, 0, cost) for node in nodes_before[phone[id], state[id]]]
        if loop:
            arcs.append((id, id, loop, 0, -self_loop_scale * model.log_probs[loop]))
        if next_state[id] == len(model.topology[phone[id]]) - 1:
            arcs.append((id, 0, 0, 0, 0.0))
    return build_fst(sorted(arcs), {0: 0.0})


def decoding_graph(
    lang: Lang, grammar: kaldifst.StdFst, transition_scale: float, self_loop_scale: float
) -> kaldifst.StdFst:
    spelled = kaldifst.compose(lang.lexicon(disambiguated=True), grammar)
    if not spelled.num_states:
        raise KaldiError(f"The grammar has no sentence that {lang.folder} can pronounce.")
    kaldifst.determinize_star(spelled, use_log=True)
    kaldifst.minimize_encoded(spelled)
    marks = lang.disambiguation_phones
    hmms = hmm_transducer(lang.transitions, transition_scale, self_loop_scale, marks)
    return kaldifst.compose(hmms, spelled)


class TranscriptGraphs:
    """Makes the graph of all the ways to say one transcript."""

    def __init__(self, lang: Lang, transition_scale: float, self_loop_scale: float) -> None:
        self._lexicon = lang.lexicon(disambiguated=False)
        self._hmms = hmm_transducer(lang.transitions, transition_scale, self_loop_scale, [])

    def __call__(self, words: list[int]) -> kaldifst.StdVectorFst:
        spelled = kaldifst.compose(self._lexicon, kaldifst.make_linear_acceptor(words))
        return kaldifst.compose(self._hmms, spelled)
