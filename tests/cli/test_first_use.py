"""Kernels are compiled once and kept."""

import pytest

JOB = "lattice-to-post 'ark:gunzip -c $D/test/lat.ark.gz |'"
COMPILING = "Compiling kernels for first use"


@pytest.fixture
def cold(ours, tmp_path):
    ours.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return ours


def test_twenty_jobs_share_a_cold_cache_and_a_damaged_entry_is_rebuilt(cold, tmp_path):
    first = cold(f"seq 20 | xargs -P 20 -I N {JOB} ark:post.N")
    assert COMPILING in first.log
    assert COMPILING not in cold(f"{JOB} ark:post.warm").log
    entry = min((tmp_path / "cache/kaldi_py").iterdir())
    entry.write_bytes(entry.read_bytes()[:-100])
    assert COMPILING in cold(f"{JOB} ark:post.mended").log
    outputs = [path.read_bytes() for path in tmp_path.glob("post.*")]
    assert outputs == outputs[:1] * 22


def test_a_cache_that_cannot_be_written_only_costs_time(cold, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert cold(f"{JOB} ark:-").stdout == cold(f"unset XDG_CACHE_HOME; {JOB} ark:-").stdout
