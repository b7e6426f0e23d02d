"""Features, search and scoring. Decoding uses the embedded digits, which have a graph."""

import shlex
from pathlib import Path

from harness import Command, Input, Job

DIGITS = shlex.quote(str(Path(__file__).resolve().parents[2] / "digits/s5/data"))

# A thousand times the same three seconds of noise.
AUDIO = Input(
    "wav.scp",
    "python3 -c \"import random, wave; w = wave.open('noise.wav', 'wb');"
    " w.setparams((1, 2, 16000, 0, 'NONE', ''));"
    ' w.writeframes(random.Random(0).randbytes(96000)); w.close()";'
    ' seq -f "u%g noise.wav" 1000 >"$OUT"',
)
FEATS = Input(
    "feats_x20.ark",
    'for n in $(seq 20); do cat "$DATA/feats.ark"; done | "$BIN/copy-feats" ark:- "ark:$OUT"',
)
STATS = Input("cmvn.mat", '"$BIN/compute-cmvn-stats" "ark:$DATA/feats.ark" "$OUT"')
LOGLIKES = Input(
    "digits_loglikes.ark",
    f'"$BIN/nnet-am-compute" --apply-log --divide-by-priors {DIGITS}/final.mdl'
    f' ark:{DIGITS}/train/feats.ark "ark:$OUT"',
)
REFERENCE = Input("ref.txt", 'for n in $(seq 200); do sed "s/^/$n-/" "$DATA/text"; done >"$OUT"')
HYPOTHESES = Input("hyp.txt", """awk '{$3 = $5; $9 = ""; print}' ref.txt >"$OUT" """)
DECODE = f'--beam=15 --lattice-beam=6 {DIGITS}/final.mdl {DIGITS}/HCLG.fst ark:{LOGLIKES.name} "ark:$OUT"'


def row(ours: str, twin: str, inputs: list[Input], arguments: str) -> Job:
    return Job(
        name=ours if ours == twin else f"{ours}, beside {twin}",
        inputs=inputs,
        kaldi={"1 thread": Command(f'"$BIN/{twin}" {arguments}', blas_threads=1)},
        ours=Command(f'"$BIN/{ours}" {arguments}'),
        cores=1,
    )


JOBS = [
    row("wav-to-feats", "compute-mfcc-feats", [AUDIO], '--dither=0 scp:wav.scp "ark:$OUT"'),
    row("compute-cmvn-stats", "compute-cmvn-stats", [FEATS], 'ark:feats_x20.ark "ark:$OUT"'),
    row(
        "apply-cmvn",
        "apply-cmvn",
        [FEATS, STATS],
        '--norm-vars=true cmvn.mat ark:feats_x20.ark "ark:$OUT"',
    ),
    row("latgen-simple-mapped", "latgen-faster-mapped", [LOGLIKES], DECODE),
    row("compute-wer", "compute-wer", [REFERENCE, HYPOTHESES], 'ark:ref.txt ark:hyp.txt >"$OUT"'),
]
