"""Sequence training on lattices, for networks of every dialect, and its examples."""
