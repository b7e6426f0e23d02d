"""nnet-to-onnx: ONNX Runtime's output against Kaldi's."""

import numpy as np
import onnx
import onnxruntime
import pytest

from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.nnet.model import read_model

WHOLE = "--frames-per-chunk=600"


@pytest.fixture
def features(tmp_path, digits):
    """Utterances of several lengths, also in the file `feats`."""
    _, first = next(read_table(f"ark:{digits}/test/feats.ark", MATRIX))
    utterances = {f"u{frames}": first[30 : 30 + frames] for frames in (1, 2, 7, 60)}
    with TableWriter(f"ark:{tmp_path}/feats", MATRIX) as writer:
        for key, values in utterances.items():
            writer[key] = values
    return utterances


@pytest.fixture
def compare(ours, kaldi, features, tmp_path):
    def run(arguments, kaldi_command, change=lambda y: y, **others):
        ours(f"nnet-to-onnx {arguments} model.onnx")
        kaldi(f"{kaldi_command} ark:feats ark:expected")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        expected = dict(read_table(f"ark:{tmp_path}/expected", MATRIX))
        for key, values in features.items():
            (output,) = session.run(["output"], {"input": values, **others})
            np.testing.assert_allclose(output, change(expected[key]), rtol=1e-5, atol=1e-4)

    return run


def nnet3(kaldi, *lines):
    """Make `raw` of input nodes and (name, component, input) triples; the last is the output."""
    config = ["input-node name=input dim=13"]
    for line in lines:
        if isinstance(line, str):
            config.append(line)
        else:
            config.append(f"component name={line[0]} type={line[1]}")
            config.append(f"component-node name={line[0]} component={line[0]} input={line[2]}")
    config.append(f"output-node name=output input={lines[-1][0]}")
    kaldi("nnet3-init - raw", stdin="\n".join(config).encode())


def test_nnet2(compare, digits):
    compare("$D/final.mdl", "nnet-am-compute $D/final.mdl")
    log_priors = np.log(read_model(f"{digits}/final.mdl").priors)
    logs = "nnet-am-compute --apply-log $D/final.mdl"
    compare("--use-priors $D/final.mdl", logs, lambda y: y - log_priors)


def test_nnet2_with_mixtures(compare, kaldi):
    kaldi("nnet-am-mixup --num-mixtures=300 --min-count=0 $D/final.mdl mixed")
    compare("--apply-log mixed", "nnet-am-compute --apply-log mixed")


def test_nnet1_clamps_each_splice(compare, kaldi, tmp_path):
    (tmp_path / "transform.proto").write_text(
        "<Splice> <InputDim> 13 <OutputDim> 26 <BuildVector> -2 1 </BuildVector>\n"
        "<AddShift> <InputDim> 26 <OutputDim> 26 <InitParam> 0.5\n"
        "<Rescale> <InputDim> 26 <OutputDim> 26 <InitParam> 0.1\n"
    )
    (tmp_path / "proto").write_text(
        "<AffineTransform> <InputDim> 26 <OutputDim> 10 <ParamStddev> 0.3 <BiasMean> 0\n"
        "<ParametricRelu> <InputDim> 10 <OutputDim> 10 <Alpha> 0.9 <Beta> 0.2\n"
        "<Splice> <InputDim> 10 <OutputDim> 20 <BuildVector> 2 3 </BuildVector>\n"
        "<LengthNormComponent> <InputDim> 20 <OutputDim> 20\n"
        "<Sigmoid> <InputDim> 20 <OutputDim> 20\n"
        "<LinearTransform> <InputDim> 20 <OutputDim> 104 <ParamStddev> 1\n"
        "<BlockSoftmax> <InputDim> 104 <OutputDim> 104 <BlockDims> 100:4\n"
    )
    kaldi("nnet-initialize transform.proto transform; nnet-initialize proto nnet")
    arguments = "--feature-transform=transform --class-frame-counts=$D/pdf.counts nnet"
    compare(arguments, f"nnet-forward --apply-log {arguments}")


