"""The nnet1 file dialect."""
