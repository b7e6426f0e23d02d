"""A tiny job for every command, and a way to run one without starting a process."""

import contextlib
import io
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import wave
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support import DIGITS, Result

from kaldi_py import api
from kaldi_py.cli import launch

_SEQUENCE = "--use-gpu=no --class-frame-counts=<counts <nnet1 <mdl ark:<feats ark:<lat ark:<ali >a"
_FRAMES = "--use-gpu=no --frame-weights=ark:<weights ark:<feats ark:<targets <nnet1 >a"

# `<name` is a file that make_inputs writes, and `>name` an output. `>-` marks a job that prints.
JOBS = [
    "ali-to-targets <mdl ark:<ali ark:>a >b",
    "align-mono lang ark:<text ark:<mono-scores ark:>a",
    "apply-cmvn --utt2spk=ark:<utt2spk ark:<speaker-stats scp:<scp ark:>a",
    "cmvn-to-nnet <stats >a",
    "compute-cmvn-stats --spk2utt=ark:<spk2utt --weights=ark:<weights ark:<feats ark:>a",
    "compute-wer ark:<text ark:<hypotheses >-",
    "latgen-simple-mapped <mdl <graph ark:<scores ark:>a ark:>b ark:>c",
    "lattice-forward-backward --criterion=smbr --model=<mdl --alignments=ark:<ali"
    " --loglikes=ark:<scores ark:<lat ark:>a ark:>b",
    "lattice-to-mpe-post <mdl ark:<ali ark:<lat ark:>a",
    "lattice-to-post --config=<conf ark:<lat ark:>a ark:>b",
    "lattice-to-smbr-post <mdl ark:<ali ark:<lat ark:>a",
    "lattice-to-wer <words ark:<lat ark:<text ark:>a >-",
    "make-mono-graph --arpa=<arpa lang >a",
    "make-mono-graph --text=ark:<text lang >a",
    "make-mono-lang <lexicon out >-",
    "nnet-adjust-priors <mdl <counts >a",
    "nnet-am-average <mdl <other-mdl >a",
    "nnet-am-compute <mdl ark:<feats ark,scp:>a,>b",
    "nnet-am-copy --stats-from=<other-mdl <mdl >a",
    "nnet-am-info <mdl >-",
    "nnet-am-init <tree <topo <raw2 >a",
    "nnet-am-switch-preconditioning <mdl >a",
    "nnet-combine-egs-discriminative ark:<degs ark:>a",
    "nnet-concat <transform <nnet1 >a",
    "nnet-copy <nnet1 >a",
    "nnet-copy-egs-discriminative ark:<degs ark:>a ark:>b",
    "nnet-forward --feature-transform=<transform --class-frame-counts=<counts --apply-log"
    " <nnet1 ark:<feats ark:>a",
    "nnet-get-egs-discriminative <mdl ark:<feats ark:<ali ark:<lat ark:>a",
    "nnet-info <nnet1 >-",
    "nnet-init <config2 >a",
    "nnet-init <proto >a",
    "nnet-initialize <nested-proto >a",
    "nnet-modify-learning-rates <other-mdl <mdl >a",
    "nnet-set-learnrate --components=1 <nnet1 >a",
    "nnet-shuffle-egs-discriminative ark:<degs ark:>a",
    "nnet-to-onnx --feature-transform=<transform --class-frame-counts=<counts <nnet1 >a",
    "nnet-train-discriminative-parallel <mdl ark:<degs >a",
    "nnet-train-discriminative-simple --use-gpu=no <mdl3 ark:<degs >a",
    f"nnet-train-frmshuff --feature-transform=<transform --utt-weights=ark:<reals {_FRAMES}",
    f"nnet-train-mmi-sequential {_SEQUENCE}",
    f"nnet-train-mpe-sequential {_SEQUENCE}",
    f"nnet-train-multistream-perutt {_FRAMES}",
    "nnet3-am-copy --set-raw-nnet=<raw3 <mdl3 >a",
    "nnet3-am-info <mdl3 >-",
    "nnet3-am-init <tree <topo <raw3 >a",
    "nnet3-average <raw3 <mdl3 >a",
    "nnet3-compile --graphviz=>b <raw3 >a",
    "nnet3-compute --use-gpu=no --ivectors=ark:<ivectors --utt2spk=ark:<utt2spk <adapted"
    " ark:<feats ark:>a",
    "nnet3-compute-prob <raw3 ark:<egs",
    "nnet3-copy --nnet-config=<output-config --edits-config=<edits <raw3 >a",
    "nnet3-info <raw3 >-",
    "nnet3-init <config3 >a",
    "nnet3-train --use-gpu=no <raw3 ark:<egs >a",
    "nnet3-xvector-compute --use-gpu=no --min-chunk-size=1 <raw3 ark:<feats ark:>a",
    "plot-training <train.1.log >a.png",
    "wav-to-feats --segments=<segments scp:<wav-scp ark:>a",
]
each_job = pytest.mark.parametrize("job", JOBS, ids=lambda job: job.split()[0])

