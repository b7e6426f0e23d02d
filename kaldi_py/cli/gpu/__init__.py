"""Commands that tell scripts whether a GPU can be used."""
