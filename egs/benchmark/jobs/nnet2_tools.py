"""The nnet2 example tools and model tools."""

from collections.abc import Sequence

from harness import Command, Input, Job

from jobs.nnet2_discriminative import model

GET, COPY, SHUFFLE, COMBINE = (
    f"nnet-{verb}-egs-discriminative" for verb in ("get", "copy", "shuffle", "combine")
)
FEATS = '"ark:$DATA/feats.ark"'
PIPED = """'ark,s,cs:gunzip -c "$DATA/ali.ark.gz" |' 'ark,s,cs:gunzip -c "$DATA/lat.ark.gz" |'"""
LISTED = "scp:nnet2_some_{feats,ali,lat}.scp"

PNORM = model("pnorm")
RAW = Input("pnorm.raw", '"$BIN/nnet-init" --srand=2 "$DATA/pnorm.config" "$OUT"')
OTHER = Input("pnorm_seed2.mdl", '"$BIN/nnet-am-init" "$DATA/trans.mdl" pnorm.raw "$OUT"')
TEXT_MODEL = Input("pnorm.txt", '"$BIN/nnet-am-copy" --binary=false pnorm.mdl "$OUT"')
SMALL = Input(
    "small_nnet2.mdl",
    """pdfs=$(awk '{print NF - 2}' "$DATA/pdf.counts"); printf '%s\\n'"""
    ' "SpliceComponent input-dim=13 left-context=2 right-context=2"'
    ' "AffineComponent input-dim=65 output-dim=16" "TanhComponent dim=16"'
    ' "AffineComponent input-dim=16 output-dim=$pdfs" "SoftmaxComponent dim=$pdfs" |'
    ' "$BIN/nnet-init" - - | "$BIN/nnet-am-init" "$DATA/trans.mdl" - "$OUT"',
)

SCRIPTS = Input(
    "nnet2_feats.scp",
    """"$BIN/copy-int-vector" 'ark:gunzip -c "$DATA/ali.ark.gz" |'"""
    " ark,scp:nnet2_ali.ark,nnet2_ali.scp;"
    """ "$BIN/lattice-copy" 'ark:gunzip -c "$DATA/lat.ark.gz" |'"""
    " ark,scp:nnet2_lat.ark,nnet2_lat.scp;"
    f' "$BIN/copy-feats" {FEATS} "ark,scp:nnet2_feats.ark,$OUT"',
)
# For jobs on which Kaldi is slow.
SOME = Input(
    "nnet2_some_feats.scp",
    "for t in ali lat; do awk 'NR % 5 == 1' nnet2_$t.scp > nnet2_some_$t.scp; done;"
    " awk 'NR % 5 == 1' nnet2_feats.scp > \"$OUT\"",
)
TEXT = Input(
    "nnet2_feats.txt",
    '"$BIN/copy-int-vector" scp:nnet2_some_ali.scp ark,t:nnet2_ali.txt;'
    ' "$BIN/lattice-copy" scp:nnet2_some_lat.scp ark,t:nnet2_lat.txt;'
    ' "$BIN/copy-feats" scp:nnet2_some_feats.scp "ark,t:$OUT"',
)
THIN = Input(
    "nnet2_thin_lat.ark",
    '"$BIN/lattice-prune" --acoustic-scale=0.1 --beam=1 scp:nnet2_lat.scp "ark:$OUT"',
)

SPLIT = Input("split_degs.ark", f'"$BIN/{GET}" pnorm.mdl {FEATS} {PIPED} "ark:$OUT"')
SPLIT_SCRIPT = Input(
    "split_degs.scp", f'"$BIN/{COPY}" ark:split_degs.ark "ark,scp:listed_degs.ark,$OUT"'
)
# Kaldi reads its own text examples only without the empty line before each lattice.
SPLIT_TEXT = Input(
    "split_degs.txt", f'"$BIN/{COPY}" ark:split_degs.ark ark,t:- | sed "/<NumAli>/{{n;d}}" > "$OUT"'
)
SHORT = Input(
    "short_degs.ark",
    f'"$BIN/{GET}" pnorm.mdl {FEATS} ark:nnet2_ali.ark ark:nnet2_thin_lat.ark ark:- |'
    f' "$BIN/{COPY}" --keep-proportion=10 ark:- "ark:$OUT"',
)
PIPELINE = (
    f'"$BIN/{GET}" pnorm.mdl {LISTED} ark:- | "$BIN/{COMBINE}" ark:- ark:- |'
    ' "$BIN/nnet-train-discriminative-parallel" --num-threads=2'
    ' --silence-phones="$(cat "$DATA/silence.csl")" pnorm.mdl ark:- "$OUT"'
)


