"""The nnet1 trainers, forward pass and model tools."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import BenchmarkError, Command, Input, Job

from jobs.lattice import ALIGNMENTS, LATTICES, SILENCE

PDFS = "pdfs=$(awk '{print NF - 2}' \"$DATA/pdf.counts\")"


def network(name: str, *layers: str) -> Input:
    """Initialise layers written as `Type inputs outputs [options]`."""
    lines = "".join(
        ' "<{}> <InputDim> {} <OutputDim> {} {}"'.format(*f"{layer} ".split(" ", 3))
        for layer in layers
    )
    return Input(name, f'{PDFS}; printf "%s\\n"{lines} | "$BIN/nnet-initialize" - "$OUT"')


def classifier(name: str, inputs: int, *layers: str) -> Input:
    return network(name, *layers, f"AffineTransform {inputs} $pdfs", "Softmax $pdfs $pdfs")


SIGMOID = Input("sigmoid.nnet", '"$BIN/nnet-initialize" "$DATA/sigmoid.proto" "$OUT"')
SIGMOID_TEXT = Input("sigmoid.txt", '"$BIN/nnet-copy" --binary=false sigmoid.nnet "$OUT"')
SMALL = classifier("small.nnet", 64, "AffineTransform 143 64", "Sigmoid 64 64")
LSTM = classifier("lstm.nnet", 128, "LstmProjected 143 128 <CellDim> 256")
BLSTM = classifier("blstm.nnet", 128, "BlstmProjected 143 128 <CellDim> 128")
SPLICE = network("splice.nnet", "Splice 13 143 <BuildVector> -5:5 </BuildVector>")
STATS = Input(
    "spliced.cmvn",
    '"$BIN/nnet-forward" splice.nnet "ark:$DATA/feats.ark" ark:- |'
    ' "$BIN/compute-cmvn-stats" ark:- "$OUT"',
)
TRANSFORM = Input(
    "transform.nnet",
    '"$BIN/cmvn-to-nnet" spliced.cmvn - | "$BIN/nnet-concat" splice.nnet - "$OUT"',
)
TARGETS = Input(
    "pdf_post.ark",
    '"$BIN/ali-to-pdf" "$DATA/trans.mdl" ark:ali.ark ark:- | "$BIN/ali-to-post" ark:- "ark:$OUT"',
)
SCRIPT = Input("nnet1_feats.scp", '"$BIN/copy-feats" "ark:$DATA/feats.ark" "ark,scp:n1.ark,$OUT"')
TEXT = Input("nnet1_feats.txt", '"$BIN/copy-feats" "ark:$DATA/feats.ark" "ark,t:$OUT"')
TEXT_TARGETS = Input("pdf_post.txt", '"$BIN/copy-post" ark:pdf_post.ark "ark,t:$OUT"')
SHORT = Input(
    "nnet1_short.ark",
    """"$BIN/feat-to-len" scp:nnet1_feats.scp ark,t:- | paste - nnet1_feats.scp | awk '{"""
    """ for (t = 0; t + 20 <= $2; t += 20) print $1 "-" t, $4 "[" t ":" t + 19 "]" }' |"""
    ' "$BIN/copy-feats" scp:- "ark:$OUT"',
)
LONG = Input(
    "nnet1_long.ark",
    """{ echo 'all ['; grep -vF '[' nnet1_feats.txt | tr -d ']'; echo ']'; } |"""
    ' "$BIN/copy-feats" ark:- "ark:$OUT"',
)
# For jobs on which Kaldi is slow. Its multistream trainer crashes on a single utterance.
QUARTER = Input("nnet1_quarter.scp", "awk 'NR % 4 == 1 || NR == 2' nnet1_feats.scp > \"$OUT\"")
COMMON = [SPLICE, STATS, TRANSFORM, ALIGNMENTS, TARGETS, SCRIPT, QUARTER]
FEATS, SOME = '"ark:$DATA/feats.ark"', "scp:nnet1_quarter.scp"
PRIORS = '--class-frame-counts="$DATA/pdf.counts"'


def operations(passes: int, data: Path, kaldi_log: str) -> float:
    """Count sigmoid.proto's products. The first layer needs no input derivative."""
    speed = re.search(r"(\S+?) ?min, (?:processing|\(fps) ([-+.\de]+)", kaldi_log)
    if speed is None:
        raise BenchmarkError(f"Kaldi's log does not give its time and speed:\n{kaldi_log}")
    lines = map(str.split, (data / "sigmoid.proto").read_text().splitlines())
    weights = [int(words[2]) * int(words[4]) for words in lines if "<AffineTransform>" in words]
    frames = 60 * float(speed[1]) * float(speed[2])
    return 2 * frames * (passes * sum(weights) - weights[0] * (passes > 1))


