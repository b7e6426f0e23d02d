import contextlib
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import click
import numpy as np

from kaldi_py.backend.arrays import F32, array_module
from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.nnet3._engine_options import cuda_options, engine_options, inference_options
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.io.blocks import BLOCKS
from kaldi_py.io.codecs import MATRIX, VECTOR, WORDS
from kaldi_py.io.tables import RandomTable, TableWriter, read_table
from kaldi_py.nnet.document import MAX_CONTEXT
from kaldi_py.nnet.graph import IVECTOR, OUTPUT, Graph
from kaldi_py.nnet.inference.chunks import Chunking, depends_on_chunks
from kaldi_py.nnet.inference.forward import Forward, Utterance, check_usable
from kaldi_py.nnet.model import read_model

log = logging.getLogger(__name__)

_KALDI_CHUNK = 50
_MAX_UNCOVERED_FRAMES = 50
_CONTEXT = click.IntRange(0, MAX_CONTEXT)
_EDGE_CONTEXT = click.IntRange(max=MAX_CONTEXT)


@kaldi_command("nnet3-compute")
@click.option("--acoustic-scale", default=1.0, help="Scale on the output, after the priors.")
@options.flag("--apply-exp", False, "Write the exponential of the output.")
@options.flag("--use-priors", False, "Subtract the logs of the priors in an acoustic model.")
@click.option(
    "--frame-subsampling-factor",
    default=1,
    type=click.IntRange(1, MAX_CONTEXT),
    help="Compute only every n-th frame; 3 for chain models.",
)
@click.option(
    "--frames-per-chunk",
    type=click.IntRange(1),
    help="Compute chunks of this many frames independently. The default is whole utterances, "
    "or 50 with extra context, or with online i-vectors in a network that has a fixed context.",
)
@click.option("--extra-left-context", default=0, type=_CONTEXT, help="More frames before a chunk.")
@click.option("--extra-right-context", default=0, type=_CONTEXT, help="More frames after a chunk.")
@click.option(
    "--extra-left-context-initial",
    default=-1,
    type=_EDGE_CONTEXT,
    help="If not negative, the extra left context of the first chunk.",
)
@click.option(
    "--extra-right-context-final",
    default=-1,
    type=_EDGE_CONTEXT,
    help="If not negative, the extra right context of the last chunk.",
)
@click.option("--ivectors", default="", help="Table of i-vectors, by utterance or by speaker.")
@click.option("--utt2spk", default="", help="Table that gives the speaker, for --ivectors.")
@click.option("--online-ivectors", default="", help="Table of matrices of i-vectors over time.")
@click.option("--online-ivector-period", default=0, help="Frames between online i-vectors.")
@click.option("--output-node", default=OUTPUT, help="The node to compute; it may be a hidden one.")
@options.use_gpu("yes")
@click.argument("nnet_in")
@click.argument("features_rspecifier")
@click.argument("matrix_wspecifier")
@engine_options
@inference_options
@cuda_options
def main(
    acoustic_scale: float,
    apply_exp: bool,
    use_priors: bool,
    frame_subsampling_factor: int,
    frames_per_chunk: int | None,
    extra_left_context: int,
    extra_right_context: int,
    extra_left_context_initial: int,
    extra_right_context_final: int,
    ivectors: str,
    utt2spk: str,
    online_ivectors: str,
    online_ivector_period: int,
    output_node: str,
    use_gpu: str,
    nnet_in: str,
    features_rspecifier: str,
    matrix_wspecifier: str,
) -> None:
    """Run features through a network and write its output.

    e.g.: nnet3-compute --use-priors=true final.mdl scp:feats.scp ark:loglikes.ark
    """
    start = time.monotonic()
    if ivectors and online_ivectors:
        raise KaldiError("Give --ivectors or --online-ivectors, not both.")
    if online_ivectors and online_ivector_period < 1:
        raise KaldiError("--online-ivectors needs a positive --online-ivector-period.")
    device, model = select_device(use_gpu), read_model(nnet_in)
    model.network.check_finite(nnet_in)
    graph = model.network.lower()
    if output_node not in graph.nodes:
        raise KaldiError(f"{nnet_in} has no node named {output_node}.")
    width, log_priors = graph.nodes[output_node].dim, None
    if use_priors:
        if not model.transitions:
            raise KaldiError(f"--use-priors needs an acoustic model, but {nnet_in} is raw.")
        if not len(model.priors):
            log.warning("%s has no priors, so none are subtracted.", nnet_in)
        else:
            log_priors = device.upload(np.log(model.positive_priors(nnet_in, width)))

    def finish(y: F32) -> F32:
        if log_priors is not None:
            y -= log_priors
        if acoustic_scale != 1:
            y *= np.float32(acoustic_scale)
        return array_module(y).exp(y, out=y) if apply_exp else y

    extra = (
        extra_left_context,
        extra_right_context,
        extra_left_context_initial,
        extra_right_context_final,
    )
    # Where chunks would give the same result, whole utterances give it with less work. Online
    # i-vectors need chunks in order to follow time, but must not cut a recurrence unasked.
    chunks_matter = depends_on_chunks(graph, output_node)
    is_asked = bool(frames_per_chunk) or max(extra) > 0
    chunking = None
    if is_asked if chunks_matter else online_ivectors:
        frames = _chunk_frames(frames_per_chunk or _KALDI_CHUNK, frame_subsampling_factor, graph)
        chunking = Chunking(frames, *extra) if chunks_matter else Chunking(frames)
    forward = Forward(
        graph,
        device,
        output=output_node,
        finish=finish,
        subsampling=frame_subsampling_factor,
        chunking=chunking,
        advice="--apply-exp needs logarithms." * apply_exp,
    )
    utterances = Utterances(features_rspecifier)
    with contextlib.ExitStack() as stack:
        source = _Ivectors(period=online_ivector_period if online_ivectors else 0)
        if table := ivectors or online_ivectors:
            source.table = stack.enter_context(RandomTable(table, VECTOR if ivectors else MATRIX))
        if ivectors and utt2spk:
            source.speakers = stack.enter_context(RandomTable(utt2spk, WORDS))
        writer = stack.enter_context(TableWriter(matrix_wspecifier, BLOCKS))
        for key, output in forward.tables(_read(features_rspecifier, source, utterances)):
            writer[key] = output
        utterances.log_speed(time.monotonic() - start)
        utterances.finish()


