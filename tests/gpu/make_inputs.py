"""Writes the small models and tables that the jobs read into the current folder."""

# ruff: noqa: E402
import shlex
import sys
from pathlib import Path

sys.path[:1] = map(str, Path(__file__).resolve().parents[1:3])

import numpy as np
from nnet3.networks import CONFIGS
from support import DIGITS

from kaldi_py.cli import launch
from kaldi_py.io.codecs import INT_VECTOR, MATRIX, VECTOR
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.lattice.files import LATTICE
from kaldi_py.nnet.model import read_acoustic_model
from kaldi_py.train.sequence.examples import DISCRIMINATIVE_EXAMPLE

PDFS = 104
random = np.random.default_rng(0)


def affine(inputs, outputs, more=""):
    dims = f"<InputDim> {inputs} <OutputDim> {outputs}"
    return f"<AffineTransform> {dims} <BiasMean> 0 <BiasRange> 0.5 <ParamStddev> 0.2 {more}"


def same_size(kind, dim, more=""):
    return f"<{kind}> <InputDim> {dim} <OutputDim> {dim} {more}"


PROTOS = {
    "dnn": [
        "<Splice> <InputDim> 13 <OutputDim> 39 <BuildVector> -1:1 </BuildVector>",
        same_size("AddShift", 39, "<InitParam> 0.1"),
        same_size("Rescale", 39, "<InitParam> 0.9"),
        affine(39, 40, "<MaxNorm> 1.2"),
        same_size("Sigmoid", 40),
        affine(40, 24),
        same_size("ParametricRelu", 24, "<Beta> 0.1 <BetaLearnRateCoef> 1"),
        same_size("Dropout", 24, "<DropoutRate> 0.1"),
        same_size("Tanh", 24),
        affine(24, PDFS),
        same_size("Softmax", PDFS),
    ],
    "blstm": [
        "<BlstmProjected> <InputDim> 13 <OutputDim> 8 <CellDim> 6 <ParamRange> 0.3",
        affine(8, PDFS),
        same_size("Softmax", PDFS),
    ],
}
PROTOS["frames"] = PROTOS["dnn"][3:]
PROTOS["splice"] = PROTOS["dnn"][:3]

_RATE = "learning-rate=0.001 param-stddev=0.2 bias-stddev=0.2"
MIXED_UP = f"""
SpliceComponent input-dim=13 left-context=2 right-context=2
AffineComponentPreconditioned input-dim=65 output-dim=30 alpha=4 max-change=10 {_RATE}
PnormComponent input-dim=30 output-dim=10 p=3
AffineComponent input-dim=10 output-dim=40 {_RATE}
RectifiedLinearComponent dim=40
TanhComponent dim=40
AffineComponentPreconditioned input-dim=40 output-dim={2 * PDFS} alpha=4 max-change=10 {_RATE}
SoftmaxComponent dim={2 * PDFS}
SumGroupComponent sizes={":".join(["1:3"] * (PDFS // 2))}
"""
_AFFINE = "type=NaturalGradientAffineComponent learning-rate=0.002 rank-in=5 rank-out=5"
TDNN = f"""
input-node name=input dim=13
component name=first {_AFFINE} input-dim=39 output-dim=20
component name=tanh type=TanhComponent dim=20
component name=last {_AFFINE} input-dim=40 output-dim={PDFS}
component name=softmax type=LogSoftmaxComponent dim={PDFS}
component-node name=first component=first input=Append(Offset(input, -1), input, Offset(input, 1))
component-node name=tanh component=tanh input=first
component-node name=last component=last input=Append(Offset(tanh, -1), Offset(tanh, 1))
component-node name=softmax component=softmax input=last
output-node name=output input=softmax
"""


def run(line):
    name, *args = shlex.split(line.replace("$D", shlex.quote(str(DIGITS))))
    assert launch.run(name, args) == 0


def write(name, codec, entries):
    with TableWriter(f"ark:{name}", codec) as writer:
        for key, value in entries:
            writer[key] = value


def read(name, codec):
    return dict(read_table(f'ark:gzip -dcf "$D/train/{name}" |', codec))


