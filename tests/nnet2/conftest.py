"""Small models of the shapes that the stock nnet2 recipes make, built and trained by Kaldi."""

from itertools import islice

import numpy as np
import pytest
from support import DIGITS, Shell

from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.matrices import write_array
from kaldi_py.io.streams import create_object
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.nnet.model import read_model

ONLINE = (
    "AffineComponentPreconditionedOnline alpha=4 num-samples-history=2000 update-period=4 "
    "rank-in=5 rank-out=6 max-change-per-sample=0.075 learning-rate=0.002"
)
MINIBATCH = "AffineComponentPreconditioned alpha=4 max-change=10 learning-rate=0.001"
CONFIGS = {
    "pnorm": f"""
        SpliceComponent input-dim=13 left-context=1 right-context=1 const-component-dim=3
        FixedAffineComponent matrix=lda.mat
        {ONLINE} input-dim=20 output-dim=40 param-stddev=0.1 bias-stddev=0.5
        PnormComponent input-dim=40 output-dim=10 p=2
        NormalizeComponent dim=10
        {ONLINE} input-dim=10 output-dim={{pdfs}}
        FixedScaleComponent scales=scales.vec
        SoftmaxComponent dim={{pdfs}}""",
    "tanh": f"""
        SpliceComponent input-dim=13 left-context=2 right-context=0
        {MINIBATCH} input-dim=39 output-dim=12 param-stddev=0.02
        TanhComponent dim=12
        {MINIBATCH} input-dim=12 output-dim={{pdfs}}
        SoftmaxComponent dim={{pdfs}}""",
    "multisplice": f"""
        SpliceComponent input-dim=13 context=-1:0:1 const-component-dim=3
        FixedAffineComponent matrix=lda.mat
        {ONLINE} input-dim=20 output-dim=12 param-stddev=0.1
        RectifiedLinearComponent dim=12
        NormalizeComponent dim=12
        SpliceComponent input-dim=12 context=-4:2
        AffineComponent input-dim=24 output-dim=16 learning-rate=0.003
        AffineComponent input-dim=16 output-dim=12 learning-rate=0.004
        SigmoidComponent dim=12
        {ONLINE} input-dim=12 output-dim={{pdfs}}
        FixedBiasComponent bias=scales.vec
        SoftmaxComponent dim={{pdfs}}""",
}


@pytest.fixture(scope="session")
def recipe_models(tmp_path_factory, kaldi_bin):
    """A folder with feats.ark, and for each shape NAME.config, NAME.0.mdl and, trained, NAME.mdl.

    mixed_up has only the models.
    """
    folder = tmp_path_factory.mktemp("models")
    pdfs = len(read_model(str(DIGITS / "final.mdl")).priors)
    random = np.random.default_rng(0)
    for name, values in {
        "lda.mat": random.normal(0, 0.05, (20, 34)),
        "scales.vec": random.uniform(0.5, 1.5, pdfs),
    }.items():
        with create_object(str(folder / name), binary=True) as writer:
            write_array(writer, values.astype(np.float32))
    with TableWriter(f"ark:{folder}/feats.ark", MATRIX) as writer:
        for key, x in islice(read_table(f"ark:{DIGITS}/test/feats.ark", MATRIX), 3):
            writer[key] = x
    for name, config in CONFIGS.items():
        (folder / f"{name}.config").write_text(config.format(pdfs=pdfs))
    Shell(folder, kaldi_bin)(f"""
        gunzip -c $D/test/ali.ark.gz | ali-to-pdf $D/final.mdl ark:- ark:- |
          ali-to-post ark:- ark:posts
        nnet-get-egs --left-context=5 --right-context=3 ark:feats.ark ark:posts ark:egs
        for name in {" ".join(CONFIGS)}; do
          nnet-init $name.config - | nnet-am-init $D/final.mdl - - |
            nnet-adjust-priors - $D/pdf.counts $name.0.mdl
          nnet-train-simple --minibatch-size=64 $name.0.mdl ark:egs $name.mdl
        done
        nnet-am-mixup --num-mixtures={pdfs + 20} --min-count=1 tanh.mdl mixed_up.0.mdl
        nnet-train-simple --minibatch-size=64 mixed_up.0.mdl ark:egs mixed_up.mdl
    """)
    return folder
