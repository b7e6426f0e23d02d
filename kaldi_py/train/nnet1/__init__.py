"""Frame-level training of nnet1 networks, from tables of features and targets."""
