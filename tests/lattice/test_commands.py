"""The posterior commands against real Kaldi, in every input form, and on bad input."""

import gzip
import re

import numpy as np
import pytest
from support import DIGITS, Shell

from kaldi_py.hmm.transitions import read_transition_model
from kaldi_py.io.codecs import MATRIX, REAL
from kaldi_py.io.posteriors import POSTERIOR
from kaldi_py.io.tables import TableWriter, read_table

NUM_IDS = 500
SCALES = "--acoustic-scale=0.1 --lm-scale=0.9"
REFERENCE = "--model=$D/final.mdl --alignments=ark:$W/ali"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, kaldi_bin):
    """Twenty utterances, with the network's log-likelihoods."""
    folder = tmp_path_factory.mktemp("lattices")
    Shell(folder, kaldi_bin)("""
        lattice-copy "ark:gunzip -c $D/test/lat.ark.gz|" ark,scp:$PWD/all,all.scp
        head -20 all.scp | lattice-copy scp:- ark:lat
        gunzip -c $D/test/ali.ark.gz > ali
        subset-feats --n=20 ark:$D/test/feats.ark ark:- |
          nnet-am-compute --apply-log --divide-by-priors $D/final.mdl ark:- ark:loglikes
    """)
    return folder


@pytest.fixture
def both(ours, kaldi, inputs):
    ours.env["W"] = kaldi.env["W"] = str(inputs)
    return ours, kaldi


def table(path, codec=POSTERIOR):
    return dict(read_table(f"ark:{path}", codec))


def assert_same_posteriors(folder, tolerance=5e-4):
    actual, expected = table(folder / "ours"), table(folder / "kaldi")
    assert list(actual) == list(expected) and actual
    for key, posterior in actual.items():
        dense = posterior.dense(NUM_IDS)
        np.testing.assert_allclose(dense, expected[key].dense(NUM_IDS), atol=tolerance)
        assert posterior.ids.tolist() == dense.nonzero()[1].tolist(), "sorted, and without zeros"


def figures(result, start="Overall"):
    line = next(line for line in result.lines("LOG") if start in line).split(") ", 1)[1]
    number = r"-?\d[\d.e-]*"
    return re.sub(number, "#", line), [float(x) for x in re.findall(number, line)]


def assert_same_summary(actual, expected):
    assert figures(actual)[0] == figures(expected)[0]
    assert figures(actual)[1] == pytest.approx(figures(expected)[1], abs=2e-5)


FORMS = {
    "compact": "cp $W/lat in",
    "compact text": "lattice-copy ark:$W/lat ark,t:in",
    "plain": "lattice-copy --write-compact=false ark:$W/lat ark:in",
    "plain text": "lattice-copy --write-compact=false ark:$W/lat ark,t:in",
    "typed": r"lattice-copy ark:$W/lat ark,t:- | sed '1s/^/\xef\xbb\xbf/; s/$/\r/' > in",
    "renumbered": """lattice-copy ark:$W/lat ark,t:- |
        awk '/^[0-9]/ { $1 = 999 - $1; if (NF > 2) $2 = 999 - $2 } 1' > in""",
    "pushed": "lattice-push ark:$W/lat ark:in",
}


@pytest.mark.parametrize("form", FORMS)
def test_lattice_to_post(both, tmp_path, form):
    ours, kaldi = both
    kaldi(FORMS[form])
    expected = kaldi(f"lattice-to-post {SCALES} ark:$W/lat ark:kaldi ark:kaldi.like")
    assert_same_summary(ours(f"lattice-to-post {SCALES} ark:in ark:ours ark,t:ours.like"), expected)
    assert_same_posteriors(tmp_path)
    likes = table(tmp_path / "kaldi.like", REAL)
    assert table(tmp_path / "ours.like", REAL) == pytest.approx(likes, abs=1e-3)