def tables():
    examples = read("degs.ark.gz", DISCRIMINATIVE_EXAMPLE).items()
    for name, least, most in ("long", 200, 300), ("few", 30, 45):
        chosen = [entry for entry in examples if least <= len(entry[1].alignment) <= most]
        assert len(chosen) >= 3
        write(f"{name}.degs", DISCRIMINATIVE_EXAMPLE, chosen[:3])
    for times in 12, 16:
        write(f"{times}.degs", DISCRIMINATIVE_EXAMPLE, chosen[:1] * times)

    alignments = read("ali.ark.gz", INT_VECTOR)
    keys = sorted(sorted(alignments, key=lambda key: len(alignments[key]))[:3])
    features = read("feats.ark", MATRIX)
    write("feats", MATRIX, [(key, features[key]) for key in keys])
    lattices = read("lat.ark.gz", LATTICE)
    largest = max(lattices, key=lambda key: len(lattices[key].tids))
    write("lats", LATTICE, [(key, lattices[key]) for key in keys])
    write("last.lats", LATTICE, [(keys[-1], lattices[keys[-1]])])
    write("largest.lats", LATTICE, [(largest, lattices[largest])])
    write("ali", INT_VECTOR, [(key, alignments[key]) for key in [*keys, largest]])
    write("ivectors", VECTOR, [(key, random.random(4, np.float32)) for key in keys])
    shapes = [(key, (len(alignments[key]), PDFS)) for key in [*keys, largest]]
    write("loglikes", MATRIX, [(k, random.standard_normal(s, np.float32)) for k, s in shapes])
    pdf = read_acoustic_model(str(DIGITS / "final.mdl"))[1].pdf
    lines = (key + "".join(f" [ {p} 1 ]" for p in pdf[alignments[key]]) + "\n" for key in keys)
    Path("post").write_text("".join(lines))


def nnet3_minibatch(with_ivector, sequences=3):
    def node(name, times, matrix):
        indexes = "".join(f"<I1> {n} {t} 0 " for n in range(sequences) for t in times)
        return f"<NnetIo> {name} <I1V> {sequences * len(times)} {indexes}{matrix} </NnetIo> "

    def noise(name, times, dim):
        rows = random.standard_normal((sequences * len(times), dim)).round(3)
        return node(name, times, "[\n" + "\n".join(" ".join(map(str, r)) for r in rows) + " ]\n")

    labels = "".join(f"dim=9 [ {label} 1 ] " for label in random.integers(9, size=9 * sequences))
    nodes = [noise("input", range(-20, 24), 13), *[noise("ivector", [0], 4)] * with_ivector]
    nodes.append(node("output", range(9), f"rows={9 * sequences} {labels}"))
    return f"<Nnet3Eg> <NumIo> {len(nodes)} {''.join(nodes)}</Nnet3Eg>\n"


def models():
    run("nnet-am-copy --binary=false --learning-rate=2e-4 $D/final.mdl pnorm.mdl")
    Path("config").write_text(MIXED_UP)
    run("nnet-init config raw")
    run("nnet-am-init $D/final.mdl raw flat.mdl")
    run("nnet-adjust-priors --binary=false flat.mdl $D/pdf.counts mixed.mdl")
    Path("config").write_text(TDNN)
    run("nnet3-init config raw")
    run("nnet3-am-init --binary=false $D/final.mdl raw tdnn.mdl")
    for name, lines in PROTOS.items():
        Path("config").write_text("\n".join(lines) + "\n")
        run(f"nnet-initialize --binary=false config {name}.nnet")
    for name, config in CONFIGS.items():
        Path("config").write_text(config)
        run("nnet3-init config raw")
        run(f"nnet3-copy --binary=false --learning-rate=0.01 raw {name}.raw")
        examples = (f"{i} {nnet3_minibatch('ivector' in config)}" for i in range(3))
        Path(f"{name}.egs").write_text("".join(examples))
    Path("config").write_text("output-node name=output input=all\n")
    run("nnet3-copy --nnet-config=config xvector.raw pooled.raw")


tables()
models()
