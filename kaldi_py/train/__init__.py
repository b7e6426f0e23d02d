"""Examples, workers, update rules and natural gradient."""
