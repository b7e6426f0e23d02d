"""Runs the GPU code without a GPU. None of this is part of the product."""
