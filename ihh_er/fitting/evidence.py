"""The evidence for more weights in a regression, from their scores at 0."""

import numpy as np

from ihh_er.base.arrays import Array

_SIZES = (0.1, 0.3, 1.0, 3.0)  # prior sds, as against the usual one


def evidence(scores: Array, information: Array, singly: tuple[Array, Array] | None = None) -> Array:
    """The log Bayes factor of independent weights, on the last axis, against their all being 0.

    The result averages over hypotheses that are equally likely: that all the weights have one of a
    few sizes, or that just one of them is not 0.

    Args:
        singly: The scores and information for that last hypothesis, if it is in another basis.
    """
    hypotheses = [_factors(scores, information, sd).sum(-1) for sd in _SIZES]
    each = _factors(*(singly or (scores, information)), 1.0)
    hypotheses.append(each.max(-1) - np.log(each.shape[-1]))
    return np.logaddexp.reduce(hypotheses) - np.log(len(hypotheses))


def _factors(scores: Array, information: Array, sd: float) -> Array:
    """Each weight's log Bayes factor under a Normal(0, sd²) prior, if its likelihood is normal."""
    ratio = 1 + information * sd**2
    return ((scores * sd) ** 2 / ratio - np.log(ratio)) / 2
