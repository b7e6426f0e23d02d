"""For each parser: how to make small valid files, and the commands that read and use one.

`$F` is the damaged file, `$O` an output file, and `$D` the embedded data set.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
from nnet1.conftest import PROTOS
from nnet2.conftest import CONFIGS as NNET2_CONFIGS
from nnet3.networks import CONFIGS as NNET3_CONFIGS
from support import DIGITS

from kaldi_py.io.codecs import INT_VECTOR, MATRIX
from kaldi_py.io.matrices import write_array
from kaldi_py.io.streams import create_object
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.lattice.files import LATTICE


class Target(NamedTuple):
    seeds: str
    """A pattern for the names of valid files."""
    commands: list[str]


SMBR = "--model=$D/final.mdl --alignments=ark:ali --criterion=smbr --silence-phones=1"
TRAIN = "nnet-train-discriminative-simple --use-gpu=no --learning-rate=1e-5"
IVECTORS = "--online-ivectors=ark:ivectors --online-ivector-period=10"
TARGETS = {
    "nnet1-model": Target(
        "*.nnet1",
        ["nnet-info $F", "nnet-copy --binary=false $F $O", "nnet-forward $F ark:wide ark:$O"],
    ),
    "nnet2-model": Target(
        "*.nnet2",
        [
            "nnet-am-info $F",
            "nnet-am-copy --binary=false $F $O",
            "nnet-am-compute $F ark:short ark:$O",
            f"{TRAIN} $F ark:binary.degs $O",
        ],
    ),
    "nnet3-model": Target(
        "*.nnet3",
        [
            "nnet3-info $F",
            "nnet3-copy --binary=false $F $O",
            "nnet3-compute $F ark:short ark:$O",
            f"nnet3-compute {IVECTORS} $F ark:short ark:$O",
            "nnet3-compile $F $O",
        ],
    ),
    "lattice": Target(
        "*.lat",
        [
            "lattice-to-post ark:$F ark:$O",
            f"lattice-forward-backward {SMBR} ark:$F ark:$O",
            f"lattice-forward-backward {SMBR} --loglikes=ark:scores --realign ark:$F ark:$O",
            "nnet-get-egs-discriminative small.mdl ark:feats ark:ali ark:$F ark:$O",
            "lattice-to-wer $D/words.txt ark:$F ark:text",
        ],
    ),
    "discriminative-example": Target(
        "*.degs",
        [
            f"{TRAIN} small.mdl ark:$F $O",
            f"{TRAIN} --criterion=mmi --boost=0.1 small.mdl ark:$F",
            "nnet-copy-egs-discriminative ark:$F ark,t:$O",
            "nnet-combine-egs-discriminative ark:$F ark:$O",
        ],
    ),
    "nnet3-example": Target(
        "*.egs", ["nnet3-train small.raw ark:$F $O", "nnet3-compute-prob small.raw ark:$F"]
    ),
    "nnet1-proto": Target("*.proto", ["nnet-init $F $O"]),
    "nnet2-config": Target("*.config2", ["nnet-init $F $O"]),
    "nnet3-config": Target("*.config3", ["nnet3-init $F $O"]),
    "matrix": Target("*.mat_table", ["nnet-am-compute small.mdl ark:$F ark,t:$O"]),
    "targets": Target("*.post", ["nnet-train-frmshuff ark:feats ark:$F small.nnet $O"]),
    "alignment": Target("*.ali", ["lattice-to-smbr-post $D/final.mdl ark:$F ark:lat ark:$O"]),
}

_MAKE = """
    for n in {nnet1}; do
      nnet-initialize $n.proto $n.nnet1; nnet-copy --binary=false $n.nnet1 $n.text.nnet1
    done
    for n in *.config2; do
      nnet-init $n - | nnet-am-init $D/final.mdl - - | nnet-adjust-priors - $D/pdf.counts $n.nnet2
      nnet-am-copy --binary=false $n.nnet2 $n.text.nnet2
    done
    for n in *.config3; do
      nnet3-init $n $n.nnet3; nnet3-copy --binary=false $n.nnet3 $n.text.nnet3
    done
    cp tanh.config2.nnet2 small.mdl; cp multisplice.config2.nnet2 wide.mdl
    nnet-concat <(nnet-initialize splice.proto -) dnn.nnet1 small.nnet
    sed -E 's/dim=9( |$)/dim=104\\1/' cnn.config3 | nnet3-init - small.raw
    for form in binary:b text:t; do
      out=ark,${{form#*:}}:${{form%:*}}
      lattice-copy ark:lat $out.lat
      lattice-copy --write-compact=false ark:lat $out.plain.lat
      nnet-get-egs-discriminative wide.mdl ark:feats ark:ali ark:lat $out.degs
      copy-int-vector ark:ali $out.ali
      copy-feats ark:short $out.mat_table
      ali-to-pdf $D/final.mdl ark:ali ark:- | ali-to-post ark:- $out.post
      nnet3-get-egs --num-pdfs=104 --left-context=6 --right-context=6 --num-frames=3 ark:feats \
        ark:binary.post ark:- | nnet3-subset-egs --n=4 ark:- ark:- |
        nnet3-merge-egs --minibatch-size=2 ark:- $out.egs
    done
    for method in 2 3 5; do
      copy-feats --compress=true --compression-method=$method ark:short ark:$method.mat_table
    done
    nnet-am-compute --apply-log small.mdl ark:feats ark:scores
    head -2 $D/train/text >text
"""


def make_seeds(kaldi):
    """Fill the shell's folder with the valid files, which Kaldi writes."""
    folder, random = kaldi.folder, np.random.default_rng(0)
    for name, table, codec, change in [
        ("feats", f"ark:{DIGITS}/train/feats.ark", MATRIX, None),
        ("short", f"ark:{DIGITS}/train/feats.ark", MATRIX, lambda x: x[:12]),
        ("ivectors", f"ark:{DIGITS}/train/feats.ark", MATRIX, lambda x: x[:2, :4].copy()),
        ("wide", f"ark:{DIGITS}/train/feats.ark", MATRIX, lambda x: np.tile(x[:12], 3)),
        ("ali", f"ark:gunzip -c {DIGITS}/train/ali.ark.gz |", INT_VECTOR, None),
        ("lat", f"ark:gunzip -c {DIGITS}/train/lat.ark.gz |", LATTICE, None),
    ]:
        with TableWriter(f"ark:{folder}/{name}", codec) as writer:
            for key, value in islice(read_table(table, codec), 2):
                writer[key] = change(value) if change else value
    for name, shape in [("lda.mat", (20, 34)), ("scales.vec", (104,))]:
        with create_object(str(folder / name), binary=True) as writer:
            write_array(writer, random.uniform(0.1, 0.2, shape).astype(np.float32))
    for suffix, texts in [
        ("proto", PROTOS),
        ("config2", NNET2_CONFIGS),
        ("config3", NNET3_CONFIGS),
    ]:
        for name, text in texts.items():
            (folder / f"{name}.{suffix}").write_text(text.replace("{pdfs}", "104").strip() + "\n")
    kaldi(_MAKE.format(nnet1="dnn nested lstm blstm context blocks fixed"))
