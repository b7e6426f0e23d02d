"""The HMM of each phone: its states, their pdf classes and their transitions."""

from dataclasses import dataclass

import numpy as np

from kaldi_py.io.tokens import Reader, Writer

NO_PDF = -1
MAX_PHONE = 1_000_000


@dataclass(frozen=True)
class HmmState:
    forward_pdf_class: int
    self_loop_pdf_class: int
    transitions: tuple[tuple[int, float], ...]
    """(destination state, probability)."""


Hmm = tuple[HmmState, ...]
"""State 0 is the first; the last state is final, and has no pdf and no transitions."""


@dataclass(frozen=True)
class Topology:
    hmms: tuple[Hmm, ...]
    hmm_of_phone: dict[int, int]

    def __getitem__(self, phone: int) -> Hmm:
        return self.hmms[self.hmm_of_phone[phone]]

    @property
    def has_self_loop_pdfs(self) -> bool:
        """Whether a self-loop can have a pdf of its own, as in chain models."""
        return any(s.forward_pdf_class != s.self_loop_pdf_class for hmm in self.hmms for s in hmm)

    @staticmethod
    def read(reader: Reader) -> "Topology":
        reader.expect("<Topology>")
        topology = _read_binary(reader) if reader.binary else _read_text(reader)
        for phone, index in topology.hmm_of_phone.items():
            if not (0 < phone <= MAX_PHONE and 0 <= index < len(topology.hmms)):
                raise reader.error(f"phone {phone} has no HMM or is outside 1 to {MAX_PHONE}")
        for hmm in topology.hmms:
            if len(hmm) < 2 or hmm[-1].transitions:
                raise reader.error("an HMM does not end in a state without transitions")
            if any(not 0 <= to < len(hmm) for state in hmm for to, _ in state.transitions):
                raise reader.error("an HMM has a transition to a state that it lacks")
        return topology

    def write(self, writer: Writer) -> None:
        writer.token("<Topology>")
        writer.newline()
        (self._write_binary if writer.binary else self._write_text)(writer)
        writer.token("</Topology>")
        writer.newline()

    def _write_binary(self, writer: Writer) -> None:
        phones = sorted(self.hmm_of_phone)
        writer.int_vector(phones)
        writer.int_vector([self.hmm_of_phone.get(p, -1) for p in range(phones[-1] + 1)])
        two_classes = self.has_self_loop_pdfs
        writer.ints([-1] * two_classes + [len(self.hmms)])
        for hmm in self.hmms:
            writer.integer(len(hmm))
            for state in hmm:
                writer.ints([state.forward_pdf_class] + [state.self_loop_pdf_class] * two_classes)
                writer.integer(len(state.transitions))
                for to, probability in state.transitions:
                    writer.integer(to)
                    writer.real(probability)

    def _write_text(self, writer: Writer) -> None:
        two_classes = self.has_self_loop_pdfs
        for index, hmm in enumerate(self.hmms):
            phones = " ".join(str(p) for p, i in sorted(self.hmm_of_phone.items()) if i == index)
            writer.text(f"<TopologyEntry> \n<ForPhones> \n{phones} \n</ForPhones> \n")
            for number, state in enumerate(hmm):
                writer.token(f"<State> {number}")
                if state.forward_pdf_class != NO_PDF and two_classes:
                    writer.token(f"<ForwardPdfClass> {state.forward_pdf_class}")
                    writer.token(f"<SelfLoopPdfClass> {state.self_loop_pdf_class}")
                elif state.forward_pdf_class != NO_PDF:
                    writer.token(f"<PdfClass> {state.forward_pdf_class}")
                for to, probability in state.transitions:
                    writer.token(f"<Transition> {to}")
                    writer.real(probability)
                writer.text("</State> \n")
            writer.text("</TopologyEntry> \n")


def _read_binary(reader: Reader) -> Topology:
    phones, index_of_phone = reader.int_vector(), reader.int_vector()
    if not np.array_equal(phones, np.flatnonzero(index_of_phone != -1)):
        raise reader.error("the topology's two lists of phones disagree")
    count = reader.integer()
    two_classes = count == -1

    def read_state() -> HmmState:
        forward = reader.integer()
        self_loop = reader.integer() if two_classes else forward
        transitions = [(reader.integer(), reader.real()) for _ in range(reader.integer())]
        return HmmState(forward, self_loop, tuple(transitions))

    hmms = [
        tuple(read_state() for _ in range(reader.integer()))
        for _ in range(reader.integer() if two_classes else count)
    ]
    reader.expect("</Topology>")
    return Topology(tuple(hmms), {int(p): int(index_of_phone[p]) for p in phones})


def _read_text(reader: Reader) -> Topology:
    hmms: list[Hmm] = []
    hmm_of_phone: dict[int, int] = {}
    while reader.expect("<TopologyEntry>", "</Topology>") == "<TopologyEntry>":
        reader.expect("<ForPhones>")
        while reader.peek_token() != "</ForPhones>":
            if (phone := reader.integer()) in hmm_of_phone:
                raise reader.error(f"phone {phone} is listed twice in the topology")
            hmm_of_phone[phone] = len(hmms)
        reader.token()
        states: list[HmmState] = []
        while reader.expect("<State>", "</TopologyEntry>") == "<State>":
            reader.expect(str(len(states)))
            states.append(_read_text_state(reader))
        hmms.append(tuple(states))
    return Topology(tuple(hmms), hmm_of_phone)


def _read_text_state(reader: Reader) -> HmmState:
    forward = self_loop = NO_PDF
    transitions = []
    tags = "<PdfClass>", "<ForwardPdfClass>", "<Transition>", "</State>"
    while (tag := reader.expect(*tags)) != "</State>":
        if tag == "<Transition>":
            transitions.append((reader.integer(), reader.real()))
        else:
            forward = self_loop = reader.integer()
        if tag == "<ForwardPdfClass>":
            reader.expect("<SelfLoopPdfClass>")
            self_loop = reader.integer()
    return HmmState(forward, self_loop, tuple(transitions))
