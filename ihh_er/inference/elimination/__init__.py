"""Exact inference by variable elimination: from evidence, to factors, to their contraction."""