_CONFIG3 = """input-node name=input dim=13
{0}component name=a type=AffineComponent input-dim={1} output-dim=104
component name=s type=LogSoftmaxComponent dim=104
component-node name=a component=a input={2}
component-node name=s component=s input=a
output-node name=output input=s
"""
_EXAMPLE = """{0} <Nnet3Eg> <NumIo> 2 <NnetIo> input <I1V> 1 <I1> 0 0 0 [
 1 2 3 4 5 6 7 8 9 0 1 2 3 ]
</NnetIo> <NnetIo> output <I1V> 1 <I1> 0 0 0 rows=1 dim=104 [ 7 1 ]
</NnetIo> </Nnet3Eg>
"""
_TYPED = {
    "conf": "--acoustic-scale=0.1 # as in decoding\n--lm-scale=0.5\n",
    "proto": "<NnetProto>\n<AffineTransform> <InputDim> 13 <OutputDim> 104\n"
    "<Softmax> <InputDim> 104 <OutputDim> 104\n</NnetProto>\n",
    "nested-proto": "<ParallelComponent> <InputDim> 13 <OutputDim> 104"
    " <NestedNnetProto> proto </NestedNnetProto>\n<Tanh> <InputDim> 104 <OutputDim> 104\n",
    "config2": "AffineComponent input-dim=13 output-dim=104\nSoftmaxComponent dim=104\n",
    "config3": _CONFIG3.format("", 13, "input"),
    "adapted-config": _CONFIG3.format(
        "input-node name=ivector dim=2\n", 15, "Append(input, ReplaceIndex(ivector, t, 0))"
    ),
    "output-config": "output-node name=logits input=a\n",
    "edits": "set-learning-rate name=a learning-rate=0.5\nrename-node old-name=s new-name=last\n",
    "lexicon": "öne w ah n\ntwo t uw\n",
    "arpa": "\\data\\\nngram 1=4\n\n\\1-grams:\n-99 <s>\n-0.5 </s>\n-0.4 öne\n-0.6 two\n\n"
    "\\end\\\n",
    "text": "{0} öne two\n{1} two\n",
    "hypotheses": "{0} öne\n{1} two\n",
    "utt2spk": "{0} zoë\n{1} zoë\n",
    "spk2utt": "zoë {0} {1}\n",
    "reals": "{0} 0.5\n{1} 2\n",
    "ivectors": "zoë [ 0.5 -1 ]\n",
    "wav-scp": "récord my sound.wav\npiped cat 'my sound.wav' |\n",
    "segments": "{0} récord 0 0.1\n{1} piped 0.05 0.2\n",
    "egs": _EXAMPLE + _EXAMPLE.replace("{0}", "{1}"),
}
_DERIVE = """
nnet-initialize --binary=false proto nnet1
nnet-init --binary=false config2 raw2
nnet-am-init tree topo raw2 flat
nnet-adjust-priors flat counts binary-mdl
nnet-am-copy --binary=false binary-mdl mdl
nnet-am-copy --binary=false --learning-rate=0.1 mdl other-mdl
nnet3-init --binary=false config3 raw3
nnet3-init --binary=false adapted-config adapted
nnet3-am-init mdl raw3 flat
nnet-adjust-priors flat counts mdl3
compute-cmvn-stats --binary=false ark:feats stats
compute-cmvn-stats --spk2utt=ark:spk2utt ark:feats ark,t:speaker-stats
cmvn-to-nnet --binary=false stats transform
ali-to-targets mdl ark:ali ark,t:targets
nnet-am-compute --apply-log --divide-by-priors {digits}/final.mdl ark:feats ark,t:scores
nnet-get-egs-discriminative mdl ark:feats ark:ali ark:lat ark,t:degs
make-mono-lang lexicon lang
"""


