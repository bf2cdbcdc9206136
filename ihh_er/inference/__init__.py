"""Inference: by elimination, by weighted samples, and the questions that they answer."""
