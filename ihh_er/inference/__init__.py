"""Exact inference by variable elimination, and the questions that it answers."""
