"""Features, graphs, search and scoring.

The data folder has no audio and no graph, so those rows take only their size from it: they repeat
a file of noise, or the embedded digits.
"""

import shlex
from pathlib import Path

from harness import Command, Input, Job

ROOT = shlex.quote(str(Path(__file__).resolve().parents[3]))
DIGITS = f"{ROOT}/egs/digits/s5/data"
TO_IDS = "awk 'NR == FNR {id[$1] = $2; next} {for (i = 2; i <= NF; i++) $i = id[$i]; print}'"
TO_WORDS = TO_IDS.replace("id[$1] = $2", "id[$2] = $1")
LATTICES = '"ark:gunzip -c $DATA/lat.ark.gz |"'
ALIGNMENTS = '"ark:gunzip -c $DATA/ali.ark.gz |"'


def copies(count: int) -> str:
    return f'for n in $(seq {count}); do sed "s/^/$n-/" "$DATA/text"; done'


def audio(name: str, seconds: int, count: int) -> Input:
    return Input(
        f"{name}.scp",
        f"python3 -c \"import random, wave; w = wave.open('{name}.wav', 'wb');"
        " w.setparams((1, 2, 16000, 0, 'NONE', ''));"
        f' w.writeframes(random.Random(0).randbytes({32000 * seconds})); w.close()";'
        f""" {copies(count)} | awk '{{print $1, "{name}.wav"}}' >"$OUT" """,
    )


def digit_scores(name: str, joined: int) -> Input:
    """As many utterances of digits as the data has, with every `joined` of them made into one."""
    return Input(
        name,
        f'"$BIN/copy-feats" ark:{DIGITS}/train/feats.ark ark,scp:digits.ark,digits.scp;'
        " awk 'NR == FNR {at[n++] = $2; next} {print $1, at[FNR % n]}' digits.scp \"$DATA/text\" |"
        ' "$BIN/copy-feats" scp:- ark,t:- | tr -d "]" |'
        f" awk -v joined={joined}"
        """ '/\\[/ {if (n++ % joined) next; if (n > 1) print "]"} 1; END {print "]"}' |"""
        f' "$BIN/nnet-am-compute" --apply-log --divide-by-priors {DIGITS}/final.mdl'
        ' ark:- "ark:$OUT"',
    )


AUDIO, LONG_AUDIO = audio("asr_noise", 3, 10), audio("asr_long_noise", 30, 1)
SCORES, LONG_SCORES = digit_scores("asr_scores.ark", 1), digit_scores("asr_long_scores.ark", 8)
TEXT_SCORES = Input("asr_scores.txt", '"$BIN/copy-feats" ark:asr_scores.ark "ark,t:$OUT"')
FEATS = Input(
    "asr_feats.ark",
    'for n in $(seq 20); do cat "$DATA/feats.ark"; done |'
    ' "$BIN/copy-feats" ark:- ark,scp:asr_feats.ark,asr_feats.scp; cp asr_feats.ark "$OUT"',
)
STATS = Input("asr_cmvn.mat", '"$BIN/compute-cmvn-stats" "ark:$DATA/feats.ark" "$OUT"')
REFERENCE = Input("asr_ref.txt", f'{copies(200)} >"$OUT"')
HYPOTHESES = Input("asr_hyp.txt", """awk '{$3 = $5; $9 = ""; print}' asr_ref.txt >"$OUT" """)
# Each word is pronounced as it is spelt.
LEXICON = Input(
    "asr_lexicon.txt",
    """awk '$1 ~ /^[a-z]/ {s = $1; gsub(/./, " &", s); print $1 s}' "$DATA/words.txt" >"$OUT" """,
)
NUM_PDFS = Input("asr_pdfs", f'{ROOT}/bin/make-mono-lang asr_lexicon.txt asr_lang >"$OUT"')
TRAIN_GRAPHS = (
    f'{TO_IDS} asr_lang/words.txt "$DATA/text" | "$BIN/compile-train-graphs"'
    " asr_lang/tree asr_lang/trans.mdl asr_lang/L.fst ark:- ark:-"
)
MONO_SCORES = Input(
    "asr_mono_scores.ark",
    f'{TRAIN_GRAPHS} | "$BIN/align-equal-compiled" ark:- "ark:$DATA/feats.ark" ark:- |'
    ' "$BIN/ali-to-pdf" asr_lang/trans.mdl ark:- ark:- | "$BIN/ali-to-post" ark:- ark:- |'
    ' "$BIN/scale-post" ark:- 10 ark:- |'
    ' "$BIN/post-to-feats" --post-dim=$(cat asr_pdfs) ark:- "ark:$OUT"',
)
LOGS = Input(
    "asr_logs",
    'mkdir "$OUT"; for n in $(seq 20); do for set in train valid; do'
    ' echo "AvgLoss: 0.$n" >"$OUT/$set.$n.log"; done; done',
)


