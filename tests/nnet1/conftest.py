"""Small networks that hold every component between them, and data to run them on."""

import numpy as np
import pytest

from kaldi_py.io.codecs import MATRIX, REAL, VECTOR
from kaldi_py.io.posteriors import POSTERIOR, Posterior
from kaldi_py.io.streams import read_lines
from kaldi_py.io.tables import TableWriter
from kaldi_py.nnet.nnet1.proto import init_from_proto


def line(kind, inputs, outputs=None, more=""):
    return f"<{kind}> <InputDim> {inputs} <OutputDim> {outputs or inputs} {more}\n"


def affine(inputs, outputs, more=""):
    return line("AffineTransform", inputs, outputs, f"<BiasMean> 0 <ParamStddev> 0.3 {more}")


def parallel(inputs, outputs, *names):
    protos = " ".join(f"{name}.proto" for name in names)
    return line("ParallelComponent", inputs, outputs, f"<NestedNnetProto> {protos}")


def output(inputs):
    return affine(inputs, 104, "<BiasLearnRateCoef> 0.1") + line("Softmax", 104)


PROTOS = {
    "splice": line("Splice", 13, 39, "<BuildVector> -2:2:2 </BuildVector>"),
    "dnn": affine(39, 20, "<MaxNorm> 1.8") + line("Sigmoid", 20) + output(20),
    "leaf": affine(5, 6, "<LearnRateCoef> 0.5") + line("Tanh", 6),
    "frozen": affine(8, 7, "<LearnRateCoef> 0") + line("HiddenSoftmax", 7),
    "middle": line("AddShift", 13, more="<InitParam> 0.1") + parallel(13, 13, "leaf", "frozen"),
    "side": line("Rescale", 26, more="<InitParam> 0.9 <LearnRateCoef> 0.5")
    + line("LinearTransform", 26, 9, "<LearnRateCoef> 0.5")
    + line("ParametricRelu", 9, more="<Beta> 0.2 <AlphaLearnRateCoef> 1 <BetaLearnRateCoef> 2"),
    "nested": parallel(39, 22, "middle", "side") + output(22),
    "lstm": line("LstmProjected", 39, 8, "<CellDim> 11<ParamRange> 0.4<CellClip> 1.5") + output(8),
    "both_ways": line(
        "BlstmProjected",
        26,
        10,
        "<CellDim> 7 <ParamRange> 0.5 <DiffClip> 0.03 <CellDiffClip> 0.3 <GradClip> 0.2 "
        "<BiasLearnRateCoef> 0.5",
    ),
    "blstm": parallel(39, 23, "middle", "both_ways") + output(23),
    "context": affine(39, 6)
    + line("Splice", 6, 18, "<ReadVector> [ 3 -1 0 ]")
    + line("Tanh", 18)
    + line("Splice", 18, 36, "<BuildVector> -4 1 </BuildVector>")
    + output(36),
    "blocks": affine(39, 104) + line("BlockSoftmax", 104, more="<BlockDims> 40:64"),
    "regression": affine(39, 12) + line("Tanh", 12) + affine(12, 104),
    "fixed": line("Copy", 39, 6, "<BuildVector> 39 1:3 2 2 </BuildVector>")
    + line("LengthNormComponent", 6)
    + line("Dropout", 6, more="<DropoutRate> 0.25")
    + output(6),
}


@pytest.fixture
def nets(tmp_path):
    """NAME.proto and NAME.nnet in the test's folder, for each of the prototypes."""
    for name, text in PROTOS.items():
        (tmp_path / f"{name}.proto").write_text(text)
    for name in PROTOS:
        path = str(tmp_path / f"{name}.proto")
        init_from_proto(read_lines(path), path, 1).save(str(tmp_path / f"{name}.nnet"), True)


@pytest.fixture
def make_data(tmp_path):
    """Writes feats.ark, post.ark, soft.ark (0 to 3 targets a frame) and two tables of weights."""

    def make(lengths):
        rng = np.random.default_rng(0)

        def soft(frames):
            counts = rng.integers(4, size=frames)
            ids = np.concatenate([rng.choice(104, count, replace=False) for count in counts])
            starts = np.cumsum([0, *counts], dtype=np.int32)
            return Posterior(starts, ids.astype(np.int32), rng.random(len(ids), np.float32) / 2)

        def hard(frames):
            return Posterior.of_alignment(rng.integers(104, size=frames, dtype=np.int32))

        for name, codec, draw in (
            ("feats", MATRIX, lambda n: rng.standard_normal((n, 13), np.float32)),
            ("post", POSTERIOR, hard),
            ("soft", POSTERIOR, soft),
            ("frame_weights", VECTOR, lambda n: rng.random(n, np.float32) * (np.arange(n) % 2)),
            ("utt_weights", REAL, lambda n: 0.5 + rng.random()),
        ):
            with TableWriter(f"ark:{tmp_path}/{name}.ark", codec) as table:
                for number, frames in enumerate(lengths):
                    table[f"u{number:02}"] = draw(frames)

    return make
