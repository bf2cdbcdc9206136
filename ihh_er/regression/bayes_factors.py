"""The log Bayes factor for more weights in a regression, from their scores at 0."""

import numpy as np

from ihh_er.base.arrays import Array

STRONG, VERY_STRONG = 3.0, 5.0  # log Bayes factors, on the scale of Kass and Raftery (1995)
_SIZES = (0.1, 0.3, 1.0, 3.0)  # prior sds, as against the usual one: a grid even in logarithms


def log_bayes_factor(scores: Array, information: Array) -> Array:
    """Of independent weights, on the last axis, against their all being 0.

    The result averages over hypotheses that are equally likely: that all the weights have one of a
    few sizes, or that just one of them is not 0.
    """
    return log_bayes_factors(scores, information, (scores, information), np.zeros(1, int))[..., 0]


def log_bayes_factors(
    scores: Array, information: Array, singly: tuple[Array, Array], starts: Array
) -> Array:
    """`log_bayes_factor` for each run of the last axis, which begins at one of `starts`.

    Args:
        singly: The scores and information for the last hypothesis, which may be in another basis.
    """
    hypotheses = [np.add.reduceat(of_each(scores, information, sd), starts, -1) for sd in _SIZES]
    best = np.maximum.reduceat(of_each(*singly, 1.0), starts, -1)
    lengths = np.append(starts[1:], scores.shape[-1]) - starts
    hypotheses.append(best - np.log(lengths, dtype=best.dtype))
    peak = np.max(hypotheses, 0)
    return peak + np.log(np.exp(hypotheses - peak).sum(0) / len(hypotheses))


def of_each(scores: Array, information: Array, sd: Array | float) -> Array:
    """Each weight's log Bayes factor under a Normal(0, sd²) prior, if its likelihood is normal."""
    ratio = 1 + information * sd**2
    return ((scores * sd) ** 2 / ratio - np.log(ratio)) / 2
