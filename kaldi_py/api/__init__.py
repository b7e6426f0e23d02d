"""The Python interface: Kaldi's tables and models, and sequence objectives on lattices.

These names are stable. The PyTorch loss is in `kaldi_py.api.torch`.
"""

from kaldi_py.api.networks import Network
from kaldi_py.api.objective import LatticeBatch, SequenceObjective
from kaldi_py.errors import BadItem, KaldiError
from kaldi_py.hmm.transitions import TransitionModel, read_transition_model
from kaldi_py.io.codecs import INT_VECTOR, MATRIX, REAL, VECTOR
from kaldi_py.io.posteriors import POSTERIOR, Posterior
from kaldi_py.io.tables import RandomTable, TableWriter, read_table
from kaldi_py.lattice.files import LATTICE
from kaldi_py.lattice.lattice import Lattice

__all__ = [
    "INT_VECTOR",
    "LATTICE",
    "MATRIX",
    "POSTERIOR",
    "REAL",
    "VECTOR",
    "BadItem",
    "KaldiError",
    "Lattice",
    "LatticeBatch",
    "Network",
    "Posterior",
    "RandomTable",
    "SequenceObjective",
    "TableWriter",
    "TransitionModel",
    "read_table",
    "read_transition_model",
]
