"""The mathematics of each layer, shared by all file dialects."""
