"""Features, graphs, search and scoring. A command that needs an extra never has a Kaldi name."""
