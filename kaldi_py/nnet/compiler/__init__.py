"""Turns a graph and a request into a list of matrix commands, and checks and shows it."""
