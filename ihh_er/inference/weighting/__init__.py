"""Inference by weighted samples, where regressions are too large for elimination."""
