"""The nnet2 file dialect."""
