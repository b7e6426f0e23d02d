"""Small runs of every command that can use a GPU. Between them, they launch every kernel.

A command has $USE for its --use-gpu option, reads what make_inputs.py wrote, and writes text to
$OUT.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Job:
    command: str
    start: str = ""
    """For a trainer, the model that it starts from, as text."""
    tolerance: float = 5e-3
    """The error allowed in each of a trained model's matrices, relative to its change."""


def _trainer(command, model, before="", after=""):
    name, _, options = command.partition(" ")
    return Job(f"{name} $USE --binary=false {options} {before} {model} {after} $OUT", model)


def _nnet2(options, model):
    command = f"nnet-train-discriminative-simple --silence-phones=1 {options}"
    return _trainer(command, model, after="ark:few.degs")


def _nnet1_frames(command, model):
    return _trainer(f"{command} --learn-rate=0.002", model, before="ark:feats ark:post")


def _nnet1_sequences(command):
    options = f"--acoustic-scale=0.1 --learn-rate=0.001 {_PRIORS} --feature-transform=splice.nnet"
    tables = '"$D/final.mdl" ark:feats ark:lats ark:ali'
    return _trainer(f"{command} --silence-phones=1 {options}", "frames.nnet", after=tables)


def _nnet3(name, options=""):
    return _trainer(f"nnet3-train {options}", f"{name}.raw", after=f"ark:{name}.egs")


def _sensitive(job):
    """Natural gradient on a few rows magnifies rounding: two BLAS kernels differ by 1% here."""
    return replace(job, tolerance=0.05)


_PRIORS = '--class-frame-counts="$D/pdf.counts"'
_CNTK = "--realign --realign-reference --silence-arcs --smoothing=0.1"
_REFERENCED = '$USE --acoustic-scale=0.1 --silence-phones=1 "$D/final.mdl" ark:ali ark:lats'
_FORWARD = "ark:feats ark,t:$OUT"

JOBS = {
    "nnet2 sMBR": _nnet2("", "pnorm.mdl"),
    "nnet2 boosted MMI": _nnet2("--criterion=mmi --boost=0.1 --drop-frames", "mixed.mdl"),
    "nnet2 gradient": Job(
        "nnet-train-discriminative-parallel $USE --binary=false --num-threads=2 --criterion=mpfe"
        " --silence-phones=1 --gradient pnorm.mdl ark:few.degs $OUT"
    ),
    "nnet2 forward": Job(
        f"nnet-am-compute $USE --divide-by-priors --apply-log mixed.mdl {_FORWARD}"
    ),
    "nnet1 cross-entropy": _nnet1_frames(
        "nnet-train-frmshuff --feature-transform=splice.nnet --minibatch-size=64 --momentum=0.5"
        " --l1-penalty=1e-5 --l2-penalty=1e-4",
        "frames.nnet",
    ),
    "nnet1 squared error": _nnet1_frames(
        "nnet-train-frmshuff --feature-transform=splice.nnet --minibatch-size=64"
        " --objective-function=mse",
        "frames.nnet",
    ),
    "nnet1 BLSTM": _nnet1_frames("nnet-train-multistream-perutt --num-streams=2", "blstm.nnet"),
    "nnet1 MMI, re-aligned": _nnet1_sequences(f"nnet-train-mmi-sequential --boost=0.1 {_CNTK}"),
    "nnet1 sMBR": _nnet1_sequences("nnet-train-mpe-sequential --do-smbr"),
    "nnet1 forward": Job(f"nnet-forward $USE --apply-log {_PRIORS} dnn.nnet {_FORWARD}"),
    "nnet3 TDNN-F": _sensitive(_nnet3("tdnnf", "--backstitch-training-scale=0.3")),
    "nnet3 CNN": _sensitive(_nnet3("cnn", "--momentum=0.5")),
    "nnet3 x-vector": _nnet3("xvector"),
    "nnet3 LSTM": _nnet3("lstm", "--optimization.min-deriv-time=-4"),
    "nnet3 sMBR": _sensitive(_nnet2("", "tdnn.mdl")),
    "nnet3 embedding": Job(f"nnet3-xvector-compute $USE --chunk-size=50 pooled.raw {_FORWARD}"),
    "nnet3 objective": Job("nnet3-compute-prob $USE cnn.raw ark:cnn.egs"),
    "nnet3 TDNN-F forward": Job(f"nnet3-compute $USE --ivectors=ark:ivectors tdnnf.raw {_FORWARD}"),
    "nnet3 LSTM forward": Job(
        f"nnet3-compute $USE --frame-subsampling-factor=3 lstm.raw {_FORWARD}"
    ),
    "lattice posteriors": Job("lattice-to-post $USE --acoustic-scale=0.1 ark:lats ark,t:$OUT"),
    "lattice sMBR": Job(f"lattice-to-smbr-post {_REFERENCED} ark,t:$OUT"),
    "lattice MPE": Job(f"lattice-to-mpe-post {_REFERENCED} ark,t:$OUT"),
    "lattice sMBR, re-aligned": Job(
        'lattice-forward-backward $USE --acoustic-scale=0.1 --model="$D/final.mdl" --criterion=smbr'
        f" --alignments=ark:ali --loglikes=ark:loglikes --silence-phones=1 {_CNTK} ark:lats"
        " ark,t:$OUT"
    ),
}
