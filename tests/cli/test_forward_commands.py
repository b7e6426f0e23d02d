"""The commands that run a network treat overflow and an unusable input alike."""

import pytest

NNET3 = """input-node name=input dim=2
component name=a type=AffineComponent input-dim=2 output-dim=2 param-stddev=1e20
component-node name=a component=a input=input
output-node name=output input=a"""
NNET2 = "AffineComponent input-dim=2 output-dim=2 param-stddev=1e20"
NNET1 = "<AffineTransform> <InputDim> 2 <OutputDim> 2 <ParamStddev> 1e20"


@pytest.fixture(
    params=[
        ("nnet-initialize", NNET1, "nnet-forward"),
        ("nnet-init", NNET2, "nnet-am-compute"),
        ("nnet3-init", NNET3, "nnet3-compute --use-gpu=no"),
        ("nnet3-init", NNET3, "nnet3-xvector-compute --min-chunk-size=1"),
    ],
    ids=lambda param: param[2].split()[0],
)
def command(request, ours, tmp_path):
    init, config, compute = request.param
    ours(f"{init} - net", stdin=config.encode())
    (tmp_path / "out").write_text("earlier")
    return f"{compute} net ark:- ark:out"


def test_overflow_is_one_error_that_names_the_utterance(command, ours, tmp_path):
    result = ours.run(command, stdin=b"fine [ 1 2 ]\nloud [ 1e30 1e30 ]\nlater [ 1 2 ]\n")
    (error,) = result.lines("ERROR")
    assert result.status == 255 and "output for loud holds a NaN or an infinity" in error
    assert "Warning" not in result.log
    assert (tmp_path / "out").read_text() == "earlier"


def test_no_result_exits_with_1_and_keeps_the_earlier_output(command, ours, tmp_path):
    result = ours.run(command, stdin=b"empty [ ]\n")
    assert result.status == 1 and "none of its 1 entries" in result.lines("ERROR")[0]
    assert "empty: it has no frames" in result.lines("WARNING")[0]
    assert (tmp_path / "out").read_text() == "earlier"
