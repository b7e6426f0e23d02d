"""Makes a large-vocabulary sequence training job from random numbers, without Kaldi."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kaldi_py.backend.arrays import ranges, starts_of
from kaldi_py.io.matrices import StoredMatrix
from kaldi_py.lattice.lattice import END, Lattice
from kaldi_py.train.sequence.examples import DiscriminativeExample

FEATURE_DIM, CONTEXT = 13, 7
# In each frame 3 arcs start, and 120 cross it with 12 pdfs, as in lattices of a 3,500-word task.
_FRAMES_PER_SLOT, _STATES_PER_SLOT, _ARCS_PER_STATE, _LONGEST_ARC = 10, 10, 3, 7
_COMPETING_PDFS = 12


def write_transition_model(path: Path, pdfs: int) -> None:
    """One state for each phone, so that pdf p has the transition-ids 2p + 1 and 2p + 2."""
    phones = " ".join(str(pdf + 1) for pdf in range(pdfs))
    triples = "".join(f"{pdf + 1} 0 {pdf}\n" for pdf in range(pdfs))
    path.write_text(
        f"<TransitionModel>\n<Topology>\n<TopologyEntry>\n<ForPhones>\n{phones}\n</ForPhones>\n"
        "<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State>\n"
        "<State> 1 </State>\n</TopologyEntry>\n</Topology>\n"
        f"<Triples> {pdfs}\n{triples}</Triples>\n"
        f"<LogProbs>\n [ 0{' -0.693' * 2 * pdfs} ]\n</LogProbs>\n</TransitionModel>\n"
    )


def pnorm_config(hidden: int, pdfs: int) -> str:
    """Four p-norm layers with online natural gradient."""
    affine = (
        "AffineComponentPreconditionedOnline input-dim={} output-dim={} alpha=4 rank-in=20"
        " rank-out=80 num-samples-history=50000 update-period=4 max-change-per-sample=0.1"
        " learning-rate=0.00002 param-stddev=0.02 bias-stddev=0.5"
    )
    context = f"left-context={CONTEXT} right-context={CONTEXT}"
    lines = [f"SpliceComponent input-dim={FEATURE_DIM} {context}"]
    for inputs in [FEATURE_DIM * (2 * CONTEXT + 1)] + [hidden] * 3:
        lines += [
            affine.format(inputs, 5 * hidden),
            f"PnormComponent input-dim={5 * hidden} output-dim={hidden} p=2",
            f"NormalizeComponent dim={hidden}",
        ]
    return "\n".join([*lines, affine.format(hidden, pdfs), f"SoftmaxComponent dim={pdfs}\n"])


def examples(count: int, frames: int, pdfs: int) -> Iterator[DiscriminativeExample]:
    """`frames` must be a multiple of 10."""
    random = np.random.default_rng(0)
    for _ in range(count):
        competing = random.integers(pdfs, size=(frames // 3 + 1, _COMPETING_PDFS))
        tids = (2 * competing + 1).astype(np.int32).repeat(3, axis=0)[:frames]
        features = random.standard_normal((frames + 2 * CONTEXT, FEATURE_DIM), np.float32)
        yield DiscriminativeExample(
            1.0,
            tids[:, 0].copy(),
            _lattice(random, tids),
            StoredMatrix.of(features, compress=True),
            CONTEXT,
            np.zeros(0, np.float32),
        )


def _lattice(random: np.random.Generator, tids: np.ndarray) -> Lattice:
    """States stand in slots of time. Each has one arc from an earlier slot, and random others."""
    slots = len(tids) // _FRAMES_PER_SLOT
    slot = np.r_[0, np.arange(1, slots).repeat(_STATES_PER_SLOT), slots]
    first_state = starts_of(np.bincount(slot))

    def state_near(states: np.ndarray, direction: int) -> np.ndarray:
        reach = direction * random.integers(1, _LONGEST_ARC + 1, len(states))
        there = np.clip(slot[states] + reach, 0, slots)
        return random.integers(first_state[there], first_state[there + 1])

    last = len(slot) - 1
    leaving, entered = np.arange(last).repeat(_ARCS_PER_STATE - 1), np.arange(1, last + 1)
    source = np.r_[leaving, state_near(entered, -1), last]
    target = np.r_[state_near(leaving, 1), entered, END]
    order = np.argsort(source, kind="stable")
    source, target = source[order].astype(np.int32), target[order].astype(np.int32)
    length = (slot[target] - slot[source]) * _FRAMES_PER_SLOT
    choice = random.integers(_COMPETING_PDFS, size=len(source)).repeat(length)
    strings = tids[ranges(slot[source] * _FRAMES_PER_SLOT, length), choice]
    costs = (random.random(len(source)) * 10).astype(np.float32)
    words = np.zeros_like(source)
    return Lattice(0, last + 1, source, target, words, costs, costs * 0, starts_of(length), strings)
