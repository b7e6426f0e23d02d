"""Commands for nnet2 models and their discriminative examples."""
