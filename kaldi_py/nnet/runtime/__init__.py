"""Runs compiled commands, forward and backward, on NumPy or CuPy."""
