"""The neural and lattice half of Kaldi as a Python command suite."""

__version__ = "0.1.0"
