"""Alignment and lattice generation from log-likelihoods, through kaldi-decoder."""

import math
import os
import zlib

import kaldi_decoder
import kaldifst
import numpy as np

from kaldi_py.asr.fst import scratch_file
from kaldi_py.backend.arrays import F32, I32
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.hmm.transitions import TransitionModel
from kaldi_py.io.streams import open_input
from kaldi_py.lattice.binary_form import read_binary
from kaldi_py.lattice.lattice import Lattice

# Networks give a pdf that was never seen a log-likelihood of -1e19 or less, whose sums overflow.
_MAX_SCORE = 1e6
_MIN_ACTIVE = 200


def scores_by_id(key: str, loglikes: F32, model: TransitionModel, acoustic_scale: float) -> F32:
    """Return scaled log-likelihoods with a column for each transition-id, as decoders want."""
    if not len(loglikes):
        raise BadItem("it has no frames")
    if loglikes.shape[1] != model.num_pdfs:
        raise KaldiError(
            f"Utterance {key} has log-likelihoods for {loglikes.shape[1]} pdfs, "
            f"but the model has {model.num_pdfs}."
        )
    if not (loglikes < np.inf).all():
        raise BadItem("it has log-likelihoods that are NaN or infinite")
    scaled = np.clip(loglikes * np.float64(acoustic_scale), -_MAX_SCORE, _MAX_SCORE)
    return scaled.astype(np.float32).take(model.pdf[1:], axis=1)


def align(graph: kaldifst.StdFst, scores: F32, beams: list[float]) -> tuple[I32, float]:
    """Return the best path's transition-ids and score, by the first beam that ends."""
    for beam in beams:
        options = kaldi_decoder.FasterDecoderOptions(beam=beam, min_active=_MIN_ACTIVE)
        decoder = kaldi_decoder.FasterDecoder(graph, options)
        decoder.decode(kaldi_decoder.DecodableCtc(scores))
        if decoder.reached_final():
            _, ids, _, cost = kaldifst.get_linear_symbol_sequence(decoder.get_best_path()[1])
            return np.array(ids, np.int32), -cost.value1 - cost.value2
    raise BadItem(f"its transcript does not fit its {len(scores)} frames within beam {beams[-1]:g}")


def align_equally(key: str, graph: kaldifst.StdVectorFst, num_frames: int) -> I32:
    """Take a random path, the same one for the same key, and share the frames along it."""
    found, path = kaldifst.equal_align(graph, num_frames, zlib.crc32(os.fsencode(key)) >> 1)
    if not found:
        raise BadItem(f"its transcript does not fit its {num_frames} frames")
    return np.array(kaldifst.get_linear_symbol_sequence(path)[1], np.int32)


def search_lattice(
    graph: kaldifst.StdFst, scores: F32, beams: list[float], lattice_beam: float
) -> tuple[Lattice, bool]:
    """Return a lattice of one frame an arc, and whether its paths end in final states."""
    for beam in beams:
        options = kaldi_decoder.LatticeSimpleDecoderConfig(beam=beam, lattice_beam=lattice_beam)
        decoder = kaldi_decoder.LatticeSimpleDecoder(graph, options)
        alive = decoder.decode(kaldi_decoder.DecodableCtc(scores))
        if complete := math.isfinite(decoder.final_relative_cost()):
            break
    if not (alive or complete) or not (result := decoder.get_raw_lattice())[0]:
        raise BadItem(f"the graph has no path of {len(scores)} frames")
    with scratch_file() as path:
        result[1].write(str(path))
        with open_input(str(path)) as reader:
            return read_binary(reader), complete
