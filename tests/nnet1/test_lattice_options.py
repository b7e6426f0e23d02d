"""CNTK's options in the sequence trainers, against lattice-forward-backward's error signal."""

import pytest
from support import DIGITS, relative_error

from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.posteriors import POSTERIOR
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.lattice.files import LATTICE
from kaldi_py.nnet.nnet1.network import read_nnet1

pytestmark = pytest.mark.usefixtures("nets")

NET = "--feature-transform=splice.nnet dnn.nnet"
PRIORS = "--class-frame-counts=$D/pdf.counts"
COMMON = "--acoustic-scale=0.1 --silence-phones=1"
ALIGNMENTS = '"ark:gunzip -c $D/train/ali.ark.gz |"'
TRAINERS = {"mmi": "mmi-sequential --drop-frames=false", "smbr": "mpe-sequential --do-smbr"}


@pytest.mark.parametrize(
    ("criterion", "options"),
    [
        ("mmi", "--realign --self-loop-scale=0.5 --transition-scale=2"),
        ("mmi", "--realign --realign-reference --boost=0.2"),
        ("mmi", "--smoothing=0.3"),
        ("smbr", "--silence-arcs --silence-arc-cost=1"),
        ("smbr", "--accuracy-class=monophone"),
        ("smbr", "--realign --smoothing=0.05"),
    ],
)
def test_an_option_reaches_the_weights(ours, tmp_path, criterion, options):
    """After one utterance, the last bias has moved by the signal's sum over the frames."""
    for name, kind, codec in (("feats", "ark", MATRIX), ("lat", "ark.gz", LATTICE)):
        source = f"ark:gunzip -cf '{DIGITS}/train/{name}.{kind}' |"
        with TableWriter(f"ark:{tmp_path}/{name}", codec) as table:
            key, table[key] = next(iter(read_table(source, codec)))
    train = f"nnet-train-{TRAINERS[criterion]} {COMMON} {PRIORS} --learn-rate=0.01"
    arguments = f"{NET} $D/final.mdl ark:feats ark:lat {ALIGNMENTS}"
    ours(f"{train} {arguments} plain; {train} {options} {arguments} with")
    ours(
        f"nnet-forward {NET} ark:feats ark:softmax;"
        f"nnet-forward --apply-log {PRIORS} {NET} ark:feats ark:scores;"
        f"lattice-forward-backward {COMMON} --criterion={criterion} {options} --model=$D/final.mdl"
        f" --alignments={ALIGNMENTS} --loglikes=ark:scores ark:lat ark:signal"
    )
    signal = dict(read_table(f"ark:{tmp_path}/signal", POSTERIOR))[key].dense(104)
    softmax = dict(read_table(f"ark:{tmp_path}/softmax", MATRIX))[key]
    expected = (signal - softmax * signal.sum(axis=1, keepdims=True)).sum(axis=0)
    start, plain, changed = (
        read_nnet1(f"{tmp_path}/{name}").components[-2]["bias"]
        for name in ("dnn.nnet", "plain", "with")
    )
    rate = 0.01 * 0.1
    assert relative_error(changed - start, rate * expected) < 2e-3
    assert relative_error(plain - start, rate * expected) > 2e-2
