"""Lattices, posteriors and transition models as files, against real Kaldi."""

import contextlib
import io

import numpy as np
import pytest
from lattice.enumeration import Case, random_model
from support import DIGITS

from kaldi_py.errors import KaldiError
from kaldi_py.hmm.transitions import TransitionModel, read_transition_model
from kaldi_py.io.posteriors import POSTERIOR, Posterior
from kaldi_py.io.streams import create_object
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.io.tokens import Reader, Writer
from kaldi_py.lattice.criteria import Criterion, Occupancy
from kaldi_py.lattice.files import LATTICE
from kaldi_py.lattice.lattice import END
from kaldi_py.lattice.options import CriterionOptions
from kaldi_py.lattice.text_form import read_text

LATTICES = f"ark:gunzip -c '{DIGITS}/test/lat.ark.gz' |"


def copy(rspecifier, wspecifier, codec):
    with TableWriter(wspecifier, codec) as writer:
        for key, value in read_table(rspecifier, codec):
            writer[key] = value


@pytest.mark.parametrize("source", ["ark", "ark,t"])
@pytest.mark.parametrize("target", ["ark", "ark,t"])
def test_kaldi_reads_our_copy_of_a_lattice(kaldi, tmp_path, source, target):
    kaldi(f'lattice-copy "{LATTICES}" {source}:in')
    copy(f"ark:{tmp_path}/in", f"{target}:{tmp_path}/out", LATTICE)
    assert kaldi("lattice-copy ark:out ark,t:-").text == kaldi("lattice-copy ark:in ark,t:-").text


def test_text_lattices_are_written_as_kaldi_writes_them(kaldi, tmp_path):
    kaldi(f'lattice-copy "{LATTICES}" ark,t:kaldi')
    copy(LATTICES, f"ark,t:{tmp_path}/ours", LATTICE)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "kaldi").read_bytes()


def from_text(text, chunk=1 << 16):
    file = io.BytesIO(text.encode())
    return read_text(Reader(lambda _: file.read(chunk), "typed"))


TYPED = "0 1 7 1.5,-2e3,3_12345678_123456789\n0 1 0\n1 2 9 8 0,1\n1 2 0 8\n2 3 +4 0,0,\n3 1,2,5\n"