def test_an_scp_of_gunzip_commands_and_any_number_of_threads(both, tmp_path):
    ours, kaldi = both
    kaldi("""
        head -20 $W/all.scp | awk '{print $1, "| gzip > " $1 ".gz"}' > out.scp
        lattice-copy ark:$W/lat scp:out.scp
        awk '{print $1, "gunzip -c " $1 ".gz |"}' out.scp > in.scp
        lattice-to-post scp:in.scp ark:kaldi
    """)
    ours("lattice-forward-backward --num-threads=3 scp:in.scp ark,t:ours")
    assert_same_posteriors(tmp_path)
    ours("""
        lattice-to-post --num-threads=1 ark:$W/all ark:one
        lattice-to-post --num-threads=4 scp:$W/all.scp ark:- | cmp - one
    """)


@pytest.mark.parametrize("command", ["lattice-to-smbr-post", "lattice-to-mpe-post"])
@pytest.mark.parametrize("options", ["", "--silence-phones=1 --one-silence-class"])
def test_accuracy_posteriors(both, tmp_path, command, options):
    ours, kaldi = both
    call = f"{command} {SCALES} {options} $D/final.mdl ark:$W/ali ark:$W/lat"
    assert_same_summary(ours(f"{call} ark:ours"), kaldi(f"{call} ark:kaldi"))
    assert_same_posteriors(tmp_path)


RESCORE = "lattice-rescore-mapped $D/final.mdl ark:$W/lat ark:$W/loglikes ark:- |"
BOOST = "lattice-boost-ali --b=0.2 --silence-phones=1 $D/final.mdl ark:- ark:$W/ali ark:- |"
TO_PDFS = "ark:- ark:- | post-to-pdf-post $D/final.mdl ark:- ark:kaldi"
CHAINS = {
    "--word-penalty=0.5 --model=$D/final.mdl": """
        lattice-add-penalty --word-ins-penalty=0.5 ark:- ark:- |
        lattice-to-post --acoustic-scale=0.1 ark:- ark:kaldi""",
    f"{REFERENCE} --criterion=smbr --boost=0.2 --silence-phones=1": f"""{BOOST}
        lattice-to-smbr-post --acoustic-scale=0.1 --silence-phones=1 $D/final.mdl ark:$W/ali \
        {TO_PDFS}""",
    f"{REFERENCE} --criterion=mpfe": f"""
        lattice-to-mpe-post --acoustic-scale=0.1 $D/final.mdl ark:$W/ali {TO_PDFS}""",
    f"{REFERENCE} --criterion=mmi --boost=0.2 --silence-phones=1 --drop-frames": f"""{BOOST}
        lattice-to-post --acoustic-scale=0.1 ark:- ark:- |
        post-to-pdf-post $D/final.mdl ark:- ark:- |
        sum-post --scale1=-1 --drop-frames ark:- \
          "ark:ali-to-pdf $D/final.mdl ark:$W/ali ark:- | ali-to-post ark:- ark:-|" ark:kaldi""",
}


@pytest.mark.parametrize("options", CHAINS)
def test_one_command_replaces_kaldis_chain(both, tmp_path, options):
    ours, kaldi = both
    kaldi(RESCORE + CHAINS[options])
    ours(
        f"lattice-forward-backward --acoustic-scale=0.1 --loglikes=ark:$W/loglikes {options} "
        "ark:$W/lat ark:ours"
    )
    assert_same_posteriors(tmp_path)


def test_realignment_keeps_the_decoders_best_path(both, tmp_path):
    """That path is the best of all, so it is also the best within its phones."""
    ours, kaldi = both
    kaldi("""
        latgen-faster-mapped --acoustic-scale=0.1 --beam=1000 --lattice-beam=0.01 $D/final.mdl \
          $D/HCLG.fst ark:$W/loglikes ark:- | lattice-1best --acoustic-scale=0.1 ark:- ark:best
        lattice-to-post --acoustic-scale=0.1 ark:best ark:kaldi ark:kaldi.like
    """)
    ours(
        "lattice-forward-backward --acoustic-scale=0.1 --model=$D/final.mdl --realign "
        "--loglikes=ark:$W/loglikes ark:best ark:ours ark:ours.like"
    )
    assert_same_posteriors(tmp_path)
    likes = table(tmp_path / "kaldi.like", REAL)
    assert table(tmp_path / "ours.like", REAL) == pytest.approx(likes, abs=2e-3)