def job(name: str, inputs: Sequence[Input], script: str, threads: int = 1) -> Job:
    kaldi = {f"{threads} BLAS thread{'s' * (threads > 1)}": Command(script, threads)}
    return Job(name, [PNORM, *inputs], kaldi, Command(script), cores=2)


def tool(name: str, inputs: Sequence[Input], arguments: str, threads: int = 1) -> Job:
    """The name is the command, and after a comma what is special about the row."""
    return job(name, inputs, f'"$BIN/{name.split(",")[0]}" {arguments}', threads)


def get(title: str, inputs: Sequence[Input], tables: str) -> Job:
    return tool(f"{GET}, {title}", inputs, f'pnorm.mdl {tables} "ark:$OUT"')


def compute(title: str, inputs: Sequence[Input], arguments: str) -> Job:
    return tool(f"nnet-am-compute, {title}", inputs, f"--apply-log {arguments}", threads=2)


JOBS = [
    get("piped", [], f"{FEATS} {PIPED}"),
    get("scp", [SCRIPTS, SOME], LISTED),
    get("text", [SCRIPTS, SOME, TEXT], "ark:nnet2_{feats,ali,lat}.txt"),
    get("thin lattices", [SCRIPTS, THIN], f"{FEATS} ark:nnet2_ali.ark ark:nnet2_thin_lat.ark"),
    *(tool(name, [SPLIT], 'ark:split_degs.ark "ark:$OUT"') for name in (COPY, SHUFFLE, COMBINE)),
    *(
        tool(
            f"{name}, short examples, piped",
            [SCRIPTS, THIN, SHORT],
            '"ark:cat short_degs.ark |" ark:-',
        )
        for name in (COPY, SHUFFLE, COMBINE)
    ),
    tool(f"{COPY}, scp", [SPLIT, SPLIT_SCRIPT], 'scp:split_degs.scp "ark:$OUT"'),
    tool(f"{COPY}, to text", [SPLIT], 'ark:split_degs.ark "ark,t:$OUT"'),
    tool(f"{COPY}, from text", [SPLIT, SPLIT_TEXT], 'ark:split_degs.txt "ark:$OUT"'),
    job("From lattices to a trained p-norm model, in one pipe", [SCRIPTS, SOME], PIPELINE),
    tool("nnet-init", [], '"$DATA/pnorm.config" "$OUT"'),
    tool("nnet-am-init", [RAW], '"$DATA/tree" "$DATA/topo" pnorm.raw "$OUT"'),
    tool("nnet-am-info", [], "pnorm.mdl"),
    tool("nnet-am-copy", [], '--learning-rate=0.001 pnorm.mdl "$OUT"'),
    tool("nnet-am-copy, to text", [], '--binary=false pnorm.mdl "$OUT"'),
    tool("nnet-am-copy, from text", [TEXT_MODEL], 'pnorm.txt "$OUT"'),
    tool("nnet-am-average", [RAW, OTHER], f'{"pnorm.mdl pnorm_seed2.mdl " * 2}"$OUT"'),
    tool("nnet-am-switch-preconditioning", [], 'pnorm.mdl "$OUT"'),
    tool("nnet-modify-learning-rates", [RAW, OTHER], 'pnorm.mdl pnorm_seed2.mdl "$OUT"'),
    tool("nnet-adjust-priors", [], 'pnorm.mdl "$DATA/pdf.counts" "$OUT"'),
    compute("p-norm", [], f"--divide-by-priors pnorm.mdl {FEATS} ark:/dev/null"),
    compute("small net, scp", [SMALL, SCRIPTS], "small_nnet2.mdl scp:nnet2_feats.scp ark:-"),
    compute("text", [SCRIPTS, SOME, TEXT], "pnorm.mdl ark:nnet2_feats.txt ark:/dev/null"),
]
