"""The transition model: what each transition-id in an alignment or a lattice stands for."""

import numpy as np

from kaldi_py.backend.arrays import F32, I32, ranges
from kaldi_py.errors import BadItem
from kaldi_py.hmm.topology import Topology
from kaldi_py.io.matrices import read_vector, write_array
from kaldi_py.io.streams import open_object
from kaldi_py.io.tokens import Reader, Writer

MAX_PDFS = 10_000_000


class TransitionModel:
    """The arrays `phone`, `hmm_state`, `next_state`, `pdf` and `log_probs` are indexed by
    transition-id. Those count from 1, so entry 0 means nothing.

    Each row of `tuples` is (phone, HMM state, forward pdf, self-loop pdf), and owns one
    transition-id for each transition out of that state. `tuple_index` leads back to the row.
    """

    def __init__(self, topology: Topology, tuples: I32, log_probs: F32) -> None:
        self.topology, self.tuples, self.log_probs = topology, tuples, log_probs
        # A tree has thousands of tuples, but few distinct (phone, state) pairs.
        pairs, pair_index = np.unique(_pair_keys(tuples), return_inverse=True)
        states = [topology[pair >> 32][pair & 0xFFFFFFFF] for pair in pairs.tolist()]
        fan_out = np.array([len(state.transitions) for state in states])
        targets = np.array([to for state in states for to, _ in state.transitions], np.int32)
        first = np.cumsum(fan_out) - fan_out

        def by_id(values: np.ndarray) -> I32:
            return np.concatenate([[0], values]).astype(np.int32)

        self.tuple_index = by_id(np.repeat(np.arange(len(tuples)), fan_out[pair_index]))
        self.next_state = by_id(targets[ranges(first[pair_index], fan_out[pair_index])])
        phone, state, forward_pdf, self_loop_pdf = tuples[self.tuple_index[1:]].T
        self.phone, self.hmm_state = by_id(phone), by_id(state)
        self.pdf = by_id(np.where(self.next_state[1:] == state, self_loop_pdf, forward_pdf))
        self.num_pdfs = int(tuples[:, 2:].max()) + 1

    @property
    def num_ids(self) -> int:
        return len(self.pdf) - 1

    def check_ids(self, ids: I32, owner: str) -> None:
        """Raise BadItem unless all the transition-ids belong to this model."""
        for extreme in (ids.min(), ids.max()) if len(ids) else ():
            if not 1 <= extreme <= self.num_ids:
                raise BadItem(
                    f"the {owner} has transition-id {extreme}, but the model's are 1 to "
                    f"{self.num_ids}; was it made with another tree?"
                )

    @staticmethod
    def read(reader: Reader) -> "TransitionModel":
        reader.expect("<TransitionModel>")
        topology = Topology.read(reader)
        tag = reader.expect("<Triples>", "<Tuples>")
        columns = [0, 1, 2, 2] if tag == "<Triples>" else [0, 1, 2, 3]
        width = columns[-1] + 1
        tuples = _read_ints(reader, reader.integer() * width, tag).reshape(-1, width)[:, columns]
        reader.expect("<LogProbs>")
        log_probs = read_vector(reader)
        reader.expect("</LogProbs>")
        reader.expect("</TransitionModel>")

        if not len(tuples) or tuples.min() < 0 or tuples[:, 2:].max() >= MAX_PDFS:
            raise reader.error(f"the transition model has no pdfs, or one outside 0 to {MAX_PDFS}")
        num_ids = 0
        pairs, counts = np.unique(_pair_keys(tuples), return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            phone, state = divmod(pair, 1 << 32)
            if phone not in topology.hmm_of_phone or state >= len(topology[phone]) - 1:
                raise reader.error(f"the topology has no state {state} for phone {phone}")
            num_ids += count * len(topology[phone][state].transitions)
        if len(log_probs) != num_ids + 1:
            raise reader.error(f"{num_ids} transitions have {len(log_probs) - 1} probabilities")
        return TransitionModel(topology, tuples, log_probs)

    def write(self, writer: Writer) -> None:
        name, width = ("Tuples", 4) if self.topology.has_self_loop_pdfs else ("Triples", 3)
        writer.token("<TransitionModel>")
        writer.newline()
        self.topology.write(writer)
        writer.token(f"<{name}>")
        writer.integer(len(self.tuples))
        writer.newline()
        rows = self.tuples[:, :width]
        for line in [rows] if writer.binary else rows:
            writer.ints(line)
            writer.newline()
        for token in f"</{name}>", "<LogProbs>":
            writer.token(token)
            writer.newline()
        write_array(writer, self.log_probs)
        for token in "</LogProbs>", "</TransitionModel>":
            writer.token(token)
            writer.newline()


def read_transition_model(rxfilename: str) -> TransitionModel:
    """Read the transition model that a GMM or network model file begins with."""
    with open_object(rxfilename) as reader:
        return TransitionModel.read(reader)


def _read_ints(reader: Reader, count: int, tag: str) -> I32:
    """Read the integers and the closing tag; as text in one piece, since there are thousands."""
    if reader.binary:
        values = reader.ints(count)
        reader.expect(f"</{tag[1:]}")
        return values
    words = reader.until(b"<")[0].split()
    reader.expect(f"/{tag[1:]}")
    if len(words) != count:
        raise reader.error(f"{tag} should hold {count} numbers, but has {len(words)}")
    return reader.parse(words, np.int32)


def _pair_keys(tuples: I32) -> np.ndarray:
    return tuples[:, 0].astype(np.int64) << 32 | tuples[:, 1]