def row(name: str, inputs: list[Input], ours: str, kaldi: str = "") -> Job:
    twin = {"1 thread": Command(kaldi, blas_threads=1)} if kaldi else {}
    return Job(name=name, inputs=inputs, kaldi=twin, ours=Command(ours), cores=1)


def twins(ours: str, twin: str, inputs: list[Input], arguments: str, case: str = "") -> Job:
    """A row whose sides take the same arguments."""
    name = ", ".join(filter(None, [ours, case, ours != twin and f"beside {twin}"]))
    return row(name, inputs, f'"$BIN/{ours}" {arguments}', f'"$BIN/{twin}" {arguments}')


def features(case: str, wavs: Input) -> Job:
    arguments = f'--dither=0 scp:{wavs.name} "ark:$OUT"'
    return twins("wav-to-feats", "compute-mfcc-feats", [wavs], arguments, case)


def decoding(case: str, inputs: list[Input], scores: str, lattice_beam: int = 6) -> Job:
    arguments = (
        f"--beam=15 --lattice-beam={lattice_beam} {DIGITS}/final.mdl {DIGITS}/HCLG.fst"
        f' {scores} "ark:$OUT"'
    )
    return twins("latgen-simple-mapped", "latgen-faster-mapped", inputs, arguments, case)


def cmvn(case: str, feats: str) -> Job:
    arguments = f'--norm-vars=true asr_cmvn.mat {feats} "ark:$OUT"'
    return twins("apply-cmvn", "apply-cmvn", [FEATS, STATS], arguments, case)


JOBS = [
    features("", AUDIO),
    features("long utterances", LONG_AUDIO),
    twins("compute-cmvn-stats", "compute-cmvn-stats", [FEATS], 'ark:asr_feats.ark "ark:$OUT"'),
    cmvn("", "ark:asr_feats.ark"),
    cmvn("scp input", "scp:asr_feats.scp"),
    decoding("", [SCORES], "ark:asr_scores.ark"),
    decoding("piped text", [SCORES, TEXT_SCORES], '"ark:cat asr_scores.txt |"'),
    decoding("thin lattices", [SCORES], "ark:asr_scores.ark", lattice_beam=1),
    decoding("long utterances", [LONG_SCORES], "ark:asr_long_scores.ark", lattice_beam=4),
    twins(
        "compute-wer",
        "compute-wer",
        [REFERENCE, HYPOTHESES],
        'ark:asr_ref.txt ark:asr_hyp.txt >"$OUT"',
    ),
    row(
        "lattice-to-wer, beside lattice-best-path and compute-wer",
        [],
        f'"$BIN/lattice-to-wer" "$DATA/words.txt" {LATTICES} "ark:$DATA/text" >"$OUT"',
        f'"$BIN/lattice-best-path" --acoustic-scale=0.1 {LATTICES} ark,t:- |'
        f' {TO_WORDS} "$DATA/words.txt" - | "$BIN/compute-wer" "ark:$DATA/text" ark:- >"$OUT"',
    ),
    row(
        "align-mono, beside compile-train-graphs and align-compiled-mapped",
        [LEXICON, NUM_PDFS, MONO_SCORES],
        '"$BIN/align-mono" asr_lang "ark:$DATA/text" ark:asr_mono_scores.ark "ark:$OUT"',
        f'{TRAIN_GRAPHS} | "$BIN/align-compiled-mapped" --beam=16 --retry-beam=40'
        " --acoustic-scale=0.1 --self-loop-scale=0.1 asr_lang/trans.mdl ark:-"
        ' ark:asr_mono_scores.ark "ark:$OUT"',
    ),
    row(
        "ali-to-targets, beside ali-to-pdf and ali-to-post",
        [],
        f'"$BIN/ali-to-targets" "$DATA/trans.mdl" {ALIGNMENTS} "ark:$OUT"',
        f'"$BIN/ali-to-pdf" "$DATA/trans.mdl" {ALIGNMENTS} ark:- |'
        ' "$BIN/ali-to-post" ark:- "ark:$OUT"',
    ),
    row("make-mono-lang", [LEXICON], '"$BIN/make-mono-lang" asr_lexicon.txt asr_new_lang'),
    row(
        "make-mono-graph",
        [LEXICON, NUM_PDFS],
        '"$BIN/make-mono-graph" "--text=ark:$DATA/text" asr_lang "$OUT"',
    ),
    row("plot-training", [LOGS], '"$BIN/plot-training" asr_logs asr_curves.png'),
]
