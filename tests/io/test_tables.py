"""Table forms and flags, with Kaldi's copy-feats and copy-int-vector on the other side."""

import gzip
import pickle

import numpy as np
import pytest

from kaldi_py.errors import KaldiError
from kaldi_py.io.codecs import INT_VECTOR, MATRIX, VECTOR
from kaldi_py.io.streams import read_lines
from kaldi_py.io.tables import RandomTable, TableWriter, read_table

MATRICES = {
    key: np.random.default_rng(rows).normal(size=(rows, 4)).astype(np.float32)
    for key, rows in [("a", 12), ("b", 1), ("c", 30), ("zoë", 9)]
}


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ark,scp:m.ark,m.scp", MATRIX, MATRICES)


def write(wspecifier, codec, values):
    with TableWriter(wspecifier, codec) as table:
        for key, value in values.items():
            table[key] = value


def assert_table(rspecifier, expected, codec=MATRIX, tolerance=1e-6):
    actual = dict(read_table(rspecifier, codec))
    assert list(actual) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, atol=tolerance)


@pytest.mark.parametrize(
    "rspecifier", ["ark:m.ark", "scp:m.scp", "ark,s,cs,o,bg:cat m.ark |", "b,scp,p:cat m.scp|"]
)
def test_reading_in_order_and_by_key(rspecifier):
    assert_table(rspecifier, MATRICES)
    with RandomTable(rspecifier, MATRIX) as table:
        assert table.get("b").shape == (1, 4)
        assert table.get("bb") is None
        np.testing.assert_array_equal(table.get("c"), MATRICES["c"])
        assert list(table.other_keys()) == ["a", "zoë"]


def test_kaldi_writes_the_same_bytes(kaldi, tmp_path):
    kaldi("copy-feats scp:m.scp ark,scp:k.ark,k.scp")
    assert (tmp_path / "k.ark").read_bytes() == (tmp_path / "m.ark").read_bytes()
    assert (tmp_path / "k.scp").read_text() == (tmp_path / "m.scp").read_text().replace("m.", "k.")


def test_text_goes_both_ways(kaldi):
    write("ark,t:| gzip >m.gz", MATRIX, MATRICES)
    kaldi("copy-feats 'ark:gunzip -c m.gz |' ark,t:k.txt")
    assert_table("ark:k.txt", MATRICES)


@pytest.mark.parametrize("method", [1, 2, 3, 5])
def test_compressed_matrices(kaldi, method):
    kaldi(f"copy-feats --compress=true --compression-method={method} ark:m.ark ark:c.ark")
    kaldi("copy-feats ark:c.ark ark:plain.ark")
    assert_table("ark:c.ark", dict(read_table("ark:plain.ark", MATRIX)), tolerance=1e-4)


@pytest.mark.parametrize("flag", ["b", "t"])
@pytest.mark.parametrize(
    ("program", "codec", "dtype"),
    [("copy-int-vector", INT_VECTOR, np.int32), ("copy-vector", VECTOR, np.float32)],
)
def test_vectors_go_both_ways(kaldi, flag, program, codec, dtype):
    values = {"a": np.array([3, -1, 7], dtype), "empty": np.zeros(0, dtype), "z": np.ones(1, dtype)}
    write(f"ark,{flag}:v", codec, values)
    kaldi(f"{program} ark:v ark,{flag}:k")
    assert_table("ark:k", values, codec)


def test_ranges_match_kaldi(kaldi, tmp_path):
    place = (tmp_path / "m.scp").read_text().split()[1]
    ranges = ["2:5", "0:0,1:2", ":,3:3", "9:13"]
    (tmp_path / "r.scp").write_text("".join(f"k{i} {place}[{r}]\n" for i, r in enumerate(ranges)))
    kaldi("copy-feats scp:r.scp ark:r.ark")
    assert_table("scp:r.scp", dict(read_table("ark:r.ark", MATRIX)))


def test_an_scp_can_say_where_to_write(tmp_path):
    (tmp_path / "w.scp").write_text("".join(f"{key} my {key}.mat\n" for key in MATRICES))
    write("scp:w.scp", MATRIX, MATRICES)
    assert_table("scp:w.scp", MATRICES)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b" ", b"\t"),
        lambda text: b"\n" + text.replace(b"\n", b"\n\n"),
        bytes.rstrip,
    ],
)
def test_typed_files_read_like_clean_ones(tmp_path, retype):
    alignments = {"a": np.array([1, 2], np.int32), "zoë": np.array([3], np.int32)}
    write("ark,t:m.txt", MATRIX, MATRICES)
    write("ark,t:ali.txt", INT_VECTOR, alignments)
    for name in ("m.txt", "m.scp", "ali.txt"):
        (tmp_path / name).write_bytes(retype((tmp_path / name).read_bytes()))
    assert_table("ark:m.txt", MATRICES)
    assert_table("scp:m.scp", MATRICES)
    assert_table("ark:ali.txt", alignments, INT_VECTOR)