@pytest.mark.parametrize("chunk", [1, 1 << 16])
@pytest.mark.parametrize(
    "text",
    [
        TYPED + "\nnext",
        TYPED.rstrip(),
        TYPED.replace(" ", "\t").replace("\n", "\r\n") + " \r\nnext",
        " " + TYPED.replace(" ", " \t ").replace("\n", "\t\n "),
    ],
)
def test_every_kind_of_line_however_it_is_typed(text, chunk):
    lattice = from_text(text, chunk)
    assert (lattice.start, lattice.num_states) == (0, 4)
    assert lattice.source.tolist() == [0, 0, 1, 1, 2, 3]
    assert lattice.target.tolist() == [1, 1, 2, 2, 3, END]
    assert lattice.word.tolist() == [7, 0, 8, 8, 4, 0]
    assert lattice.graph_cost.tolist() == [1.5, 0, 0, 0, 0, 1]
    assert lattice.acoustic_cost.tolist() == [-2000, 0, 1, 0, 0, 2]
    assert lattice.lengths.tolist() == [3, 0, 1, 0, 0, 1]
    assert lattice.tids.tolist() == [3, 12345678, 123456789, 9, 5]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *[
            (line, f"expected an arc of a lattice, but found '{line}'")
            for line in ("0 1", "0 1 2 3 4", "0 1 2 3 0,0,4", "0 1_2 3", "0 1,2_3", "0 1,2,3,4")
        ],
        ("0 1,2 3,4", "expected an arc"),
        ("0 1 2 0,0,3_", "expected an integer, but found nothing"),
        ("0 1 2:", "expected an integer, but found '2:'"),
        ("0 1 2 0,0,3000000000", "expected an integer"),
        ("0 1 2 x,0", "expected a number, but found 'x'"),
        ("0 -1 2", "negative number"),
        ("1 0,5", "two final weights"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(KaldiError, match=cause):
        from_text(f"0 1 1\n{line}\n1\n")


def test_large_state_numbers_cost_no_memory():
    lattice = from_text("2000000000 5 1\n5\n")
    assert (lattice.start, lattice.num_states, lattice.target.tolist()) == (1, 2, [0, END])


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_posteriors_are_copied_byte_for_byte(kaldi, tmp_path, form):
    kaldi(f"""
        lattice-to-post --acoustic-scale=0.1 "{LATTICES}" {form}:in
        ali-to-post "ark:gunzip -c $D/test/ali.ark.gz|" {form}:- >> in
        printf 'none \nholes [ ] [ 3 -0.5 1 2 ] [ ] [ ]\n' | copy-post ark:- {form}:- >> in
    """)
    copy(f"ark:cat {tmp_path}/in |", f"{form}:{tmp_path}/out", POSTERIOR)
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("kind", ["triples", "tuples"])
def test_transition_models(kaldi, tmp_path, binary, kind):
    model = read_transition_model(str(DIGITS / "final.mdl"))
    if kind == "tuples":
        model = random_model(np.random.default_rng(0))
    with create_object(str(tmp_path / "ours"), binary) as writer:
        model.write(writer)
    ids = " ".join(map(str, range(1, model.num_ids + 1)))
    kaldi(f"copy-transition-model --binary={str(binary).lower()} ours kaldi")
    assert (tmp_path / "kaldi").read_bytes().split() == (tmp_path / "ours").read_bytes().split()
    again = read_transition_model(str(tmp_path / "kaldi"))
    pdfs = kaldi(f"echo key {ids} | ali-to-pdf ours ark:- ark,t:-").text.split()[1:]
    assert again.pdf[1:].tolist() == list(map(int, pdfs))
    phones = kaldi(f"echo key {ids} | ali-to-phones --per-frame ours ark:- ark,t:-").text.split()
    assert again.phone[1:].tolist() == list(map(int, phones[1:]))


def mutants(write, binary, count=250):
    file, rng = io.BytesIO(), np.random.default_rng(0)
    write(Writer(file.write, binary))
    for _ in range(count):
        data = np.frombuffer(file.getvalue(), np.uint8).copy()
        values = [0, 1, 2, 5, 127, 255] if binary else list(b"0123459-_, \n[]e")
        data[rng.integers(len(data), size=2)] = rng.choice(values, 2)
        kept = data[: rng.integers(len(data)) if rng.random() < 0.1 else None]
        reader = Reader(io.BytesIO(kept.tobytes()).read, "mutant")
        reader.binary = binary
        yield reader


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("damaged", ["lattice", "model", "posterior"])
def test_damage_gives_a_result_or_our_own_error(binary, damaged):
    options = CriterionOptions(realign=True, silence_arcs=True, silence_phones=(1,))
    case = Case(1, options)
    lattice, done = case.smeared_lattice(), 0
    posterior = Posterior(np.int32([0, 2, 2, 3]), np.int32([1, 7, 4]), np.float32([0.5, 0.5, 1]))
    write = {
        "lattice": lambda writer: LATTICE.write(writer, lattice),
        "model": case.model.write,
        "posterior": lambda writer: POSTERIOR.write(writer, posterior),
    }[damaged]
    usual = Criterion(case.model, options)
    for reader in mutants(write, binary):
        with contextlib.suppress(KaldiError):
            if damaged == "posterior":
                read = POSTERIOR.read(reader)
                assert read.frame_start[-1] == len(read.ids) == len(read.weights)
            else:
                criterion, read = usual, lattice
                if damaged == "lattice":
                    read = LATTICE.read(reader)
                    Occupancy(CriterionOptions()).prepare(read)
                else:
                    criterion = Criterion(TransitionModel.read(reader), options)
                supervision = criterion.prepare(read, case.alignment)
                criterion.evaluate(supervision, np.zeros(len(supervision.cells)))
            done += 1
    assert 0 < done < 250