def test_huge_totals_agree_forwards_and_backwards(both, inputs, tmp_path):
    ours, _ = both
    with TableWriter(f"ark:{tmp_path}/low", MATRIX) as writer:
        for key, loglikes in table(inputs / "loglikes", MATRIX).items():
            writer[key] = loglikes - np.float32(600_000 / len(loglikes))
    call = f"lattice-forward-backward {REFERENCE} --criterion=smbr"
    ours(f"{call} --loglikes=ark:$W/loglikes ark:$W/lat ark:kaldi")
    assert not ours(f"{call} --loglikes=ark:low ark:$W/lat ark:ours ark:like").lines("WARNING")
    assert max(table(tmp_path / "like", REAL).values()) < -590_000
    assert_same_posteriors(tmp_path, 5e-3)


GOOD = "0 1 5 1,2,2_1\n1 0,0,4\n"
BAD = {
    "empty": ("", "is empty"),
    "cycle": ("0 1 1 0,0,2\n1 2 1 0,0,2\n2 1 1 0,0,2\n2\n", "has a cycle"),
    "unfinished": ("0 1 1 0,0,2_1_4\n", "no path to a final state"),
    "unequal": ("0 1 1 0,0,2_1_4\n0 1 1 0,0,2\n1\n", "unequal lengths"),
    "nan": ("0 1 1 nan,0,2_1_4\n1\n", "NaN"),
    "kaldis_nan": ("0 1 1 0,BadNumber,2_1_4\n1\n", "NaN"),
    "enormous": ("0 1 1 1e30,0,2_1\n1 2 1 0,0,4\n1 2 1 1,0,3\n2\n", "too large"),
    "cancelling": ("0 1 1 1e20,0,2\n1 2 1 -1e20,0,1\n2 1,0,4\n", "forward and backward"),
    "frameless": ("0\n", "no frames"),
    "negative": ("0 1 1 0,0,2_-1_4\n1\n", "transition-id -1"),
    "huge": ("0 1 1 0,0,2_2000000000_4\n1\n", "transition-id 2000000000"),
}
BAD_WITH_A_MODEL = {
    "foreign": ("0 1 1 0,0,2_99999_4\n1\n", "transition-id 99999"),
    "short": ("0 1 1 0,0,2_1\n1\n", "2 frames and the alignment 3."),
    "subsampled": ("0 1 1 0,0,2\n1\n", "subsampled by 3"),
    "unaligned": (GOOD, "no alignment"),
}


@pytest.mark.parametrize(
    ("command", "bad"),
    [
        ("lattice-to-post", BAD),
        ("lattice-to-smbr-post --silence-phones=1 $D/final.mdl ark:ali", BAD | BAD_WITH_A_MODEL),
    ],
)
def test_bad_lattices_are_named_and_skipped(ours, tmp_path, command, bad):
    entries = "".join(f"{key}\n{text}\n" for key, (text, _) in bad.items())
    (tmp_path / "bad").write_text(entries)
    (tmp_path / "mixed").write_text(f"first\n{GOOD}\n{entries}last\n{GOOD}\n")
    keys = [key for key in ("first", *bad, "last") if key != "unaligned"]
    (tmp_path / "ali").write_text("".join(f"{key} 2 1 4\n" for key in keys))

    result = ours(f"{command} ark:mixed ark:out")
    assert list(table(tmp_path / "out")) == ["first", "last"]
    assert f"Done 2 lattices. Skipped {len(bad)}." in result.log
    for warning, (key, (_, cause)) in zip(result.lines("WARNING"), bad.items(), strict=True):
        assert f"Skipping {key}: " in warning and cause in warning
    assert ours.run(f"{command} ark:bad ark:out").status == 1
    assert ours.run(f"{command} ark:/dev/null ark:out").status == 1
    assert list(table(tmp_path / "out")) == ["first", "last"], "the earlier output stays"


