"""Export of networks to other runtimes."""
