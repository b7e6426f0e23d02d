"""nnet3-train, nnet3-compute-prob and nnet-to-onnx, on a TDNN-F and on small networks."""

from collections.abc import Sequence

from harness import Command, Input, Job

from jobs.nnet3_compute import tdnn_lstm

MODEL = Input("tdnnf.raw", '"$BIN/nnet3-init" --srand=1 "$DATA/tdnnf.config" "$OUT"')
TARGETS = Input(
    "pdf.post",
    """"$BIN/ali-to-pdf" "$DATA/trans.mdl" 'ark:gunzip -c "$DATA/ali.ark.gz" |' ark:- |"""
    ' "$BIN/ali-to-post" ark:- "ark:$OUT"',
)
SMALL = Input(
    "tdnnf_small.raw",
    "sed -E 's/-dim=(96|192)/-dim=24/g; s/ dim=192/ dim=24/; s/dim=768/dim=96/g'"
    ' "$DATA/tdnnf.config" | "$BIN/nnet3-init" --srand=1 - "$OUT"',
)
LSTM = tdnn_lstm("tdnn_lstm_small_3000.raw", 48, 1, 3000)


def examples(frames: int, size: int, share: float) -> Input:
    """Minibatches of `size` chunks, from a random share of the data."""
    return Input(
        f"nnet3_{size}x{frames}_{share}.egs",
        '"$BIN/nnet3-get-egs" --num-pdfs=3000 --left-context=29 --right-context=29'
        f' --num-frames={frames} "ark:$DATA/feats.ark" ark:pdf.post ark:- |'
        f' "$BIN/nnet3-copy-egs" --keep-proportion={share} ark:- ark:- |'
        ' "$BIN/nnet3-shuffle-egs" ark:- ark:- |'
        f' "$BIN/nnet3-merge-egs" --minibatch-size=1:{size} ark:- "ark:$OUT"',
    )


SHORT, LONG, FEW = examples(8, 64, 0.13), examples(150, 16, 0.4), examples(8, 4, 0.05)
CHUNKS = examples(20, 64, 0.5)
TEXT = Input("nnet3_egs.txt", f'"$BIN/nnet3-copy-egs" ark:{SHORT.name} "ark,t:$OUT"')
SCP = Input("nnet3_egs.scp", f'"$BIN/nnet3-copy-egs" ark:{SHORT.name} "ark,scp:nnet3_egs.ark,$OUT"')


def job(name: str, inputs: Sequence[Input], table: str = "") -> Job:
    """The name starts with the command. The first input is the model, and the last the table."""
    command, model = name.split(",")[0], inputs[0]
    arguments = f"{model.name} {table or f'ark:{inputs[-1].name}'}"
    if command == "nnet3-train":
        arguments = f'--use-gpu=no {arguments} "$OUT"'
    script, threads = f'"$BIN/{command}" {arguments}', 2 if model is MODEL else 1
    kaldi = {f"{threads} BLAS thread{'s' * (threads > 1)}": Command(script, threads)}
    return Job(name, [TARGETS, *inputs], kaldi, Command(script), cores=2)


JOBS = [
    job("nnet3-train, TDNN-F, minibatches of 64 x 8 frames", [MODEL, SHORT]),
    job("nnet3-train, TDNN-F, minibatches of 16 x 150 frames", [MODEL, LONG]),
    job("nnet3-train, small TDNN-F", [SMALL, SHORT]),
    job("nnet3-train, small TDNN-F, minibatches of 4 x 8 frames", [SMALL, FEW]),
    job("nnet3-train, small TDNN-F, text", [SMALL, SHORT, TEXT]),
    job("nnet3-train, small TDNN-F, scp", [SMALL, SHORT, SCP], f"scp:{SCP.name}"),
    job("nnet3-train, small TDNN-F, piped", [SMALL, SHORT], f"'ark,bg:cat {SHORT.name} |'"),
    job("nnet3-train, small TDNN-LSTM", [LSTM, CHUNKS]),
    job("nnet3-compute-prob, TDNN-F", [MODEL, SHORT]),
    job("nnet3-compute-prob, small TDNN-LSTM", [LSTM, CHUNKS]),
    Job("nnet-to-onnx", [MODEL], {}, Command('"$BIN/nnet-to-onnx" tdnnf.raw "$OUT"'), cores=1),
]
