"""Graphs, alignment and decoding, against Kaldi's."""

import re

import numpy as np
import pytest

from kaldi_py.asr.fst import read_fst
from kaldi_py.errors import KaldiError

EXACT = "--acoustic-scale=0.1 --beam=200"
SCALES = "--transition-scale=1 --self-loop-scale=0.1"
TO_IDS = "awk 'NR == FNR {id[$1] = $2; next} {for (i = 2; i <= NF; i++) $i = id[$i]; print}'"
ARPA = """
\\data\\
ngram 1=6
ngram 2=3

\\1-grams:
-1.0 </s>
-99 <s> -0.3
-0.5 a -0.2
-0.9 ab -0.4
-0.7 two
-0.8 unpronounced

\\2-grams:
-0.1 <s> ab
-0.2 a two
-0.3 ab </s>

\\end\\
"""


@pytest.fixture(autouse=True)
def link_the_system(mono, tmp_path):
    for path in mono.iterdir():
        (tmp_path / path.name).symlink_to(path)


def likelihood(result):
    return float(re.search(r"log-likelihood per frame is (\S+)", result.log)[1])


def test_alignments_match_kaldi(ours, kaldi):
    actual = ours(f"align-mono {EXACT} lang ark:text ark:loglikes ark,t:-")
    expected = kaldi(
        f"{TO_IDS} lang/words.txt text | compile-train-graphs"
        " --read-disambig-syms=lang/phones/disambig.int lang/tree lang/trans.mdl"
        " lang/L_disambig.fst ark:- ark:- |"
        f"align-compiled-mapped {EXACT} {SCALES} lang/trans.mdl ark:- ark:loglikes ark,t:-"
    )
    assert actual.text.split() == expected.text.split()
    assert likelihood(actual) == pytest.approx(likelihood(expected), rel=1e-3)


def test_flat_start_spells_the_transcript_and_gives_kaldis_targets(ours, kaldi, tmp_path):
    flat = "align-mono --flat-start=true lang ark:text ark:loglikes ark:-"
    ours(f"{flat} >ali; {flat} | cmp - ali; ali-to-targets lang/trans.mdl ark:ali ark:a counts")
    phones = kaldi("ali-to-phones lang/trans.mdl ark:ali ark,t:-").text.splitlines()
    assert re.fullmatch(r"u1 (1 )?2 (1 )?2 3 (3 )?(1 )?3 4 (1 )?", phones[0])
    kaldi("ali-to-pdf lang/trans.mdl ark:ali ark:pdfs; ali-to-post ark:pdfs ark:- | cmp - a")
    counts = kaldi("analyze-counts --binary=false --counts-dim=12 ark:pdfs -").text
    assert (tmp_path / "counts").read_text().split() == counts.split()


def test_arpa_graph_decodes_as_kaldis_does(ours, kaldi, tmp_path):
    (tmp_path / "lm.arpa").write_text(ARPA.replace("\n", "\r\n"))
    made = ours("make-mono-graph --arpa=lm.arpa lang ours.fst")
    assert "unpronounced" in made.log
    kaldi(
        "tr -d '\\r' <lm.arpa |"
        "arpa2fst --disambig-symbol=#0 --read-symbol-table=lang/words.txt - |"
        "fsttablecompose lang/L_disambig.fst - | fstdeterminizestar --use-log=true |"
        "fstcomposecontext --context-size=1 --central-position=0"
        " --read-disambig-syms=lang/phones/disambig.int ilabels | fstarcsort >CLG.fst;"
        "make-h-transducer --disambig-syms-out=marks ilabels lang/tree lang/trans.mdl |"
        "fsttablecompose - CLG.fst | fstrmsymbols marks |"
        "add-self-loops --self-loop-scale=0.1 lang/trans.mdl >kaldi.fst"
    )
    decode = (
        f"latgen-faster-mapped {EXACT} lang/trans.mdl %s ark:loglikes ark:lat ark,t:- ark,t:ali"
    )
    actual, expected = (kaldi(decode % fst + "; cat ali") for fst in ("ours.fst", "kaldi.fst"))
    assert sorted(actual.text.splitlines()) == sorted(expected.text.splitlines())
    assert likelihood(actual) == pytest.approx(likelihood(expected), abs=1e-3)


