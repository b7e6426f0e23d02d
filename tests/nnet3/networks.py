"""Small configs that between them use every component type, for 13-dimensional features."""


def layer(name, kind, source, options):
    return (
        f"component name={name} type={kind}Component {options}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def affine(name, source, inputs, outputs, options=""):
    dims = f"input-dim={inputs} output-dim={outputs} bias-stddev=0.3 {options}"
    return layer(name, "NaturalGradientAffine", source, dims)


def relu_batch_norm(name, source, dim, options=""):
    relu = layer(f"{name}.relu", "RectifiedLinear", source, f"dim={dim} self-repair-scale=1e-05")
    return relu + layer(name, "BatchNorm", f"{name}.relu", f"dim={dim} {options}")


def network(*layers, last, dim):
    return "".join(
        [
            "input-node name=input dim=13\n",
            *layers,
            affine("final", last, dim, 9, "max-change=1.5 learning-rate-factor=0.5"),
            layer("softmax", "LogSoftmax", "final", "dim=9"),
            "output-node name=output input=softmax\n",
        ]
    )


TDNNF = network(
    "input-node name=ivector dim=4\n",
    layer(
        "lda",
        "FixedAffine",
        "Append(Offset(Scale(0.01, input), -1), Scale(0.01, input), ReplaceIndex(ivector, t, 0))",
        "input-dim=30 output-dim=30",
    ),
    affine("a1", "lda", 30, 24, "l2-regularize=0.01"),
    relu_batch_norm("b1", "a1", 24, "target-rms=0.5"),
    layer("d1", "GeneralDropout", "b1", "dim=24 dropout-proportion=0.2 continuous=true"),
    layer(
        "l2",
        "Tdnn",
        "d1",
        "input-dim=24 output-dim=6 use-bias=false time-offsets=-3,0 orthonormal-constraint=-1",
    ),
    layer("a2", "Tdnn", "l2", "input-dim=6 output-dim=24 time-offsets=0,3 max-change=0.75"),
    relu_batch_norm("b2", "a2", 24),
    layer("d2", "Dropout", "b2", "dim=24 dropout-proportion=0.1"),
    layer("sum", "NoOp", "Sum(Scale(0.66, d1), d2)", "dim=24"),
    layer("l3", "Linear", "sum", "input-dim=24 output-dim=12 orthonormal-constraint=1.0"),
    layer("norm", "Normalize", "l3", "dim=12 block-dim=4 add-log-stddev=true target-rms=0.5"),
    last="norm",
    dim=15,
)

CNN = network(
    layer("b0", "BatchNorm", "input", "dim=13"),
    layer("f", "GeneralDropout", "b0", "dim=13 specaugment-max-proportion=0.5"),
    layer("t", "SpecAugmentTimeMask", "f", "dim=13 zeroed-proportion=0.2 time-mask-max-frames=4"),
    layer("map", "Linear", "t", "input-dim=13 output-dim=13"),
    layer(
        "maps",
        "Permute",
        "Append(t, map)",
        "column-map=" + ",".join(f"{h},{13 + h}" for h in range(13)),
    ),
    layer(
        "c1",
        "TimeHeightConvolution",
        "maps",
        "num-filters-in=2 num-filters-out=16 height-in=13 height-out=13 height-offsets=-1,0,1 "
        "time-offsets=-1,0,1 bias-stddev=0.5",
    ),
    relu_batch_norm("b1", "c1", 208, "block-dim=16"),
    layer(
        "wide",
        "TimeHeightConvolution",
        "b1",
        "num-filters-in=16 num-filters-out=16 height-in=13 height-out=13 height-offsets=-1,0,1 "
        "time-offsets=0,1 bias-stddev=0.5",
    ),
    layer("so", "ScaleAndOffset", "wide", "dim=208 block-dim=16"),
    layer(
        "c2",
        "TimeHeightConvolution",
        "so",
        "num-filters-in=16 num-filters-out=4 height-in=13 height-out=7 height-subsample-out=2 "
        "offsets=-2,0;0,-1;0,1;2,0;2,1 required-time-offsets=0",
    ),
    layer("tanh", "Tanh", "c2", "dim=28"),
    layer("mean", "SumBlock", "tanh", "input-dim=28 output-dim=4 scale=0.25"),
    layer("shift", "PerElementOffset", "tanh", "dim=28 block-dim=4 param-stddev=0.5"),
    last="Append(mean, shift)",
    dim=32,
)


def statistics(name, source, dim, step, period, left, right, more=""):
    periods = f"input-period={step} output-period={period}"
    window = f"input-period={period} left-context={left} right-context={right} {more}"
    return layer(
        f"{name}.sums", "StatisticsExtraction", source, f"input-dim={dim} {periods}"
    ) + layer(name, "StatisticsPooling", f"{name}.sums", f"input-dim={2 * dim + 1} {window}")


XVECTOR = network(
    affine("a1", "Scale(0.1, Append(Offset(input, -2), input, Offset(input, 2)))", 39, 10),
    relu_batch_norm("b1", "a1", 10),
    statistics("all", "b1", 10, 1, 1, 0, 10000, "output-stddevs=true"),
    statistics("near", "a1", 10, 3, 9, 18, 9, "output-stddevs=true num-log-count-features=1"),
    last="Append(b1, Round(near, 9), Round(all, 1))",
    dim=51,
)

LSTM = network(
    layer("in", "FixedScale", "input", "dim=13 scale=0.1"),
    layer("bias", "FixedBias", "in", "dim=13"),
    affine("w", "Append(bias, IfDefined(Offset(r, -2)))", 16, 24),
    layer("mask", "DropoutMask", "mask", "output-dim=3 dropout-proportion=0.1"),
    layer(
        "cell",
        "LstmNonlinearity",
        "Append(w, IfDefined(Offset(c, -2)), mask)",
        "cell-dim=6 use-dropout=true",
    ),
    "dim-range-node name=c0 input-node=cell dim-offset=0 dim=6\n",
    "dim-range-node name=m input-node=cell dim-offset=6 dim=6\n",
    layer("p", "Affine", "m", "input-dim=6 output-dim=3"),
    layer("cr", "BackpropTruncation", "Append(c0, p)", "dim=9 scale=0.9 recurrence-interval=2"),
    "dim-range-node name=c input-node=cr dim-offset=0 dim=6\n",
    "dim-range-node name=r input-node=cr dim-offset=6 dim=3\n",
    layer(
        "peep", "NaturalGradientPerElementScale", "IfDefined(Offset(h, 1))", "dim=6 param-stddev=1"
    ),
    layer("gate", "Sigmoid", "Sum(m, peep)", "dim=6 self-repair-scale=1e-05"),
    layer("scale", "PerElementScale", "m", "dim=6 param-stddev=0.5"),
    layer("h", "ElementwiseProduct", "Append(gate, scale)", "input-dim=12 output-dim=6"),
    layer("soft", "Softmax", "h", "dim=6"),
    last="Offset(Append(soft, p), 2)",
    dim=9,
)

CONFIGS = {"tdnnf": TDNNF, "cnn": CNN, "xvector": XVECTOR, "lstm": LSTM}