def job(name: str, inputs: Sequence[Input], arguments: str) -> Job:
    """The name is the command, and after a comma what is special about the row."""
    script = f'"$BIN/{name.split(",")[0]}" {arguments}'
    return Job(name, inputs, {"2 BLAS threads": Command(script, 2)}, Command(script), cores=2)


def on_frames(name: str, net: Input, arguments: str, *more: Input) -> Job:
    arguments = f"--use-gpu=no --feature-transform=transform.nnet {arguments}"
    return job(name, [*COMMON, net, *more], arguments)


def forward(title: str, net: Input, feats: str = FEATS, *more: Input, options: str = "") -> Job:
    arguments = f"{options} {net.name} {feats} ark:/dev/null"
    return on_frames(f"nnet-forward, {title}", net, arguments, *more)


def train(name: str, net: Input, feats: str = FEATS, options: str = "") -> Job:
    return on_frames(name, net, f'{options} {feats} ark:pdf_post.ark {net.name} "$OUT"')


def sequence(name: str, net: Input, options: str = "") -> Job:
    arguments = (
        f'{options} {PRIORS} --acoustic-scale=0.1 {net.name} "$DATA/trans.mdl" {SOME}'
        ' ark,s,cs:lat.ark ark:ali.ark "$OUT"'
    )
    return on_frames(name, net, arguments, LATTICES)


FRMSHUFF, STREAMS = "nnet-train-frmshuff", "nnet-train-multistream-perutt"

JOBS = [
    replace(train(f"{FRMSHUFF}, sigmoid", SIGMOID), operations=partial(operations, 3)),
    train(f"{FRMSHUFF}, momentum and L2, scp", SIGMOID, SOME, "--momentum=0.5 --l2-penalty=1e-6"),
    train(f"{FRMSHUFF}, minibatches of 32", SIGMOID, SOME, "--minibatch-size=32"),
    train(f"{FRMSHUFF}, small net, piped", SMALL, """'ark:cat "$DATA/feats.ark" |'"""),
    on_frames(
        f"{FRMSHUFF}, small net, text",
        SMALL,
        'ark:nnet1_feats.txt ark:pdf_post.txt small.nnet "$OUT"',
        TEXT,
        TEXT_TARGETS,
    ),
    on_frames(
        f"{FRMSHUFF}, cross-validation",
        SIGMOID,
        f"--cross-validate=true {FEATS} ark:pdf_post.ark sigmoid.nnet",
    ),
    train(f"{STREAMS}, LSTM", LSTM, SOME, "--learn-rate=1e-5 --momentum=0.9"),
    train(f"{STREAMS}, BLSTM", BLSTM, SOME, "--learn-rate=1e-5 --momentum=0.9"),
    sequence("nnet-train-mmi-sequential", SIGMOID),
    sequence("nnet-train-mpe-sequential, sMBR", SIGMOID, f"--do-smbr=true {SILENCE}"),
    sequence("nnet-train-mpe-sequential, MPFE, small net", SMALL, SILENCE),
    replace(forward("sigmoid", SIGMOID), operations=partial(operations, 1)),
    forward("for decoding, scp", SIGMOID, "scp:nnet1_feats.scp", options=f"--no-softmax {PRIORS}"),
    forward("20-frame utterances", SIGMOID, "ark:nnet1_short.ark", SHORT),
    forward("one long utterance, small net", SMALL, "ark:nnet1_long.ark", TEXT, LONG),
    forward("small net, text", SMALL, "ark:nnet1_feats.txt", TEXT, options="--apply-log"),
    forward("LSTM, piped", LSTM, """'ark:cat "$DATA/feats.ark" |'"""),
    forward("BLSTM", BLSTM, SOME),
    job("nnet-initialize", [], '"$DATA/sigmoid.proto" "$OUT"'),
    job("nnet-info", [SIGMOID], "sigmoid.nnet"),
    job("nnet-copy", [SIGMOID], 'sigmoid.nnet "$OUT"'),
    job("nnet-copy, to text", [SIGMOID], '--binary=false sigmoid.nnet "$OUT"'),
    job("nnet-copy, from text", [SIGMOID, SIGMOID_TEXT], 'sigmoid.txt "$OUT"'),
    job("nnet-concat", [SPLICE, SIGMOID], 'splice.nnet sigmoid.nnet "$OUT"'),
    job("nnet-set-learnrate", [SIGMOID], '--coef=0.5 sigmoid.nnet "$OUT"'),
    job("cmvn-to-nnet", [SPLICE, STATS], 'spliced.cmvn "$OUT"'),
]
