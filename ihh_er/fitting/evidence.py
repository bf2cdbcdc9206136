"""The evidence for more weights in a regression, from their scores at 0."""

import numpy as np

from ihh_er.base.arrays import Array

_SIZES = (0.1, 0.3, 1.0, 3.0)  # prior sds, as against the usual one


def evidence(scores: Array, information: Array) -> Array:
    """The log Bayes factor of independent weights, on the last axis, against their all being 0.

    With the score g and the information h, a Normal(0, s²) weight has the log Bayes factor
    (g² s² / (1 + h s²) - log(1 + h s²)) / 2. The result averages over hypotheses that are equally
    likely: that all the weights have one of a few sizes, or that just one of them is not 0.
    """
    squares = scores**2

    def factors(sd: float) -> Array:
        ratio = 1 + information * sd**2
        return (squares * sd**2 / ratio - np.log(ratio)) / 2

    hypotheses = [factors(sd).sum(-1) for sd in _SIZES]
    hypotheses.append(factors(1.0).max(-1) - np.log(scores.shape[-1]))
    return np.logaddexp.reduce(hypotheses) - np.log(len(hypotheses))
