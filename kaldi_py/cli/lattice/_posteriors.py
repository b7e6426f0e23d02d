"""The work of all the posterior commands: tables in, batches through threads, tables out."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import click
import numpy as np

from kaldi_py.backend.arrays import F32, F64, I32, to_host
from kaldi_py.backend.device import select_device
from kaldi_py.backend.pool import batches, map_in_order
from kaldi_py.cli import options
from kaldi_py.cli.logs import progress
from kaldi_py.cli.utterances import require_output
from kaldi_py.errors import BadItem
from kaldi_py.hmm.transitions import read_transition_model
from kaldi_py.io.codecs import INT_VECTOR, MATRIX, REAL, Codec
from kaldi_py.io.posteriors import Posterior, write_posterior
from kaldi_py.io.specifiers import parse_rspecifier
from kaldi_py.io.tables import RandomTable, TableWriter, load_entry, read_script, read_table
from kaldi_py.io.tokens import Writer
from kaldi_py.lattice.criteria import Criterion, Occupancy
from kaldi_py.lattice.files import LATTICE
from kaldi_py.lattice.lattice import Lattice
from kaldi_py.lattice.options import CriterionOptions
from kaldi_py.lattice.signals import to_posteriors
from kaldi_py.lattice.supervision import Supervision

log = logging.getLogger(__name__)

# A batch closes at this many transition-ids and scores. A CPU's should stay in its cache.
_CPU_BATCH, _GPU_BATCH = 1 << 17, 1 << 23
_ITEM_OVERHEAD = 1 << 10
# Past either of these, float64 can no longer tell the paths' weights apart.
_MAX_DISAGREEMENT, _MAX_TOTAL = 1e-6, 1e12
_ENCODED: Codec[bytes] = Codec(lambda reader: reader.line(), Writer.write)

common_options = options.together(
    click.option("--acoustic-scale", default=1.0, help="Weight on the acoustic log-likelihoods."),
    click.option("--lm-scale", default=1.0, help="Weight on the graph costs."),
    options.num_threads(None, "Threads to compute with; by default, one for each core."),
    options.use_gpu("no"),
)


@dataclass
class Totals:
    """Sums over the lattices that were done."""

    done: int = 0
    frames: int = 0
    log_like: float = 0.0
    acoustic: float = 0.0
    accuracy: float = 0.0
    reference: float = 0.0


@dataclass
class _Item:
    key: str
    lattice: Lattice
    alignment: I32 | None
    loglikes: F32 | None
    fault: BadItem | None = None
    sums: dict[str, float] = field(default_factory=dict)
    disagreement: float = 0.0
    encoded: bytes = b""


@dataclass
class _Batch:
    items: list[_Item]
    members: list[_Item] = field(default_factory=list)
    """The items that are in the supervision."""
    supervision: Supervision | None = None
    scores: F64 | None = None
    signal: F64 | None = None


@dataclass(frozen=True)
class PosteriorJob:
    criterion: Occupancy
    alignments: str = ""
    loglikes: str = ""

    def run(
        self,
        lattices: str,
        posteriors: str,
        log_totals: str | None,
        num_threads: int | None,
        use_gpu: str,
    ) -> None:
        """Write the results in the order of the input."""
        device, totals, skipped = select_device(use_gpu), Totals(), 0
        threads = num_threads or len(os.sched_getaffinity(0))
        with contextlib.ExitStack() as stack:
            writer = stack.enter_context(TableWriter(posteriors, _ENCODED))
            likes = stack.enter_context(TableWriter(log_totals, REAL)) if log_totals else None
            items = self._items(_read_lattices(lattices, threads), stack)
            limit = _GPU_BATCH if device.is_gpu else _CPU_BATCH
            groups = map(_Batch, batches(items, _size, lambda _, size: size >= limit))

            def evaluate(batch: _Batch) -> _Batch:
                if batch.supervision:
                    self._evaluate(batch, *device.upload((batch.supervision, batch.scores)))
                return batch

            def encode(batch: _Batch) -> list[_Item]:
                return _encode(batch, writer.binary)

            if device.is_gpu:  # Only this thread talks to the GPU.
                evaluated = map(evaluate, map_in_order(self._prepare, groups, threads))
                done = map_in_order(encode, evaluated, threads)
            else:
                done = map_in_order(lambda b: encode(evaluate(self._prepare(b))), groups, threads)
            for item in progress((item for batch in done for item in batch), "lattices"):
                if item.fault:
                    log.warning("Skipping %s: %s.", item.key, item.fault)
                    skipped += 1
                    continue
                writer[item.key] = item.encoded
                if likes:
                    likes[item.key] = item.sums["log_like"]
                for name, value in item.sums.items():
                    setattr(totals, name, getattr(totals, name) + value)
            require_output(totals.done, lattices, skipped)
        self._log(totals)
        log.info("Done %d lattices.%s", totals.done, f" Skipped {skipped}." * bool(skipped))

    def _items(
        self, lattices: Iterable[tuple[str, Lattice]], stack: contextlib.ExitStack
    ) -> Iterator[_Item]:
        def opened(rspecifier: str, codec: Codec) -> Any:
            return stack.enter_context(RandomTable(rspecifier, codec)) if rspecifier else {}

        alignments = opened(self.alignments, INT_VECTOR)
        if self.loglikes:
            parse_rspecifier(self.loglikes)  # So that an error quotes it as it was typed.
        # Without the flag for "once", all the matrices of a pipe would stay in memory.
        loglikes = opened(self.loglikes and f"o,{self.loglikes}", MATRIX)
        for key, lattice in lattices:
            yield _Item(key, lattice, alignments.get(key), loglikes.get(key))

    def _prepare(self, batch: _Batch) -> _Batch:
        parts = []
        for item in batch.items:
            try:
                part = self.criterion.admit(item.lattice, item.alignment)
                if self.loglikes:
                    self._check_loglikes(part, item.loglikes)
                parts.append(part)
                batch.members.append(item)
            except BadItem as fault:
                item.fault = fault
        if parts:
            batch.supervision = self.criterion.combine(parts)
            batch.scores = self._scores(batch.supervision, batch.members) if self.loglikes else None
        return batch

    def _check_loglikes(self, part: Supervision, loglikes: F32 | None) -> None:
        assert isinstance(self.criterion, Criterion)
        if loglikes is None:
            raise BadItem("it has no log-likelihoods")
        self.criterion.check_shape(part, loglikes.shape)

    def _scores(self, supervision: Supervision, members: list[_Item]) -> F64:
        assert isinstance(self.criterion, Criterion)
        cells, first_frame = supervision.cells, supervision.batch.first_frame
        frames, pdfs = cells.frames(), self.criterion.pdf_of_label[cells.label]
        scores, starts = np.empty(len(cells)), cells.frame_start[first_frame]
        for b, item in enumerate(members):
            assert item.loglikes is not None
            mine = slice(starts[b], starts[b + 1])
            scores[mine] = item.loglikes[frames[mine] - first_frame[b], pdfs[mine]]
            if not (scores[mine] < np.inf).all():
                scores[mine] = 0
                item.fault = BadItem("its log-likelihoods hold a NaN or an infinity")
        return scores

    def _evaluate(self, batch: _Batch, supervision: Supervision, scores: F64 | None) -> None:
        with np.errstate(invalid="ignore"):
            outcome = self.criterion.evaluate(supervision, scores)
        batch.signal = to_host(outcome.signal)
        assert batch.supervision
        arcs, posteriors = batch.supervision.batch, outcome.posteriors
        sums = {
            "done": np.ones(arcs.num_lattices, int),
            "frames": np.diff(arcs.first_frame),
            "log_like": to_host(posteriors.log_total),
            "accuracy": to_host(posteriors.accuracy),
        }
        if outcome.reference_scores is not None:
            sums["reference"] = to_host(outcome.reference_scores)
        if self.criterion.options.criterion == "none":
            old = self.criterion.options.old_acoustic_scale * arcs.acoustic_cost
            scaled = np.nan_to_num(to_host(outcome.acoustic_weight) - old)
            first_arc = arcs.in_start[arcs.level_start[arcs.first_level[:-1]]]
            sums["acoustic"] = np.add.reduceat(scaled * to_host(posteriors.arc_signal), first_arc)
        disagreements = to_host(posteriors.disagreement)
        for b, item in enumerate(batch.members):
            item.sums = {name: values[b].item() for name, values in sums.items()}
            item.disagreement = disagreements[b]

    def _log(self, totals: Totals) -> None:
        if not (frames := totals.frames):
            return
        criterion, log_like = self.criterion.options.criterion, totals.log_like / frames
        if criterion == "none":
            log.info(
                "Overall average log-like/frame is %g over %d frames.  "
                "Average acoustic like/frame is %g",
                *(log_like, frames, totals.acoustic / frames),
            )
        elif criterion != "mmi":
            accuracy = totals.accuracy / frames
            log.info("Overall average frame-accuracy is %g over %d frames.", accuracy, frames)
        elif self.loglikes:
            reference = totals.reference / frames
            log.info(
                "MMI objective function is %g - %g = %g per frame, over %d frames.",
                *(reference, log_like, reference - log_like, frames),
            )
        else:
            log.info(
                "MMI objective function is %g per frame, over %d frames, without the "
                "reference's score, which needs --loglikes.",
                *(-log_like, frames),
            )


def accuracy_posteriors(
    criterion: str,
    model: str,
    alignments_rspecifier: str,
    lattice_rspecifier: str,
    posterior_wspecifier: str,
    num_threads: int | None,
    use_gpu: str,
    **settings: Any,
) -> None:
    """Run one of Kaldi's two commands for expected accuracy, which label by transition-id."""
    if not settings["silence_phones"]:
        log.warning("No silence phones specified, make sure this is what you intended.")
    chosen = CriterionOptions(criterion, old_acoustic_scale=settings["acoustic_scale"], **settings)
    by_tid = Criterion(read_transition_model(model), chosen, by_tid=True)
    job = PosteriorJob(by_tid, alignments_rspecifier)
    job.run(lattice_rspecifier, posterior_wspecifier, None, num_threads, use_gpu)