def inputs(job):
    return re.findall(r"<([\w.-]+)", job)


def outputs(job):
    return re.findall(r">([\w.]+)", job)


def command_line(job, **renamed):
    """Return the job as it is typed, with some of its files under other names."""
    return re.sub(
        r"[<>]([\w.-]+)", lambda m: shlex.quote(renamed.get(m[1], m[1])), job.removesuffix(" >-")
    )


def call(line):
    """Run one command in this process and its working directory."""
    name, *args = shlex.split(line)
    with tempfile.TemporaryFile() as out, contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stdout = os.dup(1)
        stack.callback(os.close, stdout)
        stack.callback(os.dup2, stdout, 1)
        os.dup2(out.fileno(), 1)
        stack.enter_context(
            contextlib.redirect_stdout(stack.enter_context(open(1, "w", closefd=False)))
        )
        with contextlib.redirect_stderr(io.StringIO()) as log:
            status = launch.run(name, args)
        sys.stdout.flush()
        out.seek(0)
        return Result(status, out.read(), log.getvalue())


def products(job, **renamed):
    """Run a job that must succeed; return what it printed and wrote."""
    result = call(command_line(job, **renamed))
    assert result.status == 0, result.log
    return [result.stdout, *(Path(renamed.get(name, name)).read_bytes() for name in outputs(job))]


def make_inputs(folder, keys=("müller-1", "話者-2")):
    """Write every input of the jobs, as text where it has such a form."""
    for name, text in _TYPED.items():
        (folder / name).write_text(text.format(*keys), encoding="utf-8")
    copies = {"words": "words.txt", "counts": "pdf.counts", "graph": "HCLG.fst"}
    for name, source in (copies | {"tree": "tree", "topo": "topo"}).items():
        shutil.copy(DIGITS / source, folder / name)
    with wave.open(str(folder / "my sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(np.random.default_rng(0).bytes(6400))

    def first(table, codec):
        return [value for _, value in islice(api.read_table(table, codec), 1, 3)]

    feats = first(f"ark:{DIGITS}/test/feats.ark", api.MATRIX)
    alignments = first(f"ark:gunzip -c '{DIGITS}/test/ali.ark.gz' |", api.INT_VECTOR)
    lattices = first(f"ark:gunzip -c '{DIGITS}/test/lat.ark.gz' |", api.LATTICE)
    with contextlib.chdir(folder):
        for table, codec, values in [
            ("ark,t:feats", api.MATRIX, feats),
            ("ark,scp:my feats,scp", api.MATRIX, feats),
            ("ark,t:weights", api.VECTOR, [np.ones(len(x), np.float32) for x in feats]),
            ("ark,t:mono-scores", api.MATRIX, [np.tile(x[:40, :9], 2) / 10 for x in feats]),
            ("ark,t:ali", api.INT_VECTOR, alignments),
            ("ark,t:lat", api.LATTICE, lattices),
        ]:
            with api.TableWriter(table, codec) as writer:
                for key, value in zip(keys, values, strict=True):
                    writer[key] = value
        derive = _DERIVE.format(digits=shlex.quote(str(DIGITS))).strip().splitlines()
        for line in [*derive, "nnet-train-discriminative-parallel mdl ark:degs flat"]:
            result = call(line)
            assert result.status == 0, result.log
        (folder / "train.1.log").write_text(result.log, encoding="utf-8")
