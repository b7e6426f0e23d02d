"""Thin click functions, one module per command, in a folder per family."""
