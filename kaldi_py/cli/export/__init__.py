"""Commands that export networks."""
