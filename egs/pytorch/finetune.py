"""Fine-tune a PyTorch acoustic model with sMBR on Kaldi's lattices.

    python egs/pytorch/finetune.py egs/digits/s5/data ark:test.loglikes

A few epochs of cross-entropy stand in for the model that you already have. The output can be
decoded with latgen-faster-mapped.
"""

import sys

import torch
from torch import nn

from kaldi_py import api
from kaldi_py.api.torch import SequenceLoss

data, loglike_wspecifier = sys.argv[1:]
transitions = api.read_transition_model(f"{data}/final.mdl")
loss = SequenceLoss(transitions, "smbr", silence_phones=[1], one_silence_class=True)


def batches(subset, size=8):
    """Yield padded features, padded pdf labels and the prepared lattices."""
    feats = dict(api.read_table(f"ark:{data}/{subset}/feats.ark", api.MATRIX))
    alis = dict(api.read_table(f"ark:gunzip -c '{data}/{subset}/ali.ark.gz' |", api.INT_VECTOR))
    lats = dict(api.read_table(f"ark:gunzip -c '{data}/{subset}/lat.ark.gz' |", api.LATTICE))
    keys = sorted(lats, key=lambda key: len(alis[key]))
    for some in (keys[i : i + size] for i in range(0, len(keys), size)):
        x = nn.utils.rnn.pad_sequence([torch.tensor(feats[k]) for k in some], True)
        pdfs = [torch.tensor(transitions.pdf[alis[k]]).long() for k in some]
        labels = nn.utils.rnn.pad_sequence(pdfs, True, -100)
        yield x, labels, loss.prepare([lats[k] for k in some], [alis[k] for k in some])


torch.manual_seed(0)
train = list(batches("train"))
pdfs = torch.cat([labels[labels >= 0] for _, labels, _ in train])
log_priors = ((pdfs.bincount(minlength=transitions.num_pdfs) + 1) / len(pdfs)).log()
model = nn.Sequential(
    nn.BatchNorm1d(13),
    *(nn.Conv1d(13, 96, 5, padding=2), nn.ReLU()),
    *(nn.Conv1d(96, 96, 3, padding=3, dilation=3), nn.ReLU()),
    *(nn.Conv1d(96, transitions.num_pdfs, 1), nn.LogSoftmax(1)),
)


def loglikes(x):
    return model(x.mT).mT - log_priors


def fit(name, epochs, rate, loss_of):
    optimiser = torch.optim.Adam(model.parameters(), rate)
    for epoch in range(epochs):
        total = 0.0
        for i in torch.randperm(len(train)):
            optimiser.zero_grad()
            (value := loss_of(*train[i])).backward()
            optimiser.step()
            total += value.item()
        print(f"{name}, epoch {epoch + 1}: loss {total / len(train):.4f}", file=sys.stderr)


fit("cross-entropy", 6, 5e-3, lambda x, labels, _: nn.functional.nll_loss(model(x.mT), labels))
model.eval()  # Keeps the statistics of the batch normalisation.
fit("sMBR", 3, 3e-4, lambda x, _, lattices: loss(loglikes(x), lattices))

with torch.no_grad(), api.TableWriter(loglike_wspecifier, api.MATRIX) as writer:
    for key, feats in api.read_table(f"ark:{data}/test/feats.ark", api.MATRIX):
        writer[key] = loglikes(torch.tensor(feats)[None])[0].contiguous().numpy()
