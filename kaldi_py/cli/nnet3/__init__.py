"""Commands for nnet3 networks."""
