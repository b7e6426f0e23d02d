"""One epoch of sMBR on randomly initialised nnet2 nets."""

import re
from functools import partial
from pathlib import Path

from harness import BenchmarkError, Command, Input, Job


def model(net: str) -> Input:
    return Input(
        f"{net}.mdl",
        f'"$BIN/nnet-init" --srand=1 "$DATA/{net}.config" - |'
        ' "$BIN/nnet-am-init" "$DATA/trans.mdl" - - |'
        ' "$BIN/nnet-adjust-priors" - "$DATA/pdf.counts" "$OUT"',
    )


# Both nets have the same context and transition model, so they share the examples.
DEGS = Input(
    "degs.ark",
    '"$BIN/nnet-get-egs-discriminative" pnorm.mdl "ark:$DATA/feats.ark"'
    """ 'ark:gunzip -c "$DATA/ali.ark.gz" |' 'ark:gunzip -c "$DATA/lat.ark.gz" |' ark:- |"""
    ' "$BIN/nnet-combine-egs-discriminative" ark:- "ark:$OUT"',
)


def train(net: str, workers: int) -> str:
    return (
        f'"$BIN/nnet-train-discriminative-parallel" --num-threads={workers} --criterion=smbr'
        f' --silence-phones="$(cat "$DATA/silence.csl")" {net}.mdl ark:degs.ark "$OUT"'
    )


def operations(net: str, data: Path, kaldi_log: str) -> float:
    """Count each affine layer's output, weight gradient and input derivative.

    The first layer needs no input derivative. Natural gradient is not counted.
    """
    frames = re.search(r"Number of frames is (\S+)", kaldi_log)
    if frames is None:
        raise BenchmarkError(f"Kaldi's log does not give the number of frames:\n{kaldi_log}")
    weights = []
    for line in (data / f"{net}.config").read_text().splitlines():
        if line.startswith("Affine"):
            options = dict(word.split("=", 1) for word in line.split()[1:])
            weights.append(int(options["input-dim"]) * int(options["output-dim"]))
    return 2 * float(frames[1]) * (3 * sum(weights) - weights[0])


JOBS = [
    Job(
        name=f"nnet-train-discriminative-parallel, sMBR, {title}",
        inputs=[model("pnorm"), DEGS, model(net)],
        kaldi={
            "2 workers, 1 BLAS thread each": Command(train(net, 2), blas_threads=1),
            "1 worker, 2 BLAS threads": Command(train(net, 1), blas_threads=2),
        },
        ours=Command(train(net, 2)),
        cores=2,
        operations=partial(operations, net),
    )
    for net, title in [("pnorm", "p-norm"), ("relu", "ReLU")]
]
