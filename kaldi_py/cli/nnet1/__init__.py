"""Commands for nnet1 networks."""
