"""Time the two sweeps and the arc posteriors beside k2's `get_arc_post`, on one core.

    python egs/pytorch/time_sweeps.py <lattice-rspecifier> <a-python-that-has-k2>

Both get the same compact arcs in one batch, already in memory, and work in float64. k2 caches its
schedule after the first run, as ours is made beforehand.
"""

import subprocess
import sys
import tempfile
import timeit

import numpy as np

from kaldi_py.api import LATTICE, read_table
from kaldi_py.lattice.schedule import Schedule, schedule
from kaldi_py.lattice.sweeps import forward_backward

K2 = """
import sys, timeit, k2, numpy as np, torch
torch.set_num_threads(1)
arcs = np.load(sys.argv[1]).values()
fsas = k2.create_fsa_vec([k2.Fsa(torch.from_numpy(table)) for table in arcs])
def run():
    for name in [name for name in fsas._cache if "scores" in name or "post" in name]:
        del fsas._cache[name]
    return fsas.get_arc_post(use_double_scores=True, log_semiring=True)
print(min(timeit.repeat(run, number=1, repeat=20)), run().exp().sum().item())
"""


def weights(part):
    return (-part.graph_cost - 0.1 * part.acoustic_cost).astype(np.float32)


def k2_arcs(part):
    """Rows of source, target, label and score, sorted by source; -1 labels the last arcs."""
    label = np.where(part.target == part.target.max(), np.int32(-1), np.int32(0))
    columns = part.source, part.target, label, weights(part).view(np.int32)
    return np.stack(columns, axis=1)[part.out_arcs]


rspecifier, python = sys.argv[1:]
parts = [schedule(lattice) for _, lattice in read_table(rspecifier, LATTICE)]
batch = Schedule.pack(parts)
log_weight = weights(batch).astype(float)
ours = min(timeit.repeat(lambda: forward_backward(batch, log_weight), number=1, repeat=20))
with tempfile.NamedTemporaryFile(suffix=".npz") as file:
    np.savez(file.name, *map(k2_arcs, parts))
    theirs, total = map(float, subprocess.check_output([python, "-c", K2, file.name]).split())

our_total = forward_backward(batch, log_weight).arc_signal.sum()
print(f"{batch.num_arcs} arcs, whose posteriors add up to {our_total:.4f}; in k2 to {total:.4f}")
print(f"kaldi_py {1000 * ours:.1f} ms, k2 {1000 * theirs:.1f} ms, ratio {theirs / ours:.1f}")
