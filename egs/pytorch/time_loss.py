"""Time the sMBR loss over a data set, beside a network's forward pass over the same frames.

    python egs/pytorch/time_loss.py <model> <feats-rspecifier> <ali-rspecifier> <lat-rspecifier>

The model is Kaldi's, and runs on this package's engine. Utterances go in padded batches of eight.
"""

import sys
import time
from collections import Counter

import torch

from kaldi_py import api
from kaldi_py.api.torch import SequenceLoss

BATCH = 8
seconds = Counter()


def timed(name, function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    seconds[name] += time.perf_counter() - start
    return result


def step(keys):
    outputs = [timed("network, forward", network, feats[key]) for key in keys]
    loglikes = torch.nn.utils.rnn.pad_sequence([torch.tensor(y) for y in outputs], True)
    loglikes.clamp_(min=1e-20).log_().requires_grad_()
    batch = timed("loss, prepare", loss.prepare, [lats[k] for k in keys], [alis[k] for k in keys])
    timed("loss, backward", timed("loss, forward", loss, loglikes, batch).backward)


network = api.Network(sys.argv[1])
codecs = api.MATRIX, api.INT_VECTOR, api.LATTICE
feats, alis, lats = (dict(api.read_table(*pair)) for pair in zip(sys.argv[2:], codecs, strict=True))
loss = SequenceLoss(network.transitions, "smbr")
by_length = sorted(lats, key=lambda key: len(alis[key]))
step(by_length[:1])  # Loads the kernels.
seconds.clear()
for first in range(0, len(by_length), BATCH):
    step(by_length[first : first + BATCH])
for name, total in seconds.items():
    print(f"{name}: {total:.3f} s")
