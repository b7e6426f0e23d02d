"""nnet3-train on a randomly initialised TDNN-F, with short and with long chunks."""

from harness import Command, Input, Job

MODEL = Input("tdnnf.raw", '"$BIN/nnet3-init" --srand=1 "$DATA/tdnnf.config" "$OUT"')
TARGETS = Input(
    "pdf.post",
    """"$BIN/ali-to-pdf" "$DATA/trans.mdl" 'ark:gunzip -c "$DATA/ali.ark.gz" |' ark:- |"""
    ' "$BIN/ali-to-post" ark:- "ark:$OUT"',
)


def job(frames: int, minibatch_size: int, minibatches: int) -> Job:
    examples = Input(
        f"tdnnf.{frames}.egs",
        '"$BIN/nnet3-get-egs" --num-pdfs=3000 --left-context=29 --right-context=29'
        f' --num-frames={frames} "ark:$DATA/feats.ark" ark:pdf.post ark:- |'
        f' "$BIN/nnet3-subset-egs" --n={minibatch_size * minibatches} ark:- ark:- |'
        f' "$BIN/nnet3-merge-egs" --minibatch-size={minibatch_size} ark:- "ark:$OUT"',
    )
    train = f'"$BIN/nnet3-train" --use-gpu=no tdnnf.raw ark:{examples.name} "$OUT"'
    return Job(
        name=f"nnet3-train, TDNN-F, minibatches of {minibatch_size} x {frames} frames",
        inputs=[MODEL, TARGETS, examples],
        kaldi={"2 BLAS threads": Command(train, blas_threads=2)},
        ours=Command(train),
        cores=2,
    )


JOBS = [job(8, 64, 24), job(150, 16, 24)]
