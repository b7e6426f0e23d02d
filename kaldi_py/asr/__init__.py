"""From audio to a word error rate: features, monophone graphs, search and scoring."""
