"""The nnet3 model tools, and the components of CNN-TDNN, LSTM and x-vector networks."""

from collections.abc import Sequence

from harness import Command, Input, Job

from jobs.nnet2_tools import job, tool
from jobs.nnet3_train import MODEL, TARGETS

PDFS = 3000


def layer(name: str, kind: str, source: str, options: str) -> str:
    return (
        f"component name={name} type={kind}Component {options}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def affine(name: str, source: str, inputs: int, outputs: int) -> str:
    options = f"input-dim={inputs} output-dim={outputs} max-change=0.75"
    return layer(name, "NaturalGradientAffine", source, options)


def rectified(name: str, dim: int, block: int) -> str:
    """Follow the node NAME.in with a ReLU, and a batch norm called NAME."""
    size = f"dim={dim} block-dim={block}"
    relu = layer(f"{name}.relu", "RectifiedLinear", f"{name}.in", f"{size} self-repair-scale=1e-5")
    return relu + layer(name, "BatchNorm", f"{name}.relu", size)


def tdnn(name: str, source: str, offsets: Sequence[int], inputs: int, dim: int) -> str:
    frames = ", ".join(f"Offset({source}, {t})" for t in offsets)
    product = affine(f"{name}.in", f"Append({frames})", inputs * len(offsets), dim)
    return product + rectified(name, dim, dim)


def classifier(source: str, dim: int) -> str:
    softmax = layer("softmax", "LogSoftmax", "final", f"dim={PDFS}")
    return affine("final", source, dim, PDFS) + softmax + "output-node name=output input=softmax\n"


def cnn_tdnn() -> str:
    """Six 3 x 3 convolutions over 40 bins, then three narrow TDNN layers."""
    text = layer("c0", "FixedAffine", "Scale(0.02, input)", "input-dim=13 output-dim=40")
    shapes = [(40, 1), (40, 48), (40, 48), (20, 64), (20, 64), (10, 64), (10, 128)]
    for i, (height, filters) in enumerate(shapes[1:]):
        options = (
            f"height-in={shapes[i][0]} num-filters-in={shapes[i][1]} height-out={height} "
            f"num-filters-out={filters} height-subsample-out={shapes[i][0] // height} "
            "height-offsets=-1,0,1 time-offsets=-1,0,1 max-change=0.75"
        )
        text += layer(f"c{i + 1}.in", "TimeHeightConvolution", f"c{i}", options)
        text += rectified(f"c{i + 1}", height * filters, filters)
    text += tdnn("t0", "c6", [0], 1280, 384)
    text += "".join(tdnn(f"t{i + 1}", f"t{i}", [-3, 0, 3], 384, 384) for i in range(2))
    return text + classifier("t2", 384)


def lstm() -> str:
    """Three projected LSTMs of 512 cells."""
    text = tdnn("l0", "input", range(-2, 3), 13, 256)
    for i in range(3):
        name = f"l{i + 1}"
        c, r = (f"IfDefined(Offset({name}.{part}, -3))" for part in "cr")
        text += affine(f"{name}.gates", f"Append(l{i}, {r})", 384, 2048)
        text += layer(
            f"{name}.cm", "LstmNonlinearity", f"Append({name}.gates, {c})", "cell-dim=512"
        )
        text += affine(name, f"{name}.m", 512, 256)
        state = f"Append({name}.cell, {name}.fed)"
        text += layer(f"{name}.cr", "BackpropTruncation", state, "dim=640 scale=0.85")
        for part, whole, start, dim in [
            ("cell", ".cm", 0, 512),
            ("m", ".cm", 512, 512),
            ("fed", "", 0, 128),
            ("c", ".cr", 0, 512),
            ("r", ".cr", 512, 128),
        ]:
            columns = f"input-node={name}{whole} dim-offset={start} dim={dim}"
            text += f"dim-range-node name={name}.{part} {columns}\n"
    return text + classifier("l3", 256)


def xvector() -> str:
    """Five frame-level layers, the mean and deviation of the last, and the embedding."""
    text = tdnn("x1", "input", range(-2, 3), 13, 512)
    text += tdnn("x2", "x1", [-2, 0, 2], 512, 512) + tdnn("x3", "x2", [-3, 0, 3], 512, 512)
    text += tdnn("x4", "x3", [0], 512, 512) + tdnn("x5", "x4", [0], 512, 1500)
    text += layer("sums", "StatisticsExtraction", "x5", "input-dim=1500")
    window = "input-dim=3001 left-context=0 right-context=10000 output-stddevs=true"
    text += layer("stats", "StatisticsPooling", "sums", window)
    text += affine("embedding", "Round(stats, 1)", 3000, 512)
    return text + "output-node name=output input=embedding\n"


def network(name: str, config: str) -> Input:
    text = f"input-node name=input dim=13\n{config}"
    return Input(f"nnet3_{name}.raw", f'"$BIN/nnet3-init" - "$OUT" <<END\n{text}END')


def two_cores(name: str, inputs: Sequence[Input], script: str) -> Job:
    return Job(name, inputs, {"2 BLAS threads": Command(script, 2)}, Command(script), cores=2)


def compute(title: str, model: Input) -> Job:
    script = f'"$BIN/nnet3-compute" --use-gpu=no {model.name} ark:{THIRD.name} ark:/dev/null'
    return two_cores(f"nnet3-compute, {title}", [model, THIRD], script)


def train(title: str, model: Input) -> Job:
    script = f'"$BIN/nnet3-train" --use-gpu=no {model.name} ark:{EXAMPLES.name} "$OUT"'
    return two_cores(f"nnet3-train, {title}", [model, TARGETS, EXAMPLES], script)


THIRD = Input(
    "third_of_feats.ark",
    """"$BIN/feat-to-len" "ark:$DATA/feats.ark" ark,t:- | awk 'NR % 3 == 1' |"""
    ' "$BIN/subset-feats" --include=- "ark:$DATA/feats.ark" "ark:$OUT"',
)
EXAMPLES = Input(
    "nnet3_components.egs",
    f'"$BIN/nnet3-get-egs" --num-pdfs={PDFS} --left-context=12 --right-context=12 --num-frames=40'
    ' "ark:$DATA/feats.ark" ark:pdf.post ark:- |'
    ' "$BIN/nnet3-copy-egs" --keep-proportion=0.15 ark:- ark:- |'
    ' "$BIN/nnet3-merge-egs" --minibatch-size=1:32 ark:- "ark:$OUT"',
)
NETWORKS = {"CNN-TDNN": network("cnn", cnn_tdnn()), "three LSTMs": network("lstms", lstm())}
XVECTOR = network("xvector", xvector())
ACOUSTIC = Input("nnet3_tdnnf.mdl", '"$BIN/nnet3-am-init" "$DATA/trans.mdl" tdnnf.raw "$OUT"')
TEXT = Input("tdnnf.txt", '"$BIN/nnet3-copy" --binary=false tdnnf.raw "$OUT"')

JOBS = [
    *(row(title, model) for title, model in NETWORKS.items() for row in (compute, train)),
    two_cores(
        "nnet3-xvector-compute",
        [XVECTOR, THIRD],
        f'"$BIN/nnet3-xvector-compute" {XVECTOR.name} ark:{THIRD.name} "ark:$OUT"',
    ),
    tool("nnet3-init", [], '"$DATA/tdnnf.config" "$OUT"'),
    tool("nnet3-info", [MODEL], "tdnnf.raw"),
    tool("nnet3-copy", [MODEL], '--learning-rate=0.001 --scale=0.99 tdnnf.raw "$OUT"'),
    job("nnet3-copy, to text", [MODEL], '"$BIN/nnet3-copy" --binary=false tdnnf.raw "$OUT"'),
    job("nnet3-copy, from text", [MODEL, TEXT], '"$BIN/nnet3-copy" tdnnf.txt "$OUT"'),
    tool("nnet3-average", [MODEL], f'{"tdnnf.raw " * 8}"$OUT"'),
    tool("nnet3-am-init", [MODEL], '"$DATA/tree" "$DATA/topo" tdnnf.raw "$OUT"'),
    tool("nnet3-am-info", [MODEL, ACOUSTIC], ACOUSTIC.name),
    tool("nnet3-am-copy", [MODEL, ACOUSTIC], f'--set-raw-nnet=tdnnf.raw {ACOUSTIC.name} "$OUT"'),
]
