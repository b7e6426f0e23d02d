"""One module per family of benchmark rows; run.py collects the `JOBS` of each."""