def _chunk_frames(asked: int, stride: int, graph: Graph) -> int:
    frames = asked + -asked % math.lcm(stride, graph.modulus())
    if frames != asked:
        log.info("Increasing --frames-per-chunk from %d to %d.", asked, frames)
    return frames


@dataclass
class _Ivectors:
    period: int
    """0 if there is one vector for the whole utterance."""
    table: RandomTable[F32] | None = None
    speakers: RandomTable[list[str]] | None = None

    def join(self, key: str, features: F32) -> Utterance:
        if not self.table:
            return Utterance(key, features)
        owner = " ".join(self.speakers.get(key) or ()) if self.speakers else key
        found = self.table.get(owner) if owner else None
        if found is None or not found.size:
            raise BadItem(f"it has no {'online ' * bool(self.period)}iVector")
        if self.period and len(features) - len(found) * self.period > 2 * _MAX_UNCOVERED_FRAMES:
            raise KaldiError(
                f"Utterance {key} has {len(features)} frames, but {len(found)} i-vectors that are "
                f"{self.period} frames apart. Check --online-ivector-period."
            )
        return Utterance(key, features, {IVECTOR: found}, self.period or 1)


def _read(rspecifier: str, ivectors: _Ivectors, utterances: Utterances) -> Iterator[Utterance]:
    for key, features in progress(read_table(rspecifier, MATRIX), "utterances"):
        with utterances.attempt(key, len(features)):
            check_usable(utterance := ivectors.join(key, features))
            yield utterance