def test_triphone_lattices_match_kaldi(ours, kaldi):
    kaldi(
        "subset-feats --n=25 ark:$D/test/feats.ark ark:- |"
        "nnet-am-compute --apply-log --divide-by-priors $D/final.mdl ark:- ark:scores"
    )
    arguments = "--beam=20 --lattice-beam=6 $D/final.mdl $D/HCLG.fst ark:scores"
    actual = ours(f"latgen-simple-mapped {arguments} ark:a ark,t:a.words ark,t:a.ali")
    expected = kaldi(f"latgen-faster-mapped {arguments} ark:b ark,t:b.words ark,t:b.ali")
    kaldi("cmp a.words b.words && cmp a.ali b.ali")
    assert likelihood(actual) == pytest.approx(likelihood(expected), abs=1e-5)
    totals = [
        kaldi(f"lattice-to-post --acoustic-scale=0.1 ark:{side} ark:/dev/null ark,t:-").text
        for side in "ab"
    ]
    np.testing.assert_allclose(*(np.array(t.split()[1::2], float) for t in totals), atol=0.02)
    sizes = kaldi("wc -c <a; wc -c <b").text.split()
    assert int(sizes[0]) < 1.1 * int(sizes[1])


def test_a_word_outside_the_lexicon_is_named(ours):
    for command in (
        "make-mono-graph --text=ark:- lang G",
        "align-mono lang ark:- ark:loglikes ark:a",
    ):
        error = ours.error(command, stdin=b"u1 a\nu2 a banana #0\n")
        assert "'banana' (utterance u2)" in error and "'#0'" in error


def test_a_typed_lexicon_gives_the_clean_folder(ours, mono):
    clean = (mono / "lexicon.txt").read_text()
    typed = "\ufeff" + clean.replace(" ", "\t ").replace("\n", "\r\n\r\n").strip()
    assert ours("make-mono-lang - typed; diff -r lang/ typed", stdin=typed.encode()).text == "12\n"


@pytest.mark.parametrize(
    ("command", "stdin", "cause"),
    [
        ("make-mono-lang - new", "a x\nb\n", "line 2"),
        ("make-mono-lang - new", "a #1\n", "reserved"),
        ("make-mono-graph --arpa=- lang G", "no model\n", "ARPA"),
        ("latgen-simple-mapped lang/trans.mdl $D/HCLG.fst ark:loglikes ark:a", "", "another tree"),
        ("latgen-simple-mapped lang/trans.mdl HCLG.fst ark:- ark:a", "u [ 1 2 ]", "2 pdfs"),
        ("latgen-simple-mapped lang/trans.mdl text ark:loglikes ark:a", "", "binary FST"),
    ],
)
def test_bad_input_is_one_error(ours, command, stdin, cause):
    assert cause in ours.error(command, stdin=stdin.encode())


@pytest.mark.parametrize(
    "command",
    [
        "align-mono lang ark:text ark:empty ark:out",
        "latgen-simple-mapped lang/trans.mdl HCLG.fst ark:empty ark:out",
        "ali-to-targets lang/trans.mdl ark:empty ark:out",
        "wav-to-feats scp:empty ark:out",
        "compute-cmvn-stats ark:empty ark:out",
        "compute-cmvn-stats ark:empty out",
        "apply-cmvn --norm-means=false none ark:empty ark:out",
        "make-mono-graph --text=ark:empty lang out",
        "lattice-to-wer lang/words.txt ark:empty ark:text ark:out",
        "compute-wer ark:text ark:empty",
    ],
)
def test_empty_input_is_named_and_keeps_the_earlier_output(ours, tmp_path, command):
    assert ":empty" in ours.error(f"touch empty; echo kept >out; {command}")
    assert (tmp_path / "out").read_text() == "kept\n"


def test_unusable_utterances_are_skipped(ours):
    tables = f"u1 [ {'0 ' * 12} ]\nu2 [ {'nan ' * 12} ]\nu3 [ ]\n".encode()
    for command in (
        "align-mono lang ark:text",
        "align-mono --flat-start=true lang 'ark:sed 3d text |'",
        "latgen-simple-mapped lang/trans.mdl HCLG.fst",
    ):
        result = ours(f"(cat; sed -n '/^u4/,$p' loglikes) | {command} ark:- ark:a", stdin=tables)
        assert len(result.lines("WARNING")) == 3 and "Done 1 utterances" in result.log


def test_a_graph_with_an_empty_cycle_is_refused(kaldi, tmp_path):
    kaldi("printf '0 1 0 0 -1\n1 0 0 0\n1\n' | fstcompile >cycle.fst")
    with pytest.raises(KaldiError, match="cycle"):
        read_fst(str(tmp_path / "cycle.fst"), 5)


def test_damaged_graphs_are_refused_or_read(mono, digits, tmp_path):
    random, refused = np.random.default_rng(0), 0
    for source in mono / "HCLG.fst", digits / "HCLG.fst":
        for trial in range(200):
            data = bytearray(source.read_bytes())
            at = random.integers(100 if trial % 2 else len(data))
            data[at] = random.integers(256)
            (tmp_path / "damaged").write_bytes(data[:at] if trial % 5 == 0 else data)
            try:
                assert read_fst(str(tmp_path / "damaged"), 1000).num_states > 0
            except KaldiError:
                refused += 1
    assert 80 <= refused < 400