def test_bad_log_likelihoods_are_named_and_skipped(ours, tmp_path):
    (tmp_path / "in").write_text("".join(f"{key}\n{GOOD}\n" for key in "abcdef"))
    with TableWriter(f"ark:{tmp_path}/loglikes", MATRIX) as writer:
        good = np.zeros((3, read_transition_model(str(DIGITS / "final.mdl")).num_pdfs), np.float32)
        matrices = good, good[:2], good[:, 1:], good + np.nan, good - np.inf
        for key, matrix in zip("abcde", matrices, strict=True):
            writer[key] = np.ascontiguousarray(matrix)
    result = ours(
        "lattice-forward-backward --model=$D/final.mdl --loglikes=ark:loglikes ark:in ark:o"
    )
    causes = "log-likelihoods 2", "columns", "NaN", "infinite score", "no log-likelihoods"
    assert all(c in line for c, line in zip(causes, result.lines("WARNING"), strict=True))
    assert list(table(tmp_path / "o")) == ["a"]
    assert len(result.log.splitlines()) == 1 + len(result.lines("WARNING") + result.lines("LOG"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--criterion=smbr", "--criterion needs --model and --alignments"),
        ("--model=$D/final.mdl --realign", "--realign needs --loglikes"),
        (
            "--model=m --alignments=ark:a --loglikes=ark:x --criterion=mmi --realign-reference",
            "--realign-reference needs --realign",
        ),
        ("--boost=0.1", "--boost needs --criterion"),
        ("--model=$D/final.mdl --loglikes=ark:x --silence-arcs", "needs --silence-phones"),
        ("--model=$D/final.mdl --silence-phones=999", "999, which is no phone"),
        ("--model=$D/tree", "expected <TransitionModel>"),
        ("--acoustic-scale=inf", "must be finite"),
    ],
)
def test_options_that_cannot_work_are_refused(ours, options, cause):
    assert cause in ours.error(f"lattice-forward-backward {options} ark:/dev/null ark:out")


def test_piped_log_likelihoods_do_not_pile_up(ours, tmp_path):
    frames, pdfs = 2000, read_transition_model(str(DIGITS / "final.mdl")).num_pdfs
    with TableWriter(f"ark:{tmp_path}/one", MATRIX) as writer:
        writer["_"] = np.zeros((frames, pdfs), np.float32)
    (tmp_path / "lat").write_text(f"_\n0 0,0,{'_'.join('1' * frames)}\n\n")
    (tmp_path / "copies").write_text("for i in $(seq $2); do printf $i; cat $1; done")

    def peak_bytes(count):
        script = f"""
            python -c 'import os, sys
pid = os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
print(*(lambda _, status, usage: (status, usage.ru_maxrss))(*os.wait4(pid, 0)))' \
            lattice-forward-backward --num-threads=1 --model=$D/final.mdl \
              "--loglikes=ark:sh copies one {count}|" "ark:sh copies lat {count}|" ark:/dev/null
        """
        status, kilobytes = map(int, ours(script).text.split())
        assert status == 0
        return 1024 * kilobytes

    peak_bytes(1)  # Compiling takes more memory than the job.
    assert peak_bytes(105) - peak_bytes(5) < 0.3 * 100 * 4 * frames * pdfs


def test_a_cut_archive_is_an_error_and_writes_nothing(ours, tmp_path):
    whole = gzip.decompress((DIGITS / "test/lat.ark.gz").read_bytes())
    (tmp_path / "in").write_bytes(whole[: len(whole) // 2])
    assert "ends too early" in ours.error("lattice-to-post ark:in ark:out")
    assert not (tmp_path / "out").exists()
