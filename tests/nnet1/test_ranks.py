"""The trainers as two MPI ranks on this host."""

import re

import numpy as np
import pytest
from nnet1.weights import flat
from support import DIGITS, needs_mpi, relative_error

from kaldi_py.io.codecs import INT_VECTOR, MATRIX
from kaldi_py.io.posteriors import POSTERIOR, Posterior
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.nnet.nnet1.network import read_nnet1

pytestmark = [needs_mpi, pytest.mark.usefixtures("nets")]

FRAMES = "{feats} ark:post nested.nnet"
LATTICES = (
    "--acoustic-scale=0.1 nested.nnet $D/final.mdl {feats} "
    '"ark,s,cs:gunzip -c $D/train/lat.ark.gz |" "ark:gunzip -c $D/train/ali.ark.gz |"'
)
TRAINERS = {
    "frmshuff": f"--randomize=false --learn-rate=0.001 --momentum=0.5 {FRAMES}",
    "multistream-perutt": f"--randomize=false --learn-rate=0.001 --num-streams=2 {FRAMES}",
    "mmi-sequential": f"--learn-rate=0.001 {LATTICES}",
    "mpe-sequential": f"--learn-rate=0.001 {LATTICES}",
}
FIGURES = r"(?:Done|AvgLoss:|ACCURACY >>|objective/frame is|accuracy is|over) ([-.\d]+)"


def train(trainer, feats, more="", ranks=""):
    """`ranks`, if given, is the number of frames between averagings."""
    start, mpi = ("mpiexec -n 2", f"--mpi --mpi-interval={ranks}") if ranks else ("", "")
    arguments = TRAINERS[trainer].format(feats=feats)
    return f"{start} nnet-train-{trainer} {mpi} --feature-transform=splice.nnet {arguments} {more}"


def figures(result):
    return [float(word) for word in re.findall(FIGURES, result.log)]


@pytest.fixture(autouse=True)
def frames(tmp_path):
    """Writes one utterance to feats.1 and four to feats.2, and gives the frames in each."""
    feats = list(read_table(f"ark:{DIGITS}/train/feats.ark", MATRIX))[:5]
    shards = feats[:1], feats[1:]
    for number, shard in enumerate(shards, 1):
        with TableWriter(f"ark:{tmp_path}/feats.{number}", MATRIX) as table:
            for key, features in shard:
                table[key] = features
    with TableWriter(f"ark:{tmp_path}/post", POSTERIOR) as table:
        for key, ids in read_table(f"ark:gunzip -c '{DIGITS}/train/ali.ark.gz' |", INT_VECTOR):
            table[key] = Posterior.of_alignment(ids % 104)
    return [sum(len(features) for _, features in shard) for shard in shards]


@pytest.fixture
def change(tmp_path):
    start = flat(read_nnet1(f"{tmp_path}/nested.nnet"))
    return lambda name: flat(read_nnet1(f"{tmp_path}/{name}")) - start


@pytest.mark.parametrize("trainer", TRAINERS)
def test_uneven_shards_give_the_mean_weighted_by_frames(ours, change, frames, trainer):
    ours(f"for n in 1 2; do {train(trainer, 'ark:feats.$n', '$n')}; done")
    result = ours(train(trainer, "ark:feats.JOB", "mean", ranks=10**6))
    assert relative_error(change("mean"), np.average([change(1), change(2)], 0, frames)) < 1e-3
    assert result.log.count("Done 5 files") == result.log.count("Done ") == 1


@pytest.mark.parametrize(("trainer", "empty"), list(zip(TRAINERS, (1, 2, 1, 2), strict=True)))
def test_an_empty_shard_changes_nothing(ours, change, trainer, empty):
    alone = ours(
        f"cp feats.2 feats.1; : >feats.{empty}; {train(trainer, f'ark:feats.{3 - empty}', 'a')}"
    )
    shared = ours(train(trainer, "ark:feats.JOB", "b", ranks=200))
    assert relative_error(change("b"), change("a")) < 1e-5
    assert figures(shared) == pytest.approx(figures(alone), rel=1e-5)


@pytest.mark.parametrize("trainer", ["frmshuff", "mmi-sequential"])
def test_evaluation_sums_the_statistics(ours, trainer):
    def evaluate(feats, **ranks):
        command = train(trainer, feats, **ranks)
        return figures(ours(command.replace("--momentum=0.5", "--cross-validate")))

    expected = evaluate("'ark:cat feats.1 feats.2 |'")
    assert evaluate("ark:feats.JOB", ranks=200) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("trainer", ["frmshuff", "mpe-sequential"])
def test_ranks_that_run_out_in_different_rounds_finish(ours, change, trainer):
    ours(train(trainer, "'ark:cat feats.1 feats.2 |'", "a"))
    ours(train(trainer, "ark:feats.JOB", "b", ranks=100))
    assert np.corrcoef(change("a"), change("b"))[0, 1] > 0.8


@pytest.mark.parametrize(
    ("trainer", "feats"),
    [
        ("frmshuff", "'ark:cat feats.JOB; [ JOB = 1 ] |'"),
        ("frmshuff", "'ark:true JOB |'"),
        ("mpe-sequential", "'ark:cat feats.JOB; [ JOB = 1 ] || kill -KILL $PPID |'"),
    ],
)
def test_a_failure_leaves_the_earlier_model(ours, tmp_path, trainer, feats):
    (tmp_path / "out").write_text("earlier")
    assert ours.run(train(trainer, feats, "out", ranks=200), timeout=300).status
    assert (tmp_path / "out").read_text() == "earlier"
