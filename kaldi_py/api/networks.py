"""Kaldi's neural networks as functions from features to outputs."""

import numpy as np

from kaldi_py.backend.arrays import F32
from kaldi_py.backend.device import select_device
from kaldi_py.nnet.inference.forward import Forward, Utterance
from kaldi_py.nnet.model import read_model


class Network:
    """An nnet1, nnet2 or nnet3 file. A raw network has no `transitions`, and empty `priors`."""

    def __init__(self, rxfilename: str, use_gpu: str = "no") -> None:
        model = read_model(rxfilename)
        model.network.check_finite(rxfilename)
        self.transitions, self.priors = model.transitions, model.priors
        self._forward = Forward(model.network.lower(), select_device(use_gpu))

    def __call__(self, features: np.ndarray, **vectors: np.ndarray) -> F32:
        """Return a row of output for each frame. Other inputs go by name: `ivector=vector`."""
        others = {name: np.asarray(vector, np.float32) for name, vector in vectors.items()}
        utterance = Utterance("in memory", np.asarray(features, np.float32), others)
        return next(self._forward.map([utterance]))[1]
