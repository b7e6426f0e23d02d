"""The nnet3 file dialect."""
