"""Posteriors and error signals from lattices. Kaldi's commands have one thread."""

from harness import Command, Input, Job

SILENCE = '--silence-phones="$(cat "$DATA/silence.csl")"'
MODEL = '"$DATA/trans.mdl"'
POST = '"$BIN/lattice-to-post" --acoustic-scale=0.1'
SMBR = f'"$BIN/lattice-to-smbr-post" --acoustic-scale=0.1 {SILENCE} {MODEL} ark:ali.ark'
TO_PDFS = f'"$BIN/post-to-pdf-post" {MODEL} ark:- "ark:$OUT"'
ONE_COMMAND = (
    '"$BIN/lattice-forward-backward" --acoustic-scale=0.1 --criterion=smbr'
    f" {SILENCE} --model={MODEL} --alignments=ark:ali.ark"
)

LATTICES = Input("lat.ark", 'gunzip -c "$DATA/lat.ark.gz" > "$OUT"')
ALIGNMENTS = Input("ali.ark", 'gunzip -c "$DATA/ali.ark.gz" > "$OUT"')
TEXT = Input("lat.txt", '"$BIN/lattice-copy" ark:lat.ark "ark,t:$OUT"')
PLAIN = Input("lat.plain", '"$BIN/lattice-copy" --write-compact=false ark:lat.ark "ark:$OUT"')
INDEX = Input("lat.keys", '"$BIN/lattice-copy" ark:lat.ark "ark,scp:/dev/null,$OUT"')
ZIPPED = Input(
    "lat.gz.scp",
    'mkdir -p lat.gz; "$BIN/lattice-copy" ark:lat.ark'
    """ scp:<(awk '{ print $1, "| gzip -1 > lat.gz/" $1 }' lat.keys);"""
    """ awk '{ print $1, "gunzip -c < lat.gz/" $1, "|" }' lat.keys > "$OUT" """,
)
THIN = Input(
    "lat.thin",
    '"$BIN/lattice-prune" --acoustic-scale=0.1 --beam=1 ark:lat.ark ark:lat.pruned;'
    ' for _ in {1..10}; do cat lat.pruned; done > "$OUT"',
)
# Ten lattices at a time become one: each final weight turns into an arc to the next start.
LONG = Input(
    "lat.long",
    r"""awk '!inside { inside = 1; last = 0; if (count++ % 10 == 0) { print; base = 0 }; next }
      NF > 2 { print $1 + base, $2 + base, $3, $4; if ($2 > last) last = $2; next }
      NF { finals[$1 + base] = $2; next }
      { inside = 0; base += last + 1; for (s in finals) print s, base, 0, finals[s]
        split("", finals); if (count % 10 == 0) print base "\n" }
      END { if (count % 10) print base "\n" }' lat.txt | "$BIN/lattice-copy" ark:- "ark:$OUT" """,
)
# Dense scores are large, so only a quarter of the utterances get them.
SOME = Input(
    "lat.some",
    """ "$BIN/lattice-copy" --include=<(awk 'NR % 4 == 1' lat.keys) ark:lat.ark "ark:$OUT" """,
)
SCORES = Input(
    "lat.loglikes",
    f"""pdfs=$("$BIN/hmm-info" {MODEL} | awk '/number of pdfs/ {{ print $NF }}')
    dim=$("$BIN/feat-to-dim" "ark:$DATA/feats.ark" -)
    awk -v rows="$pdfs" -v dim="$dim" 'BEGIN {{ srand(1); printf "["
      while (rows--) {{ print ""; for (i = 0; i < dim; i++) printf " %g", (rand() - 0.5) / 10 }}
      print " ]" }}' > lat.projection
    "$BIN/subset-feats" --include=<(awk 'NR % 4 == 1' lat.keys) "ark:$DATA/feats.ark" ark:- |
      "$BIN/transform-feats" lat.projection ark:- "ark:$OUT" """,
)


def row(name: str, kaldi: str, ours: str = "", inputs: tuple[Input, ...] = ()) -> Job:
    twin = {"as it comes": Command(kaldi)} if kaldi else {}
    return Job(name, [LATTICES, ALIGNMENTS, *inputs], twin, Command(ours or kaldi), cores=2)


def smbr_row(form: str, rspecifier: str, *inputs: Input) -> Job:
    return row(f"lattice-to-smbr-post, {form}", f'{SMBR} {rspecifier} "ark:$OUT"', inputs=inputs)


JOBS = [
    row("lattice-to-post", f'{POST} ark:lat.ark "ark:$OUT"'),
    row("lattice-to-post, text output", f'{POST} ark:lat.ark "ark,t:$OUT"'),
    row("lattice-to-post, long utterances", f'{POST} ark:lat.long "ark:$OUT"', "", (TEXT, LONG)),
    row("lattice-to-mpe-post", f'{SMBR.replace("smbr", "mpe")} ark:lat.ark "ark:$OUT"'),
    row("lattice-to-smbr-post", f'{SMBR} ark:lat.ark "ark:$OUT"'),
    smbr_row("text", "ark:lat.txt", TEXT),
    smbr_row("piped from gunzip", """ 'ark:gunzip -c "$DATA/lat.ark.gz" |'"""),
    smbr_row("scp of gunzips", "scp:lat.gz.scp", INDEX, ZIPPED),
    smbr_row("one arc a frame", "ark:lat.plain", PLAIN),
    smbr_row("ten times as many thin lattices", "ark:lat.thin", THIN),
    row(
        "lattice-forward-backward, boosted sMBR by pdf, against a pipe of three",
        f'"$BIN/lattice-boost-ali" --b=0.1 {SILENCE} {MODEL} ark:lat.ark ark:ali.ark ark:- |'
        f" {SMBR} ark:- ark:- | {TO_PDFS}",
        f'{ONE_COMMAND} --boost=0.1 ark:lat.ark "ark:$OUT"',
    ),
    row(
        "lattice-forward-backward, rescoring a quarter, against a pipe of three",
        f'"$BIN/lattice-rescore-mapped" {MODEL} ark:lat.some ark:lat.loglikes ark:- |'
        f" {SMBR} ark:- ark:- | {TO_PDFS}",
        f'{ONE_COMMAND} --loglikes=ark:lat.loglikes ark:lat.some "ark:$OUT"',
        (INDEX, SOME, SCORES),
    ),
    row(
        "lattice-forward-backward, rescoring a quarter with all of CNTK's options",
        "",
        f"{ONE_COMMAND} --loglikes=ark:lat.loglikes --realign --realign-reference --silence-arcs"
        ' --smoothing=0.05 --accuracy-class=monophone ark:lat.some "ark:$OUT"',
        (INDEX, SOME, SCORES),
    ),
]
