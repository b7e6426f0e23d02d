"""Reading nnet3's examples."""

import io

import numpy as np
import pytest

from kaldi_py.errors import KaldiError
from kaldi_py.io.tables import read_table
from kaldi_py.io.tokens import Reader
from kaldi_py.train.nnet3.examples import NNET3_EXAMPLE, dense

TEXT = (
    "key <Nnet3Eg> <NumIo> 1 <NnetIo> output <I1V> 3 <I1> 0 -124 0 <I1> 0 1 0 <I1> 2 70000 -3 "
    "rows=3 dim=4 [ 1 0.25 3 -2 ] dim=4 [ ] dim=4 [ 0 1 ]\n</NnetIo> </Nnet3Eg> "
)


def read(path):
    return [example for _, example in read_table(f"ark:{path}", NNET3_EXAMPLE)]


def parse(data, chunk=1 << 20):
    file = io.BytesIO(data.partition(b" ")[2])
    reader = Reader(lambda size: file.read(min(size, chunk)), "egs")
    reader.detect_binary()
    return NNET3_EXAMPLE.read(reader)


@pytest.fixture
def forms(kaldi):
    return TEXT.encode(), kaldi("nnet3-copy-egs ark:- ark:-", stdin=TEXT.encode()).stdout


@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_sparse_rows_and_indexes(forms, chunk):
    for data in forms:
        rows = parse(data, chunk)["output"]
        assert rows.indexes.tolist() == [[0, -124, 0], [0, 1, 0], [2, 70000, -3]]
        assert dense(rows.matrix).tolist() == [[0, 0.25, 0, -2], [0, 0, 0, 0], [1, 0, 0, 0]]


def test_compressed_examples_equal_kaldis_text(kaldi, made, tmp_path):
    kaldi(
        f"nnet3-subset-egs --n=9 ark:{made}/1.egs ark:binary; nnet3-copy-egs ark:binary ark,t:text"
    )
    assert b"CM" in (tmp_path / "binary").read_bytes()
    for binary, text in zip(read(tmp_path / "binary"), read(tmp_path / "text"), strict=True):
        for name in "input", "output":
            assert (binary[name].indexes == text[name].indexes).all()
            assert dense(binary[name].matrix) == pytest.approx(dense(text[name].matrix), abs=1e-4)


def test_every_cut_is_an_error(forms):
    for data in forms:
        for size in range(4, len(data) - 1):
            with pytest.raises(KaldiError):
                parse(data[:size])


def test_damage_gives_an_error_or_a_valid_example(forms):
    random, refused = np.random.default_rng(0), 0
    for data in forms * 500:
        damaged = bytearray(data)
        damaged[random.integers(4, len(data))] = random.choice([0, 4, 45, 57, 127, 128, 255])
        try:
            example = parse(bytes(damaged))
        except KaldiError:
            refused += 1
            continue
        for rows in example.values():
            assert len(rows.indexes) == rows.matrix.shape[0]
            assert ((rows.matrix.column >= 0) & (rows.matrix.column < rows.matrix.shape[1])).all()
    assert refused > 500
