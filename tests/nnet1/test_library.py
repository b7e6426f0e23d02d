"""Prototypes, damaged files, derivatives and the randomizer, without a shell."""

import re

import numpy as np
import pytest
from nnet1.weights import flat, set_flat

from kaldi_py.backend.device import CPU
from kaldi_py.errors import KaldiError
from kaldi_py.io.posteriors import Posterior
from kaldi_py.io.streams import read_lines
from kaldi_py.nnet.nnet1.network import MAX_DEPTH, Nnet1, read_nnet1
from kaldi_py.nnet.nnet1.probes import gradient_network
from kaldi_py.nnet.nnet1.proto import init_from_proto
from kaldi_py.train.nnet1.losses import FrameLoss
from kaldi_py.train.nnet1.randomizer import Frames, parallel_streams, shuffled_frames
from kaldi_py.train.nnet1.trainer import FrameTrainer
from kaldi_py.train.rules.sgd import SgdOptions

TANH = "<Tanh> <InputDim> 2 <OutputDim> 2\n"
PARALLEL = "<ParallelComponent> <InputDim> 2 <OutputDim> 2 "
AFFINE = "<AffineTransform> <InputDim> 2 <OutputDim> 2 "


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(text, name="a", **others):
        for path, content in {name: text, **others}.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_bytes(content.encode())
        return init_from_proto(read_lines(name), name, 0)

    return make


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TANH}\n{AFFINE} <BiasMeen> 0", "a, line 3: expected <ParamStddev> or .*<MaxNorm>, but"),
        ("<Tanh> <OutputDim> 2", "expected <InputDim>"),
        ("<Sigmod> <InputDim> 2", "'<Sigmod>' is not .*<Sigmoid>"),
        (f"{AFFINE} <MaxNorm> nan", "<MaxNorm> needs a number"),
        (f"{AFFINE} <MaxNorm>", "ends too early"),
        (f"{AFFINE} <LearnRateCoef> -1", "<LearnRateCoef> is -1"),
        (f"{TANH}<Tanh> <InputDim> 3 <OutputDim> 3", "line 2: <Tanh> takes 3 .* gives 2"),
        ("<Tanh> <InputDim> 3 <OutputDim> 2", "3 must equal <OutputDim> 2"),
        ("<Copy> <InputDim> 2 <OutputDim> 1 <BuildVector> 3", "from 1 to <InputDim> 2"),
        ("<Copy> <InputDim> 2 <OutputDim> 1 <BuildVector> 1:999999999", "more than"),
        ("<Splice> <InputDim> 2 <OutputDim> 2 <BuildVector> 1:0:3", "no rising range"),
        ("<BlockSoftmax> <InputDim> 2 <OutputDim> 2", "add up to 0"),
        ("<LstmProjected> <InputDim> 2 <OutputDim> 2", "<CellDim> is 0"),
        ("<AffineTransform> <InputDim> 9999999 <OutputDim> 9999999", "over the limit"),
        (
            f"{PARALLEL} <NestedNnetProto> t t",
            r"<InputDim> is 2 .* to 4 \(2 \+ 2\) .* outputs to 4",
        ),
        (PARALLEL, "no nested networks"),
        (f"{PARALLEL} <NestedNnetProto> b", "a, line 1 -> b, line 2: ./a includes itself"),
        (f"{PARALLEL} <NestedNnetProto> c", "a, line 1 -> c, line 1: cannot find gone"),
        (f"{PARALLEL} <NestedNnet> t", "a, line 1: Cannot read t: .*a prototype"),
        ("<NnetProto>\n</NnetProto>", "a has no components"),
    ],
)
def test_a_bad_proto_says_where_and_why(init, text, message):
    b, c = f"{TANH}{PARALLEL} <NestedNnetProto> ./a", f"{PARALLEL} <NestedNnet> gone"
    with pytest.raises(KaldiError, match=message):
        init(text, t=TANH, b=b, c=c)


def test_nested_files_are_found_here_first_and_come_before_protos(init):
    files = {
        "x": TANH,
        "in a folder/x": TANH.replace("Tanh", "Softmax"),
        "in a folder/y": "<Sigmoid> 2 2",
    }
    text = (
        "\ufeff<NnetProto>\r\n\r\n<parallelcomponent>\t<InputDim> 4 <OutputDim> 4 "
        "<NestedNnetProto> x </NestedNnetProto> <NestedNnetFilename> y </NestedNnetFilename>"
        "\r\n</NnetProto>"
    )
    net = init(text, "in a folder/a", **files)
    assert [record.type for _, record in net.records()] == ["ParallelComponent", "Sigmoid", "Tanh"]


def test_nesting_is_limited_in_depth_and_size(init):
    def levels(count, template):
        return {f"p{i}": template.format(f"p{i + 1}") for i in range(count)} | {f"p{count}": TANH}

    once = PARALLEL + "<NestedNnetProto> {0}\n"
    init(once.format("p0"), **levels(MAX_DEPTH - 1, once)).save("deep", True)
    assert len(list(read_nnet1("deep").records())) == MAX_DEPTH + 1
    with pytest.raises(KaldiError, match="nested more than"):
        init(f"{PARALLEL} <NestedNnet> deep")
    with pytest.raises(KaldiError, match="nested more than"):
        init(once.format("p0"), **levels(MAX_DEPTH, once))
    with pytest.raises(KaldiError, match="over the limit"):
        init(once.format("p0"), **levels(30, once * 2))


