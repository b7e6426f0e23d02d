"""Flat-array lattices, their schedule, forward-backward and the sequence criteria."""
