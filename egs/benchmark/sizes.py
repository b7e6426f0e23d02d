"""Smaller and larger copies of a data folder, so that every row runs at three sizes."""

from dataclasses import replace

from harness import Bench, Command, Input

# Each filter turns the lines of a table into those of the resized one, still sorted.
SIZES = {
    "tiny": "awk 'NR <= 2'",
    "usual": None,
    "large": """awk '{ line[NR] = $0 } END { for (c = 0; c < 10; c++)"""
    """ for (i = 1; i <= NR; i++) print c "-" line[i] }'""",
}
TABLES = {
    "feats.ark": ("copy-feats --compress=true", "cat", "cat"),
    "ali.ark.gz": ("copy-int-vector", "gunzip -c", "gzip -1"),
    "lat.ark.gz": ("lattice-copy", "gunzip -c", "gzip -1"),
}


def resized(bench: Bench, size: str) -> Bench:
    """Return a bench whose data folder has resized tables, and links to the other files."""
    if not (resize := SIZES[size]):
        return bench
    folder = bench.work / "data"
    folder.mkdir(exist_ok=True)
    maker = replace(bench, work=folder)
    for name, (copy, unpack, pack) in TABLES.items():
        script = (
            f'{unpack} "$DATA/{name}" | "$BIN"/{copy} ark:- ark,scp:whole.ark,whole.scp;'
            f' {resize} whole.scp | "$BIN"/{copy} scp:- ark:- | {pack} >"$OUT"; rm whole.*'
        )
        maker.prepare(Input(name, script))
    maker.prepare(Input("text", f'{resize} "$DATA/text" >"$OUT"'))
    maker.run(Command('for f in "$DATA"/*; do [ -e "${f##*/}" ] || ln -s "$f"; done'), folder, "")
    return replace(bench, data=folder)