def test_weights_are_drawn_as_the_proto_says(init):
    net = init(
        "<AffineTransform> <InputDim> 2 <OutputDim> 4000 <ParamStddev> 0.3 <BiasRange> 4\n"
        "<BlstmProjected> <InputDim> 4000 <OutputDim> 2 <CellDim> 3 <ParamRange> 0.2\n"
        "<LinearTransform> <InputDim> 2 <OutputDim> 1 <ReadMatrix> m",
        m="[ 5 6 ]",
    )
    affine, blstm, linear = net.components
    assert affine["linearity"].std() == pytest.approx(0.3, rel=0.03)
    assert (affine["bias"].min(), affine["bias"].max()) == pytest.approx((-4, 0), abs=0.01)
    assert abs(blstm["f_w_gifo_x_"]).max() == pytest.approx(0.2, abs=0.001)
    assert blstm["b_bias_"].round().tolist() == [0] * 6 + [1] * 3 + [0] * 3
    assert linear["linearity"].tolist() == [[5, 6]]


@pytest.mark.parametrize("binary", [True, False])
def test_a_damaged_file_is_an_error_or_a_network(nets, tmp_path, binary):
    path, rng = tmp_path / "damaged", np.random.default_rng(0)
    parts = [read_nnet1(f"{tmp_path}/{name}.nnet") for name in ("middle", "splice", "fixed")]
    parts[2].components[-2:] = []
    parts[0].then(parts[1]).then(parts[2]).save(str(path), binary)
    data = path.read_bytes()
    for end in range(0, len(data) - 3, 5):
        path.write_bytes(data[:end])
        with pytest.raises(KaldiError):
            read_nnet1(str(path))
    for _ in range(400):
        at = rng.integers(len(data))
        path.write_bytes(data[:at] + rng.bytes(1) + data[at + 1 :])
        try:
            graph = read_nnet1(str(path)).lower()
        except KaldiError as error:
            assert re.search("Cannot read .*damaged", str(error))
        else:
            assert graph.nodes["output"].dim == 6


def utterance(first, count, dim=1, classes=10**6):
    """Frame i has the feature i, the weight i + 1, and i % 3 targets whose id is i."""
    numbers = np.arange(first, first + count, dtype=np.int32)
    starts = np.cumsum([0, *numbers % 3], dtype=np.int32)
    ids = np.repeat(numbers, numbers % 3) % classes
    targets = Posterior(starts, ids, np.full(len(ids), 0.5, np.float32))
    values = numbers.astype(np.float32)
    return Frames(np.repeat(values[:, None], dim, axis=1), targets, values + 1)


def frame_numbers(batch):
    numbers = batch.features[:, 0].astype(int)
    starts = batch.targets.frame_start
    assert (
        batch.targets.ids[starts[0] : starts[-1]].tolist() == numbers.repeat(numbers % 3).tolist()
    )
    assert np.array_equal(np.diff(starts), numbers % 3)
    real = batch.weights > 0
    assert np.array_equal(batch.weights[real], numbers[real] + 1)
    return numbers[real].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_every_frame_is_used_once_with_its_own_targets(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 60, size=rng.integers(2, 9))
    data = [
        utterance(start, n) for start, n in zip(lengths.cumsum() - lengths, lengths, strict=True)
    ]
    size, capacity, everything = rng.integers(1, 40), rng.integers(80), list(range(lengths.sum()))

    batches = [frame_numbers(b) for b in shuffled_frames(data, CPU.upload, size, capacity, seed)]
    assert {len(batch) for batch in batches[:-1]} <= {size}
    assert sorted(order := np.concatenate(batches).tolist()) == everything != order
    in_order = [frame_numbers(b) for b in shuffled_frames(data, CPU.upload, size, capacity, None)]
    assert np.concatenate(in_order).tolist() == everything

    streams = list(parallel_streams(data, CPU.upload, 3, 100, seed))
    assert all(len(batch) <= 100 and len(batch.lengths) <= 3 for batch in streams)
    assert sorted(np.concatenate([frame_numbers(b) for b in streams])) == everything


@pytest.mark.parametrize(
    ("layer", "objective"),
    [
        ("<Copy> <InputDim> 4 <OutputDim> 4 <BuildVector> 2 2 4 1", "mse"),
        ("<LengthNormComponent> <InputDim> 4 <OutputDim> 4", "mse"),
        (
            "<BlstmProjected> <InputDim> 4 <OutputDim> 4 <CellDim> 3 <ParamRange> 1 <DiffClip> 0",
            "mse",
        ),
        ("<BlockSoftmax> <InputDim> 4 <OutputDim> 4 <BlockDims> 2,2", "xent"),
    ],
)
def test_the_flat_gradient_is_the_slope_of_the_weighted_loss(init, layer, objective):
    """These are the places where Kaldi's derivative or loss is not the true one."""
    net = init(f"<AffineTransform> <InputDim> 2 <OutputDim> 4 <BiasMean> 0\n{layer}")
    rng = np.random.default_rng(0)
    data = [
        Frames(
            rng.standard_normal((n, 2), np.float32),
            Posterior.of_alignment(rng.integers(4, size=n, dtype=np.int32)),
            rng.random(n, np.float32),
        )
        for n in (5, 2)
    ]
    (batch,) = parallel_streams(data, CPU.upload, 2, 100, None)

    def run(values):
        set_flat(net, values)
        loss = FrameLoss(objective, 4, CPU)
        trainer = FrameTrainer(Nnet1([], ""), net, loss, SgdOptions(learn_rate=0), CPU)
        trainer.step(batch, show=True)
        gradient = gradient_network(net, trainer.graph, trainer.rule.gradients)
        return loss.loss * batch.weights.sum(), flat(gradient)

    start = flat(net)
    for _ in range(3):
        step = 0.003 * rng.standard_normal(len(start), np.float32)
        slope = (run(start + step)[0] - run(start - step)[0]) / 2
        assert run(start)[1] @ step == pytest.approx(slope, rel=0.01, abs=2e-6)