accuracy_arguments = options.together(
    common_options,
    options.one_silence_class,
    options.silence_phones,
    click.argument("model"),
    click.argument("alignments_rspecifier"),
    click.argument("lattice_rspecifier"),
    click.argument("posterior_wspecifier"),
)


def _read_lattices(rspecifier: str, threads: int) -> Iterator[tuple[str, Lattice]]:
    """The entries of an scp are read side by side, since each may start a gunzip of its own."""
    table = parse_rspecifier(rspecifier)
    if table.script is None:
        return read_table(rspecifier, LATTICE)

    def load(entry: tuple[str, str]) -> tuple[str, Lattice | None]:
        return entry[0], load_entry(*entry, LATTICE, "p" in table.flags, rspecifier)

    loaded = map_in_order(load, read_script(table.script), threads)
    return ((key, lattice) for key, lattice in loaded if lattice)


def _size(item: _Item) -> int:
    scores = 0 if item.loglikes is None else item.loglikes.size // 8
    return _ITEM_OVERHEAD + len(item.lattice.tids) + scores


def _encode(batch: _Batch, binary: bool) -> list[_Item]:
    posteriors: list[Posterior] = []
    if batch.supervision:
        posteriors = to_posteriors(batch.supervision, batch.signal)
    for item, posterior in zip(batch.members, posteriors, strict=True):
        item.fault = item.fault or _numerical_fault(item, posterior)
        if not item.fault:
            pieces: list[bytes] = []
            write_posterior(Writer(pieces.append, binary), posterior)
            item.encoded = b"".join(pieces)
    return batch.items


def _numerical_fault(item: _Item, posterior: Posterior) -> BadItem | None:
    if not (all(map(isfinite, item.sums.values())) and np.isfinite(posterior.weights).all()):
        return BadItem("the reference or every path has an infinite score")
    if abs(total := item.sums["log_like"]) > _MAX_TOTAL:
        return BadItem(f"its total log-likelihood of {total:g} is too large to compute with")
    if item.disagreement > _MAX_DISAGREEMENT:
        return BadItem(
            f"its forward and backward totals differ by a relative {item.disagreement:g}, "
            "so its costs are too large to compute with"
        )
    return None
