import time
from collections.abc import Iterator

import click

from kaldi_py.backend.device import select_device
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.nnet3._engine_options import (
    cuda_options,
    engine_options,
    inference_options,
    without_effect,
)
from kaldi_py.cli.utterances import Utterances
from kaldi_py.errors import KaldiError
from kaldi_py.io.codecs import MATRIX, VECTOR
from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.nnet.document import MAX_CONTEXT
from kaldi_py.nnet.graph import INPUT, OUTPUT
from kaldi_py.nnet.inference.embeddings import Embedder, Piece
from kaldi_py.nnet.model import read_model_of
from kaldi_py.nnet.nnet3.network import Nnet3

# Kaldi's program takes these from nnet3-compute and from its compiler; none changes its result.
_UNUSED = {
    "--acoustic-scale": 1.0,
    "--cache-capacity": 64,
    "--cached-compiler-in": "",
    "--cached-compiler-out": "",
    "--extra-left-context": 0,
    "--extra-left-context-initial": -1,
    "--extra-right-context": 0,
    "--extra-right-context-final": -1,
    "--frame-subsampling-factor": 1,
    "--frames-per-chunk": 50,
    "--use-shortcut": True,
}


@kaldi_command("nnet3-xvector-compute")
@click.option(
    "--chunk-size", default=-1, help="If positive, average the vectors of chunks of this length."
)
@click.option(
    "--min-chunk-size",
    default=100,
    type=click.IntRange(max=MAX_CONTEXT),
    help="The fewest frames from which a vector is computed.",
)
@options.flag("--pad-input", True, "Repeat the ends of a shorter chunk, instead of leaving it out.")
@options.use_gpu("no")
@click.argument("nnet_in")
@click.argument("features_rspecifier")
@click.argument("vector_wspecifier")
@engine_options
@inference_options
@cuda_options
@without_effect(_UNUSED)
def main(
    chunk_size: int,
    min_chunk_size: int,
    pad_input: bool,
    use_gpu: str,
    nnet_in: str,
    features_rspecifier: str,
    vector_wspecifier: str,
) -> None:
    """Write one vector for each utterance, from a network that pools statistics over time.

    e.g.: nnet3-xvector-compute --chunk-size=10000 extract.raw scp:feats.scp ark:xvectors.ark
    """
    start = time.monotonic()
    device, (_, network) = select_device(use_gpu), read_model_of(Nnet3, nnet_in)
    network.check_finite(nnet_in)
    if not network.is_simple():
        raise KaldiError(f"{nnet_in} needs nodes named {INPUT} and {OUTPUT}.")
    graph, chunk = network.lower(), chunk_size if chunk_size > 0 else None
    try:
        embedder = Embedder(graph, device, chunk, min_chunk_size, pad_input)
    except KaldiError as error:
        raise KaldiError(f"{nnet_in} is not an x-vector network. {error}") from None
    utterances = Utterances(features_rspecifier)

    def pieces() -> Iterator[Piece]:
        for key, features in progress(read_table(features_rspecifier, MATRIX), "utterances"):
            with utterances.attempt(key, len(features)):
                yield from embedder.cut(key, features)

    with TableWriter(vector_wspecifier, VECTOR) as writer:
        for key, vector in embedder.map(pieces()):
            writer[key] = vector
        utterances.log_speed(time.monotonic() - start)
        utterances.finish()
