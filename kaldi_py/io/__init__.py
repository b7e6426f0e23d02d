"""Extended file names, tables, and the tokens and matrices that Kaldi files are made of."""
