"""Frame-level training of nnet3 networks, from examples."""
