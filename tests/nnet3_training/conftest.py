"""Small networks that draw no random numbers in training, and Kaldi's examples for them."""

import pytest
from support import Shell


def layer(name, kind, source):
    node = f"component-node name={name} component={name} input={source}"
    return f"component name={name} type={kind}\n{node}\n"


def output(source, dim, name="output"):
    affine = f"NaturalGradientAffineComponent input-dim={dim} output-dim=200 max-change=1.5"
    return (
        layer(f"{name}.affine", f"{affine} param-stddev=0.1", source)
        + layer(f"{name}.log", "LogSoftmaxComponent dim=200", f"{name}.affine")
        + f"output-node name={name} input={name}.log\n"
    )


INPUT = "input-node name=input dim=13\n"
SPLICED = "Append(Offset(input, -1), input, Offset(input, 1))"
FIRST = (
    layer("a", "NaturalGradientAffineComponent input-dim=39 output-dim=48 max-change=0.3", SPLICED)
    + layer("a.relu", "RectifiedLinearComponent dim=48", "a")
    + layer("a.norm", "BatchNormComponent dim=48", "a.relu")
)
TDNN = "TdnnComponent l2-regularize=0.02 max-change=0.75"
CONFIGS = {
    "tdnnf": INPUT
    + FIRST
    + layer("b", f"{TDNN} input-dim=48 output-dim=12 use-bias=false time-offsets=-3,0", "a.norm")
    + layer("c", f"{TDNN} input-dim=12 output-dim=48 time-offsets=0,3 alpha-out=2", "b")
    + layer("c.tanh", "TanhComponent dim=48", "c")
    + layer("d", "LinearComponent input-dim=48 output-dim=30", "Sum(Scale(0.66, a.norm), c.tanh)")
    + layer("f", "AffineComponent input-dim=30 output-dim=30 learning-rate-factor=0.5", "d")
    + output("f", 30),
    "lstm": INPUT
    + FIRST
    + layer(
        "gates",
        "NaturalGradientAffineComponent input-dim=56 output-dim=96 max-change=1.5",
        "Append(a.norm, IfDefined(Offset(r, -2)))",
    )
    + layer(
        "cell",
        "LstmNonlinearityComponent cell-dim=24 max-change=0.75 self-repair-scale=0",
        "Append(gates, IfDefined(Offset(c.kept, -2)))",
    )
    + "dim-range-node name=c input-node=cell dim-offset=0 dim=24\n"
    + "dim-range-node name=m input-node=cell dim-offset=24 dim=24\n"
    + layer("p", "NaturalGradientAffineComponent input-dim=24 output-dim=8", "m")
    + layer(
        "kept",
        "BackpropTruncationComponent dim=32 scale=0.9 clipping-threshold=3 zeroing-threshold=1"
        " zeroing-interval=5 recurrence-interval=2",
        "Append(c, p)",
    )
    + "dim-range-node name=c.kept input-node=kept dim-offset=0 dim=24\n"
    + "dim-range-node name=r input-node=kept dim-offset=24 dim=8\n"
    + output("Offset(p, 1)", 8),
    "cnn": INPUT
    + layer(
        "conv",
        "TimeHeightConvolutionComponent num-filters-in=1 num-filters-out=6 height-in=13"
        " height-out=13 height-offsets=-1,0,1 time-offsets=-1,0,1 max-change=0.75",
        "input",
    )
    + layer("conv.relu", "RectifiedLinearComponent dim=78", "conv")
    + layer("conv.norm", "BatchNormComponent dim=78 block-dim=6", "conv.relu")
    + layer("e", "ScaleAndOffsetComponent dim=78 max-change=0.1 rank=5", "conv.norm")
    + output("e", 78),
    # Large enough to be shared between threads.
    "wide": INPUT
    + layer("a", "NaturalGradientAffineComponent input-dim=39 output-dim=512", SPLICED)
    + layer("a.tanh", "TanhComponent dim=512", "a")
    + layer("a.norm", "BatchNormComponent dim=512", "a.tanh")
    + layer("b", f"{TDNN} input-dim=512 output-dim=256 use-bias=false time-offsets=-3,0", "a.norm")
    + layer("c", f"{TDNN} input-dim=256 output-dim=512 time-offsets=0,3", "b")
    + layer("c.norm", "BatchNormComponent dim=512 block-dim=128", "c")
    + output("Sum(Scale(0.66, a.norm), c.norm)", 512),
    "factored": INPUT
    + layer("a", "LinearComponent input-dim=39 output-dim=10 orthonormal-constraint=-1", SPLICED)
    + layer("a.drop", "GeneralDropoutComponent dim=10 dropout-proportion=0.1", "a")
    + output("a.drop", 10),
}


@pytest.fixture(scope="session")
def made(tmp_path_factory, kaldi_bin):
    """A folder with NAME.raw for each config, and minibatches of N examples in N.egs."""
    folder = tmp_path_factory.mktemp("nnet3_training")
    kaldi = Shell(folder, kaldi_bin)
    for name, config in CONFIGS.items():
        (folder / f"{name}.config").write_text(config)
        kaldi(f"nnet3-init {name}.config - | nnet3-copy --learning-rate=0.002 - {name}.raw")
    kaldi("""
        ali-to-pdf $D/final.mdl "ark:gunzip -c $D/test/ali.ark.gz |" ark:- |
            ali-to-post ark:- ark:post
        nnet3-get-egs --num-pdfs=200 --left-context=9 --right-context=5 --num-frames=8 \
            ark:$D/test/feats.ark ark:post ark:- | nnet3-subset-egs --n=328 ark:- ark:1.egs
        nnet3-merge-egs --minibatch-size=1:16 ark:1.egs ark:16.egs
        nnet3-merge-egs --minibatch-size=1:55 "ark:cat 1.egs 1.egs |" ark:55.egs
    """)
    return folder