def test_permissive_tables_skip_what_is_broken(tmp_path):
    (tmp_path / "p.scp").write_text("lost nowhere.ark:3\n" + (tmp_path / "m.scp").read_text())
    assert_table("scp,p:p.scp", MATRICES)
    assert [key for key, _ in read_table("ark,p:head -c 300 m.ark |", MATRIX)] == ["a", "b"]
    with pytest.raises(KaldiError, match=r"Entry lost.*No such file"):
        list(read_table("scp:p.scp", MATRIX))


def test_a_cut_archive_never_gives_a_shorter_value(tmp_path):
    data = (tmp_path / "m.ark").read_bytes()
    for size in range(2, 200):
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(KaldiError, match="cut"):
            list(read_table("ark:cut", MATRIX))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (b"\0BFM \4\xff\xff\xff\x7f\4\xff\xff\xff\x7f", "cut short"),
        (b"\0BPKL" + pickle.dumps([1.0]), "expected a matrix"),
        (b"PKL" + pickle.dumps([1.0]), r"expected \["),
        (b"[ 1 2\n 3 ]", "columns changed from 2 to 1 at row 2"),
    ],
)
def test_bad_entries_are_named(tmp_path, entry, cause):
    (tmp_path / "bad").write_bytes(b"utt7 " + entry)
    with pytest.raises(KaldiError, match=f"entry utt7: .*{cause}"):
        list(read_table("ark:cat bad |", MATRIX))


def test_broken_promises_of_order_are_errors():
    write("ark:r.ark", MATRIX, dict(reversed(MATRICES.items())))
    with RandomTable("ark,s:r.ark", MATRIX) as table, pytest.raises(KaldiError, match="not sorted"):
        table.get("zz")
    with RandomTable("ark,cs:m.ark", MATRIX) as table, pytest.raises(KaldiError, match="flag cs"):
        table.get("c"), table.get("a")


def test_a_failure_leaves_the_earlier_table():
    with pytest.raises(KaldiError, match="cannot be a key"):
        write("ark,scp:m.ark,m.scp", MATRIX, {"fine": MATRICES["a"], "two words": MATRICES["a"]})
    assert_table("scp:m.scp", MATRICES)


def test_an_archive_is_complete_before_its_script_line_reaches_a_pipe(tmp_path):
    write("ark,scp:new.ark,| read line; wc -c <new.ark >size; cat >/dev/null", MATRIX, MATRICES)
    assert int((tmp_path / "size").read_text()) > MATRICES["a"].nbytes


def test_an_empty_table_cannot_be_looked_up_unless_permissive():
    with RandomTable("ark,p:/dev/null", MATRIX) as table:
        assert table.get("a") is None
    with RandomTable("ark:/dev/null", MATRIX) as table, pytest.raises(KaldiError, match="empty"):
        table.get("a")


def test_a_look_up_notices_a_late_failure_but_does_not_read_a_pipe_to_its_end():
    failing = RandomTable("ark:cat m.ark; exit 3 |", MATRIX)
    with pytest.raises(KaldiError, match="exit status 3"), failing:
        failing.get("zoë")
    with RandomTable("ark:while cat m.ark; do :; done |", MATRIX) as endless:
        assert endless.get("a").shape == (12, 4)


@pytest.mark.parametrize(
    ("wspecifier", "cause"),
    [
        ("ark:gzip -c |", "starts with the"),
        ("ark:new/", "folder"),
        ("ark,scp:same,same", "two file names"),
    ],
)
def test_mistyped_outputs_make_no_file(tmp_path, wspecifier, cause):
    with pytest.raises(KaldiError, match=cause):
        write(wspecifier, MATRIX, MATRICES)
    assert {path.name for path in tmp_path.iterdir()} == {"m.ark", "m.scp"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [(gzip.compress(b"a 1", mtime=0), "gunzip"), ("a".encode("utf-16"), "UTF-16")],
)
def test_gzip_and_utf16_are_recognised(tmp_path, data, cause):
    (tmp_path / "table").write_bytes(data)
    with pytest.raises(KaldiError, match=cause):
        list(read_table("ark:table", INT_VECTOR))


def test_a_lone_carriage_return_never_joins_two_lines(tmp_path):
    (tmp_path / "cr.scp").write_bytes((tmp_path / "m.scp").read_bytes().replace(b"\n", b"\r"))
    assert_table("scp:cr.scp", MATRICES)
    (tmp_path / "cr.ark").write_bytes(b"1 2 3\r4 5 6\r")
    with pytest.raises(KaldiError, match="carriage return"):
        list(read_table("ark:cr.ark", INT_VECTOR))


def test_a_line_of_any_white_space_is_blank(tmp_path):
    (tmp_path / "lines").write_text("a\n\u00a0\n \x1e\u3000\t\nb\n", "utf-8")
    assert list(read_lines(str(tmp_path / "lines"))) == [(1, "a"), (4, "b")]
