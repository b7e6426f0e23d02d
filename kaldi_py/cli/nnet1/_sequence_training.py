"""What the two trainers on whole utterances with lattices have in common."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np

from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.criterion_options import cntk_options
from kaldi_py.cli.logs import progress
from kaldi_py.cli.mpi import join_cluster, mpi_options
from kaldi_py.cli.nnet1 import _options
from kaldi_py.hmm.transitions import read_transition_model
from kaldi_py.io.codecs import INT_VECTOR, MATRIX
from kaldi_py.io.matrices import StoredMatrix
from kaldi_py.io.streams import check_writable
from kaldi_py.io.tables import RandomTable, read_table
from kaldi_py.lattice.criteria import Criterion, CriterionOptions
from kaldi_py.lattice.files import LATTICE
from kaldi_py.nnet.model import Model
from kaldi_py.nnet.nnet1.network import Nnet1
from kaldi_py.nnet.nnet1.types import new_record
from kaldi_py.train.rules.sgd import Sgd, SgdOptions
from kaldi_py.train.sequence.examples import Example
from kaldi_py.train.sequence.step import SequenceStats
from kaldi_py.train.sequence.trainer import Keyed, Mode, SequenceTrainer

log = logging.getLogger(__name__)

trainer_options = options.together(
    _options.sgd(learn_rate=1e-5),
    options.binary,
    _options.feature_transform,
    _options.priors,
    click.option("--acoustic-scale", default=1.0, help="Weight on the acoustic log-likelihoods."),
    click.option("--lm-scale", default=1.0, help="Weight on the lattice's graph costs."),
    click.option(
        "--old-acoustic-scale",
        default=0.0,
        help="Add the lattice's own acoustic scores to the network's, with this weight.",
    ),
    options.silence_phones,
    click.option("--max-frames", default=6000, help="Skip utterances with more frames."),
    cntk_options,
    options.use_gpu("yes"),
    mpi_options,
    click.argument("model_in"),
    click.argument("transition_model_in"),
    click.argument("feature_rspecifier"),
    click.argument("den_lat_rspecifier"),
    click.argument("ali_rspecifier"),
    click.argument("model_out", required=False),
)


def train(
    log_objective: Callable[[SequenceStats], None],
    *,
    model_in: str,
    transition_model_in: str,
    feature_rspecifier: str,
    den_lat_rspecifier: str,
    ali_rspecifier: str,
    model_out: str | None,
    binary: bool,
    feature_transform: str,
    class_frame_counts: str,
    prior_scale: float,
    prior_floor: float,
    max_frames: int,
    use_gpu: str,
    mpi: bool,
    mpi_interval: int,
    **settings: Any,
) -> None:
    sgd = SgdOptions(**{name: settings.pop(name) for name in vars(SgdOptions())})
    settings["old_acoustic_scale"] *= settings["acoustic_scale"]
    with join_cluster(mpi, mpi_interval, feature_rspecifier) as cluster:
        if model_out is not None and cluster.is_leader:
            check_writable(model_out)
        transform, net = _options.read_networks(feature_transform, model_in)
        if net.components[-1].type != "Softmax":
            log.info("%s does not end in a softmax; adding one.", net.origin)
            net.append(new_record("<Softmax>", net.output_dim, net.output_dim))
        whole = transform.then(net)
        whole.num_fixed = len(transform.components)
        transitions = read_transition_model(transition_model_in)
        trainer = SequenceTrainer(
            Model(whole, transitions),
            model_in,
            Criterion(transitions, CriterionOptions(**settings)),
            Mode.EVALUATE if model_out is None else Mode.TRAIN,
            select_device(use_gpu, cluster.local_rank),
            log_priors=_options.read_log_priors(class_frame_counts, prior_scale, prior_floor, net),
            rule=lambda _: Sgd(sgd),
            rate=("--learn-rate", sgd.learn_rate),
            cluster=cluster,
        )
        log.info("TRAINING STARTED")
        start = time.perf_counter()
        tables = [cluster.own(t) for t in (feature_rspecifier, den_lat_rspecifier, ali_rspecifier)]
        skipped: Counter[str] = Counter()
        utterances = progress(_read(tables, whole, max_frames, skipped), "utterances")
        stats = trainer.train(utterances, tables[0], 1, blas_threads=None)
        skipped = sum(cluster.gather(skipped), Counter(other=trainer.tally.skipped))
        if not cluster.is_leader:
            return
        if model_out is not None:
            net.save(model_out, binary)
        seconds = time.perf_counter() - start
        log.info(
            "TRAINING FINISHED; Time taken = %g min; processed %g frames per second.",
            *(seconds / 60, stats.frames / seconds),
        )
        log.info(
            "Done %d files, %d with no reference alignments, %d with no lattices, "
            "%d with other errors.",
            *(trainer.tally.used, skipped["alignment"], skipped["lattice"], skipped["other"]),
        )
        log_objective(stats)


def _read(tables: list[str], net: Nnet1, max_frames: int, skipped: Counter[str]) -> Iterator[Keyed]:
    with RandomTable(tables[1], LATTICE) as lattices, RandomTable(tables[2], INT_VECTOR) as alis:
        for key, features in read_table(tables[0], MATRIX):
            net.check_features(key, features)
            kind = "other"
            if (lattice := lattices.get(key)) is None:
                kind, fault = "lattice", "it has no lattice"
            elif (alignment := alis.get(key)) is None:
                kind, fault = "alignment", "it has no alignment"
            elif len(alignment) != len(features):
                fault = f"it has {len(features)} frames, but its alignment {len(alignment)}"
            elif len(features) > max_frames:
                fault = f"it has {len(features)} frames, over --max-frames={max_frames}"
            else:
                stored, no_speaker = StoredMatrix.of(features), np.zeros(0, np.float32)
                yield key, Example(1.0, alignment, lattice, stored, 0, no_speaker)
                continue
            log.warning("Skipping %s: %s.", key, fault)
            skipped[kind] += 1
