"""The PyTorch loss against gradcheck and against lattice-forward-backward."""

import os
import re
from itertools import islice

import numpy as np
import pytest
from lattice.enumeration import SILENCES, Case
from support import DIGITS, ROOT

from kaldi_py import api
from kaldi_py.lattice.options import CriterionOptions

if not os.environ.get("CI"):
    pytest.importorskip("torch")
import torch

from kaldi_py.api.torch import SequenceLoss

CRITERIA = [
    ("mmi", {}),
    ("mmi", {"boost": 0.1}),
    ("mpfe", {}),
    ("smbr", {"one_silence_class": True}),
    ("smbr", {"realign": True, "realign_reference": True, "silence_arcs": True, "smoothing": 0.1}),
]


def small_batch(criterion, **options):
    first = Case(0, CriterionOptions())
    cases = [first, Case(1, first.options, first.model)]
    loss = SequenceLoss(first.model, criterion, silence_phones=SILENCES, **options)
    batch = loss.prepare([c.smeared_lattice() for c in cases], [c.alignment for c in cases])
    return loss, batch, torch.tensor(np.array([c.loglikes for c in cases]), requires_grad=True)


@pytest.mark.parametrize(("criterion", "options"), CRITERIA)
def test_gradcheck(criterion, options):
    loss, batch, loglikes = small_batch(criterion, reduction="none", **options)
    assert torch.autograd.gradcheck(lambda x: loss(x, batch), loglikes, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_any_floating_type_and_any_strides(dtype):
    loss, batch, loglikes = small_batch("mmi")
    narrow = loglikes.detach().to(dtype).mT.contiguous().mT.requires_grad_()
    wide = narrow.detach().double().contiguous().requires_grad_()
    values = loss(narrow, batch), loss(wide, batch)
    sum(values).backward()
    torch.testing.assert_close(values[0], values[1].float())
    torch.testing.assert_close(narrow.grad, wide.grad.to(dtype))


@pytest.mark.parametrize(("criterion", "options"), CRITERIA)
def test_agrees_with_the_command(ours, tmp_path, criterion, options):
    model = api.read_transition_model(str(DIGITS / "final.mdl"))
    lattices = api.read_table(f"ark:gunzip -c '{DIGITS}/test/lat.ark.gz' |", api.LATTICE)
    lattices = dict(islice(lattices, 4))
    alignments = dict(api.read_table(f"ark:gunzip -c '{DIGITS}/test/ali.ark.gz' |", api.INT_VECTOR))
    loss = SequenceLoss(model, criterion, "sum", silence_phones=[1], **options)
    batch = loss.prepare(list(lattices.values()), [alignments[key] for key in lattices])
    torch.manual_seed(0)
    loglikes = torch.randn(4, batch.lengths.max(), model.num_pdfs, requires_grad=True)
    (value := loss(loglikes, batch)).backward()

    with (
        api.TableWriter(f"ark:{tmp_path}/lat", api.LATTICE) as lattice_writer,
        api.TableWriter(f"ark:{tmp_path}/loglikes", api.MATRIX) as writer,
    ):
        for key, padded, length in zip(lattices, loglikes.detach(), batch.lengths, strict=True):
            lattice_writer[key], writer[key] = lattices[key], padded[:length].numpy()
    flags = " ".join(f"--{name}={setting}" for name, setting in options.items())
    log = ours(
        f"lattice-forward-backward --acoustic-scale=0.1 --criterion={criterion} {flags}"
        " --silence-phones=1 --model=$D/final.mdl --loglikes=ark:loglikes"
        ' --alignments="ark:gunzip -c $D/test/ali.ark.gz|" ark:lat ark:signal'
    ).log
    signals = [
        p.dense(model.num_pdfs) for _, p in api.read_table(f"ark:{tmp_path}/signal", api.POSTERIOR)
    ]
    assert len({len(signal) for signal in signals}) > 1
    expected = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, signals)), True)
    torch.testing.assert_close(loglikes.grad, -0.1 * expected)
    if "smoothing" not in options:
        logged = float(re.search(r"(\S+)( per frame,)? over \d+ frames", log)[1])
        assert -value.item() / batch.lengths.sum() == pytest.approx(logged, rel=1e-4)


def test_the_example_improves_its_model(ours, tmp_path):
    log = ours(
        f"PYTHONPATH='{ROOT}' OMP_NUM_THREADS=1 python '{ROOT}/egs/pytorch/finetune.py' $D ark:out"
    ).log
    losses = [float(loss) for loss in re.findall(r"sMBR, epoch \d: loss (\S+)", log)]
    assert losses[-1] < losses[0] < -0.5
    assert len(list(api.read_table(f"ark:{tmp_path}/out", api.MATRIX))) == 140
