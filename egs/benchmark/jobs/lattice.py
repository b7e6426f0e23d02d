"""Posteriors and error signals from lattices. Kaldi's commands have one thread."""

from harness import Command, Input, Job

LATTICES = Input("lat.ark", 'gunzip -c "$DATA/lat.ark.gz" > "$OUT"')
TEN_TIMES = Input("lat10.ark", 'for _ in {1..10}; do cat lat.ark; done > "$OUT"')
ALIGNMENTS = Input("ali.ark", 'gunzip -c "$DATA/ali.ark.gz" > "$OUT"')

SILENCE = '--silence-phones="$(cat "$DATA/silence.csl")"'
MODEL = '"$DATA/trans.mdl"'
SMBR = f'"$BIN/lattice-to-smbr-post" --acoustic-scale=0.1 {SILENCE} {MODEL} ark:ali.ark'


def row(name: str, script: str, ours: str = "", *more_inputs: Input) -> Job:
    inputs = [LATTICES, ALIGNMENTS, *more_inputs]
    return Job(name, inputs, {"as it comes": Command(script)}, Command(ours or script), cores=2)


JOBS = [
    row("lattice-to-post", '"$BIN/lattice-to-post" --acoustic-scale=0.1 ark:lat.ark "ark:$OUT"'),
    row("lattice-to-smbr-post", f'{SMBR} ark:lat.ark "ark:$OUT"'),
    row(
        "lattice-to-smbr-post, ten times the input",
        f'{SMBR} ark:lat10.ark "ark:$OUT"',
        "",
        TEN_TIMES,
    ),
    row(
        "lattice-forward-backward, boosted sMBR by pdf, against a pipe of three",
        f'"$BIN/lattice-boost-ali" --b=0.1 {SILENCE} {MODEL} ark:lat.ark ark:ali.ark ark:- |'
        f' {SMBR} ark:- ark:- | "$BIN/post-to-pdf-post" {MODEL} ark:- "ark:$OUT"',
        '"$BIN/lattice-forward-backward" --acoustic-scale=0.1 --criterion=smbr --boost=0.1'
        f' {SILENCE} --model={MODEL} --alignments=ark:ali.ark ark:lat.ark "ark:$OUT"',
    ),
]
