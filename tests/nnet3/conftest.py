from pathlib import Path

import pytest
from support import Shell

from tests.nnet3.networks import CONFIGS

PREPARE = """
subset-feats --n=12 ark:$D/train/feats.ark ark:feats.ark
feat-to-len ark:feats.ark ark,t:- |
  awk '{printf "%s", $1; for (t = 0; t < $2; t++) printf " [ %d 1 ]", t / 7 % 9; print ""}' > post
feat-to-len ark:feats.ark ark,t:- |
  awk '{print $1 " ["; for (t = 0; t < $2; t += 10) print NR / 9, 1, -0.5, NR % 2; print "]"}' |
  copy-feats ark:- ark,scp:ivectors.ark,ivectors.scp
nnet3-get-egs --num-pdfs=9 --left-context=9 --right-context=9 --num-frames=9 \
  --online-ivectors=scp:ivectors.scp --online-ivector-period=10 ark:feats.ark ark:post ark:- |
  nnet3-subset-egs --n=32 ark:- ark:- | nnet3-merge-egs --minibatch-size=8 ark:- ark:tdnnf.egs
nnet3-get-egs --num-pdfs=9 --left-context=9 --right-context=9 --num-frames=9 \
  ark:feats.ark ark:post ark:- |
  nnet3-subset-egs --n=32 ark:- ark:- | nnet3-merge-egs --minibatch-size=8 ark:- ark:plain.egs
"""


@pytest.fixture(scope="session")
def trained(tmp_path_factory, kaldi_bin) -> Path:
    """A folder in which Kaldi has made NAME.0 of each NAME.config, and trained it into NAME.raw."""
    folder = tmp_path_factory.mktemp("nnet3")
    kaldi = Shell(folder, kaldi_bin)
    kaldi(PREPARE)
    for name, config in CONFIGS.items():
        (folder / f"{name}.config").write_text(config)
        egs = "tdnnf" if name == "tdnnf" else "plain"
        kaldi(
            f"nnet3-init {name}.config {name}.0\n"
            f"nnet3-train --use-gpu=no {name}.0 ark:{egs}.egs {name}.raw"
        )
    return folder
