"""nnet3-compute on a TDNN-F and on TDNN-LSTMs of two sizes, and nnet3-compile."""

from collections.abc import Sequence

from harness import Command, Input, Job

TDNNF = Input("tdnnf.raw", '"$BIN/nnet3-init" --srand=1 "$DATA/tdnnf.config" "$OUT"')
FEATURES = '"ark:$DATA/feats.ark"'
TEXT = Input("feats.txt", f'"$BIN/copy-feats" {FEATURES} "ark,t:$OUT"')
SCP = Input("nnet3_feats.scp", f'"$BIN/copy-feats" {FEATURES} "ark,scp:nnet3_feats.ark,$OUT"')
QUARTER = Input("nnet3_quarter.scp", f"""awk 'NR % 4 == 1' {SCP.name} >"$OUT" """)


def joined(name: str, rspecifier: str) -> Input:
    """All the frames as one utterance."""
    rows = f""""$BIN/copy-feats" {rspecifier} ark,t:- | grep -v '\\[' | tr -d ']'"""
    return Input(name, f"""(echo 'all ['; {rows}; echo ']') | "$BIN/copy-feats" ark:- ark:$OUT""")


JOINED = joined("joined_feats.ark", FEATURES)
START = joined("joined_quarter.ark", f"scp:{QUARTER.name}")
SHORT = Input(
    "short_feats.ark",
    """grep -v '\\[' feats.txt | tr -d ']' | awk 'NR % 20 == 1 { printf "u%07d [\\n", NR }"""
    """ { print } NR % 20 == 0 { print "]" } END { if (NR % 20) print "]" }' |"""
    ' "$BIN/copy-feats" ark:- "ark:$OUT"',
)


def tdnn_lstm(name: str, cells: int, delay: int, outputs: int) -> Input:
    """Two TDNN layers and two projected LSTMs, in turn, as the stock xconfig layers build them."""
    lines = ["input-node name=input dim=13"]

    def add(node: str, kind: str, source: str, options: str) -> None:
        lines.append(f"component name={node} type={kind}Component {options}")
        lines.append(f"component-node name={node} component={node} input={source}")

    def affine(node: str, source: str, inputs: int, width: int) -> None:
        add(node, "NaturalGradientAffine", source, f"input-dim={inputs} output-dim={width}")

    def columns(node: str, whole: str, start: int, dim: int) -> None:
        lines.append(f"dim-range-node name={node} input-node={whole} dim-offset={start} dim={dim}")

    last, dim, fed_back = "input", 13, cells // 4
    for n in (1, 2):
        affine(f"a{n}", f"Append(Offset({last}, -3), {last}, Offset({last}, 3))", 3 * dim, cells)
        add(f"relu{n}", "RectifiedLinear", f"a{n}", f"dim={cells}")
        add(f"x{n}", "Normalize", f"relu{n}", f"dim={cells}")
        r, c = (f"IfDefined(Offset({part}{n}, -{delay}))" for part in "rc")
        affine(f"gates{n}", f"Append(x{n}, {r})", cells + fed_back, 4 * cells)
        add(f"cell{n}", "LstmNonlinearity", f"Append(gates{n}, {c})", f"cell-dim={cells}")
        columns(f"state{n}", f"cell{n}", 0, cells)
        columns(f"m{n}", f"cell{n}", cells, cells)
        last, dim = f"p{n}", 2 * fed_back
        affine(last, f"m{n}", cells, dim)
        columns(f"back{n}", last, 0, fed_back)
        add(f"cr{n}", "BackpropTruncation", f"Append(state{n}, back{n})", f"dim={cells + fed_back}")
        columns(f"c{n}", f"cr{n}", 0, cells)
        columns(f"r{n}", f"cr{n}", cells, fed_back)
    affine("final", last, dim, outputs)
    add("softmax", "LogSoftmax", "final", f"dim={outputs}")
    config = "\n".join([*lines, "output-node name=output input=softmax"])
    return Input(name, f'"$BIN/nnet3-init" --srand=1 - "$OUT" <<END\n{config}\nEND')


SMALL = tdnn_lstm("tdnn_lstm_small.raw", 48, 1, 200)
LARGE = tdnn_lstm("tdnn_lstm.raw", 512, 3, 3000)


def job(name: str, inputs: Sequence[Input], features: str = FEATURES, options: str = "") -> Job:
    """The first input is the model. The output is a gigabyte, so both sides discard it."""
    script = (
        f'"$BIN/nnet3-compute" --use-gpu=no {options} {inputs[0].name} {features} ark:/dev/null'
    )
    threads = (1,) if inputs[0] is SMALL else (1, 2)
    return Job(
        name=f"nnet3-compute, {name}",
        inputs=inputs,
        kaldi={f"{n} BLAS thread{'s' * (n > 1)}": Command(script, n) for n in threads},
        ours=Command(script),
        cores=2,
    )


JOBS = [
    job("TDNN-F", [TDNNF]),
    job("TDNN-F, every third frame", [TDNNF], options="--frame-subsampling-factor=3"),
    job("TDNN-F, one long utterance", [TDNNF, JOINED], f"ark:{JOINED.name}"),
    job("TDNN-LSTM", [LARGE, SCP, QUARTER], f"scp:{QUARTER.name}"),
    job("TDNN-LSTM, one long utterance", [LARGE, SCP, QUARTER, START], f"ark:{START.name}"),
    job("small TDNN-LSTM", [SMALL]),
    job("small TDNN-LSTM, in chunks", [SMALL], options="--extra-left-context=40"),
    job("small TDNN-LSTM, one long utterance", [SMALL, JOINED], f"ark:{JOINED.name}"),
    job("small TDNN-LSTM, 20-frame utterances", [SMALL, TEXT, SHORT], f"ark:{SHORT.name}"),
    job("small TDNN-LSTM, text", [SMALL, TEXT], f"ark:{TEXT.name}"),
    job("small TDNN-LSTM, scp", [SMALL, SCP], f"scp:{SCP.name}"),
    job("small TDNN-LSTM, piped", [SMALL], """'ark:cat "$DATA/feats.ark" |'"""),
    Job(
        name="nnet3-compile, TDNN-F, 64 x 150 frames with derivatives",
        inputs=[TDNNF],
        kaldi={},
        ours=Command(
            '"$BIN/nnet3-compile" --sequences=64 --frames=150 --derivatives=all tdnnf.raw "$OUT"'
        ),
        cores=1,
    ),
]
