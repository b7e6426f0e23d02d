"""The nnet2 example tools and model tools."""

from collections.abc import Sequence

from harness import Command, Input, Job

from jobs.nnet2_discriminative import model

PNORM = model("pnorm")
OTHER = Input(
    "pnorm_seed2.mdl",
    '"$BIN/nnet-init" --srand=2 "$DATA/pnorm.config" - |'
    ' "$BIN/nnet-am-init" "$DATA/trans.mdl" - "$OUT"',
)
GET_EGS = (
    '"$BIN/nnet-get-egs-discriminative" pnorm.mdl "ark:$DATA/feats.ark"'
    """ 'ark,s,cs:gunzip -c "$DATA/ali.ark.gz" |' 'ark,s,cs:gunzip -c "$DATA/lat.ark.gz" |'"""
)
SPLIT = Input("split_degs.ark", f'{GET_EGS} "ark:$OUT"')
RAW = Input("pnorm.raw", '"$BIN/nnet-init" "$DATA/pnorm.config" "$OUT"')
COMPUTE = (
    '"$BIN/nnet-am-compute" --divide-by-priors=true --apply-log=true pnorm.mdl'
    ' "ark:$DATA/feats.ark" ark:/dev/null'
)
PIPELINE = (
    f'{GET_EGS} ark:- | "$BIN/nnet-combine-egs-discriminative" ark:- ark:- |'
    ' "$BIN/nnet-train-discriminative-parallel" --num-threads=2'
    ' --silence-phones="$(cat "$DATA/silence.csl")" pnorm.mdl ark:- "$OUT"'
)


def job(name: str, inputs: Sequence[Input], script: str) -> Job:
    """Make a row for a script that gains nothing from BLAS threads in Kaldi."""
    return Job(name, inputs, {"1 BLAS thread": Command(script, 1)}, Command(script), cores=2)


def tool(name: str, inputs: Sequence[Input], arguments: str) -> Job:
    return job(name, inputs, f'"$BIN/{name}" {arguments}')


JOBS = [
    job("nnet-get-egs-discriminative", [PNORM], f'{GET_EGS} "ark:$OUT"'),
    *(
        tool(f"nnet-{verb}-egs-discriminative", [PNORM, SPLIT], 'ark:split_degs.ark "ark:$OUT"')
        for verb in ("copy", "shuffle", "combine")
    ),
    job("From lattices to a trained p-norm model, in one pipe", [PNORM], PIPELINE),
    tool("nnet-init", [], '"$DATA/pnorm.config" "$OUT"'),
    tool("nnet-am-init", [RAW], '"$DATA/tree" "$DATA/topo" pnorm.raw "$OUT"'),
    tool("nnet-am-info", [PNORM], "pnorm.mdl"),
    tool("nnet-am-copy", [PNORM], '--learning-rate=0.001 pnorm.mdl "$OUT"'),
    tool("nnet-am-average", [PNORM, OTHER], f'{"pnorm.mdl pnorm_seed2.mdl " * 2}"$OUT"'),
    tool("nnet-am-switch-preconditioning", [PNORM], 'pnorm.mdl "$OUT"'),
    tool("nnet-modify-learning-rates", [PNORM, OTHER], 'pnorm.mdl pnorm_seed2.mdl "$OUT"'),
    tool("nnet-adjust-priors", [PNORM], 'pnorm.mdl "$DATA/pdf.counts" "$OUT"'),
    Job(
        "nnet-am-compute",
        [PNORM],
        {"2 BLAS threads": Command(COMPUTE, 2)},
        Command(COMPUTE),
        cores=2,
    ),
]
