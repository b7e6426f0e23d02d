"""The four example tools, through pipes, and with Kaldi's trainer."""

import re
from itertools import islice

import numpy as np
import pytest
from support import DIGITS, ROOT, Shell, relative_error, trained_weights

from kaldi_py.io.codecs import INT_VECTOR, MATRIX
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.lattice.files import LATTICE
from kaldi_py.nnet.model import read_model
from kaldi_py.train.sequence.examples import DISCRIMINATIVE_EXAMPLE, STORED_EXAMPLE

GET = "nnet-get-egs-discriminative"
INPUTS = "$D/final.mdl ark:feats ark:ali ark:lat"
TABLES = {
    "feats": (f"ark:{DIGITS}/train/feats.ark", MATRIX),
    "ali": (f"ark:gunzip -c {DIGITS}/train/ali.ark.gz |", INT_VECTOR),
    "lat": (f"ark:gunzip -c {DIGITS}/train/lat.ark.gz |", LATTICE),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name, (rspecifier, codec) in TABLES.items():
        write(folder / name, codec, list(read_table(rspecifier, codec))[:25])
    Shell(folder, ROOT / "bin")(f"""
        {GET} --split=false --excise=false {INPUTS} ark:whole
        {GET} --test {INPUTS} ark:degs
        nnet-shuffle-egs-discriminative ark:degs ark:- |
          nnet-combine-egs-discriminative ark:- ark:combined
    """)
    return folder


@pytest.fixture
def files(made, tmp_path):
    for file in made.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    return tmp_path


def write(path, codec, entries):
    with TableWriter(f"ark:{path}", codec) as writer:
        for key, value in entries:
            writer[key] = value


def examples(path):
    return [example for _, example in read_table(f"ark:{path}", STORED_EXAMPLE)]


def contents(path):
    return [(e.lattice.data, e.features.data, e.alignment.tobytes()) for e in examples(path)]


CRITERIA = [
    "--criterion=smbr --one-silence-class=true",
    "--criterion=mpfe",
    "--criterion=mmi --boost=0.2 --drop-frames",
]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_gradient_and_logged_objective_are_those_of_the_whole_lattices(ours, files, criterion):
    logged = []
    for name in "whole", "combined":
        log = ours(
            f"nnet-train-discriminative-simple --gradient {criterion} --silence-phones=1 "
            f"$D/final.mdl ark:{name} {name}.mdl"
        ).log
        logged.append(np.double(re.search(r"(\S+) per frame, over (\S+) frames", log).groups()))
    assert (
        relative_error(
            trained_weights(files / "combined.mdl"), trained_weights(files / "whole.mdl")
        )
        < 1e-4
    )
    np.testing.assert_allclose(*logged, rtol=1e-4)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_kaldi_finds_the_whole_lattices_gradient_in_our_examples(kaldi, files, criterion):
    # At this rate the weights barely move, so their change is the summed gradient.
    kaldi(f"""
        nnet-am-copy --remove-preconditioning --learning-rate=1e-6 $D/final.mdl start
        lattice-scale --acoustic-scale=0 ark:lat ark:- |
          {GET} --split=false --excise=false start ark:feats ark:ali ark:- ark:theirs
        for name in theirs combined; do
          nnet-train-discriminative-simple {criterion} --silence-phones=1 start ark:$name $name.mdl
        done
    """)
    start, mine, theirs = (
        trained_weights(files / n) for n in ("start", "combined.mdl", "theirs.mdl")
    )
    assert relative_error(mine - start, theirs - start) < 0.02


def test_kaldi_keeps_our_marks_and_we_combine_its_examples_as_it_does(ours, kaldi, files):
    kaldi(f"""
        nnet-copy-egs-discriminative ark:combined ark:copied
        {GET} {INPUTS} ark:theirs
        nnet-combine-egs-discriminative ark:theirs ark:by_kaldi
    """)
    ours("nnet-combine-egs-discriminative ark:theirs ark:by_us")

    def load(name):
        return [e for _, e in read_table(f"ark:{files}/{name}", DISCRIMINATIVE_EXAMPLE)]

    for a, b in zip(load("combined"), load("copied"), strict=True):
        np.testing.assert_array_equal(a.lattice.word, b.lattice.word)
    for a, b in zip(load("by_us"), load("by_kaldi"), strict=True):
        np.testing.assert_array_equal(a.alignment, b.alignment)
        assert relative_error(a.features.values(), b.features.values()) < 0.02
    objectives = [
        kaldi(
            "nnet-train-discriminative-simple 'nnet-am-copy --learning-rate=0 $D/final.mdl - |' "
            f"ark:{name} /dev/null 2>&1 | grep -oP 'function is \\K\\S+'"
        ).text
        for name in ("by_us", "by_kaldi")
    ]
    assert float(objectives[0]) == pytest.approx(float(objectives[1]), abs=1e-3)


def test_max_length_bounds_the_rows_and_warns_of_inexact_cuts(ours, files):
    assert max(e.features.shape[0] for e in examples(files / "degs")) > 60
    result = ours(f"{GET} --max-length=60 {INPUTS} ark:short")
    assert max(e.features.shape[0] for e in examples(files / "short")) <= 60
    assert "approximate" in result.lines("WARNING")[0]


def test_bad_utterances_are_named_skipped_and_counted(ours, files):
    tables = {name: dict(read_table(f"ark:{files}/{name}", TABLES[name][1])) for name in TABLES}
    feats, ali, lat = tables.values()
    keys = list(islice(feats, 7))
    lengths = [len(ali[key]) for key in keys]
    del feats[keys[0]], ali[keys[1]], lat[keys[2]]
    feats[keys[3]] = feats[keys[3]][:-2]
    lat[keys[4]] = lat[keys[3]]
    ali[keys[5]] = ali[keys[5]] + 100_000
    feats[keys[6]] = feats[keys[6]] * np.nan
    for name, table in tables.items():
        write(files / name, TABLES[name][1], table.items())
    result = ours(f"{GET} {INPUTS} ark:out")
    causes = [
        "no features",
        "no alignment",
        "no lattice",
        f"features have {lengths[3] - 2} frames, the alignment {lengths[3]}",
        f"the alignment {lengths[4]} and the lattice {lengths[3]}",
        "another tree",
        "NaN",
    ]
    for key, cause in zip(keys, causes, strict=True):
        assert any(key in line and cause in line for line in result.lines("WARNING")), cause
    assert "processed 18 feature files, 7 had errors" in result.log


@pytest.mark.parametrize(
    "command, cause",
    [
        (f"echo other 1 | {GET} $D/final.mdl ark:feats ark:- ark:lat", "none of its 25 entries"),
        (f"echo a [ {'nan ' * 13}] | nnet-am-compute $D/final.mdl ark:-", "none of its 1"),
        ("nnet-copy-egs-discriminative ark:/dev/null", "it is empty"),
        ("nnet-shuffle-egs-discriminative ark:/dev/null", "it is empty"),
        ("nnet-combine-egs-discriminative --max-length=1 --hard-max-length=1 ark:degs", "none of"),
    ],
)
def test_a_job_with_no_result_fails_and_keeps_the_old_output(ours, files, command, cause):
    (files / "out").write_text("old")
    assert cause in ours.error(f"{command} ark:out")
    assert (files / "out").read_text() == "old"


def test_features_that_do_not_fit_the_model_get_one_warning(ours, files):
    narrow = [(key, x[:, :12].copy()) for key, x in read_table(f"ark:{files}/feats", MATRIX)]
    write(files / "feats", MATRIX, narrow)
    (warning,) = ours(f"{GET} {INPUTS} ark:out").lines("WARNING")
    assert "12-dimensional" in warning and "takes 13" in warning


@pytest.mark.parametrize(
    "source, whole", [("Offset(input, -3)", 0), ("IfDefined(Offset(a, -1))", 1)]
)
def test_an_nnet3_model_gives_the_context_and_a_recurrent_one_is_not_cut(
    ours, kaldi, files, source, whole
):
    pdfs = len(read_model(str(DIGITS / "final.mdl")).priors)
    (files / "config").write_text(f"""input-node name=input dim=13
        component name=a type=AffineComponent input-dim=26 output-dim=13
        component-node name=a component=a input=Append(Offset(input, 2), {source})
        component name=b type=AffineComponent input-dim=26 output-dim={pdfs}
        component-node name=b component=b input=Append(a, input)
        output-node name=output input=b\n""")
    kaldi("nnet3-init config - | nnet3-am-init $D/final.mdl - 3.mdl")
    ours(f"{GET} 3.mdl ark:feats ark:ali ark:lat ark:out")
    made, uncut = examples(files / "out"), examples(files / "whole")
    assert {(e.left_context, e.right_context) for e in made} == {(0 if whole else 3, 2)}
    assert ([len(e.alignment) for e in made] == [len(e.alignment) for e in uncut]) == whole
    ours("nnet-combine-egs-discriminative ark:out ark:joined")
    assert (sorted(contents(files / "joined")) == sorted(contents(files / "out"))) == whole


def test_an_nnet3_model_gets_each_examples_ivector_through_combining(ours, kaldi, files):
    pdfs = len(read_model(str(DIGITS / "final.mdl")).priors)
    (files / "config").write_text(f"""input-node name=input dim=10
        input-node name=ivector dim=3
        component name=a type=AffineComponent input-dim=13 output-dim={pdfs}
        component-node name=a component=a input=Append(input, ReplaceIndex(ivector, t, 0))
        output-node name=output input=a\n""")
    kaldi("nnet3-init config - | nnet3-am-init $D/final.mdl - 3.mdl")
    result = ours(f"""{GET} 3.mdl ark:feats ark:ali ark:lat ark:- |
        nnet-copy-egs-discriminative --const-feat-dim=3 ark:- ark:- |
        nnet-combine-egs-discriminative ark:- ark:- | nnet-train-discriminative-simple 3.mdl ark:-
    """)
    assert "skipped 0" in result.log


def test_copy_shares_out_repeats_and_survives_text(ours, files):
    copy = "nnet-copy-egs-discriminative"
    ours(f"""
        {copy} ark:degs ark:a ark:b
        {copy} --keep-proportion=2.5 --random ark:degs ark:c ark:d
        {copy} ark:degs ark,t:- | {copy} ark:- ark,scp:e,e.scp
        {copy} scp:e.scp ark:- | cmp - e
    """)
    original = contents(files / "degs")
    assert (contents(files / "a"), contents(files / "b")) == (original[::2], original[1::2])
    repeated = contents(files / "c") + contents(files / "d")
    assert {repeated.count(example) for example in original} == {2, 3}
    for a, b in zip(examples(files / "degs"), examples(files / "e"), strict=True):
        np.testing.assert_array_equal(a.lattice.decode().tids, b.lattice.decode().tids)
        assert relative_error(b.features.values(), a.features.values()) < 1e-6


def test_speaker_vectors_are_means_and_return_to_the_features_when_joined(ours, files):
    ours("""nnet-copy-egs-discriminative --const-feat-dim=3 ark:degs ark:a
        nnet-combine-egs-discriminative --max-length=99999 --hard-max-length=99999 ark:a ark:b""")
    expected = [e.features.values().copy() for e in examples(files / "degs")]
    for values, example in zip(expected, examples(files / "a"), strict=True):
        values[:, 10:] = values[:, 10:].mean(axis=0)
        assert example.features.shape == (len(values), 10)
    (joined,) = examples(files / "b")
    assert relative_error(joined.features.values(), np.concatenate(expected)) < 1e-6
    assert "speaker vector of 3" in ours.error(
        "nnet-copy-egs-discriminative --const-feat-dim=4 ark:a ark:c"
    )


@pytest.mark.parametrize("size", [0, 5])
def test_shuffle_is_a_seeded_permutation(ours, files, size):
    shuffle = f"nnet-shuffle-egs-discriminative --buffer-size={size}"
    ours(f"{shuffle} ark:degs ark:a; {shuffle} ark:degs ark:b; {shuffle} --srand=1 ark:degs ark:c")
    original, a, b, c = (contents(files / name) for name in ("degs", "a", "b", "c"))
    assert original != a == b != c
    assert sorted(original) == sorted(a) == sorted(c)


def test_a_cut_archive_is_an_error_even_when_another_follows(ours, files):
    data = (files / "degs").read_bytes()
    (files / "cut").write_bytes(data[: data.index(b"<InputFrames>") - 10])
    for source in "cat cut", "cat cut degs":
        assert "cut short" in ours.error(
            f"{source} | nnet-shuffle-egs-discriminative ark:- ark:out"
        )
    assert not (files / "out").exists()


def test_commands_without_arithmetic_need_no_compiler(ours, files):
    for module in "numba", "llvmlite":
        (files / f"{module}.py").write_text("raise SystemExit(99)")
    ours("""export PYTHONPATH=$PWD
        nnet-copy-egs-discriminative ark:degs ark,t:- |
          nnet-shuffle-egs-discriminative ark:- ark:- |
          nnet-combine-egs-discriminative ark:- ark:out
        nnet-am-copy $D/final.mdl - | nnet-am-switch-preconditioning - - |
          nnet-adjust-priors - $D/pdf.counts - | nnet-am-average - $D/final.mdl - | nnet-am-info -
    """)
    assert ours.run(f"PYTHONPATH=$PWD {GET} {INPUTS} ark:out").status == 99
