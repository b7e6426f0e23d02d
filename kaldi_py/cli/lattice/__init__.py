"""Commands that compute posteriors and error signals from lattices."""