def test_factored_cnn_with_ivectors_and_subsampling(compare, kaldi, features, tmp_path):
    convolution = (
        "TimeHeightConvolutionComponent num-filters-in=2 num-filters-out=3 height-in=13"
        " height-out=7 height-subsample-out=2 height-offsets=-1,0,1 time-offsets=-1,0,2"
        " required-time-offsets=0"
    )
    interleaved = ",".join(str(i // 2 + i % 2 * 13) for i in range(26))
    nnet3(
        kaldi,
        "input-node name=ivector dim=4",
        ("a", "LinearComponent input-dim=4 output-dim=13", "ReplaceIndex(ivector, t, 0)"),
        ("b", f"PermuteComponent column-map={interleaved}", "Append(input, a)"),
        ("c", convolution, "b"),
        ("d", "BatchNormComponent dim=21 block-dim=3", "c"),
        ("e", "TdnnComponent input-dim=21 output-dim=5 time-offsets=-3,0 use-bias=false", "d"),
        ("f", "TdnnComponent input-dim=5 output-dim=21 time-offsets=0,3", "e"),
        ("g", "RectifiedLinearComponent dim=21", "f"),
        ("h", "DropoutComponent dim=21 dropout-proportion=0.2", "Sum(Scale(0.66, d), g)"),
        ("i", "NormalizeComponent dim=21 block-dim=7 add-log-stddev=true", "h"),
        ("j", "LogSoftmaxComponent dim=24", "i"),
    )
    kaldi("""echo 'e <Nnet3Eg> <NumIo> 3 <NnetIo> input <I1V> 8' $(seq -f '<I1> 0 %g 0' -3 4) \
        '[' "$(seq 104 | xargs -n13)" '] </NnetIo> <NnetIo> ivector <I1V> 1 <I1> 0 0 0 [ 1 2 3 4 ]
        </NnetIo> <NnetIo> output <I1V> 1 <I1> 0 0 0 rows=1 dim=24 [ 0 1 ] </NnetIo> </Nnet3Eg>' |
        nnet3-train raw ark:- trained""")
    (tmp_path / "ivectors").write_text("".join(f"{key} [ 1 -2 0.5 3 ]\n" for key in features))
    ivector = np.array([[1, -2, 0.5, 3]], np.float32)
    command = f"nnet3-compute {WHOLE} --ivectors=ark:ivectors trained"
    compare("trained", command, ivector=ivector)
    compare("--frame-subsampling-factor=3 trained", command, lambda y: y[::3], ivector=ivector)


@pytest.mark.parametrize(
    "descriptor",
    [
        "Append(Offset(a, 2), Offset(a, 5))",
        "Append(Round(a, 3), Switch(a, Offset(a, -1), Offset(a, 2)))",
        "Append(Sum(a, Const(0.5, 13)), Offset(ReplaceIndex(a, x, 0), -4))",
        "Append(Offset(a, 1), IfDefined(Offset(a, -2)))",
        "Append(Failover(Offset(a, 3), a), IfDefined(Offset(a, 1)))",
    ],
)
def test_descriptors(ours, kaldi, features, tmp_path, descriptor):
    first = "a", "TanhComponent dim=13", "Scale(0.1, input)"
    nnet3(kaldi, first, ("b", "ElementwiseProductComponent input-dim=26 output-dim=13", descriptor))
    ours("nnet-to-onnx raw model.onnx")
    # One chunk of exactly the utterance's length, so that Kaldi pads only by the context.
    kaldi("nnet3-compute --frames-per-chunk=60 raw ark:feats ark:expected")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for key, expected in read_table(f"ark:{tmp_path}/expected", MATRIX):
        assert session.run(None, {"input": features[key]})[0] == pytest.approx(expected, abs=1e-5)


def test_refusals_name_the_component(ours, kaldi, tmp_path):
    nnet3(kaldi, ("loop", "TanhComponent dim=13", "Sum(input, IfDefined(Offset(loop, -1)))"))
    assert "export loop (" in ours.error("nnet-to-onnx raw out")
    assert "prior" in ours.error("nnet-to-onnx --use-priors raw out")
    assert "ends in no softmax" in ours.error("nnet-to-onnx --apply-log raw out")
    kaldi("echo '<LstmProjected> <InputDim> 3 <OutputDim> 2 <CellDim> 4' | nnet-initialize - lstm")
    assert "ProjectedLstm" in ours.error("nnet-to-onnx lstm out")
    nnet3(kaldi, ("sums", "StatisticsExtractionComponent input-dim=13", "input"))
    assert "sums (Moments) of raw, because it pools" in ours.error("nnet-to-onnx raw out")
    assert "for nnet1" in ours.error("nnet-to-onnx --feature-transform=lstm $D/final.mdl out")
    assert not (tmp_path / "out").exists()
