"""Which of two continuous columns causes the other, under an assumption that makes that knowable.

Likelihood alone cannot tell: p(x) p(y | x) and p(y) p(x | y) are the same bivariate normal.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.gaussian.paired import paired

_GROUPS = 100  # of the jackknife
_THRESHOLD = 3.0  # standard errors
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Direction:
    """What `infer_direction` found.

    Attributes:
        direction: "x->y", "y->x", or None if the scores are within three standard errors.
        scores: The log-likelihood of each direction under the assumption.
        standard_error: Of the difference between the two scores.
    """

    direction: Literal["x->y", "y->x"] | None
    scores: dict[str, float]
    standard_error: float
    assume: str


def infer_direction(x: ArrayLike, y: ArrayLike, *, assume: str) -> Direction:
    """The direction of a linear dependence between `x` and `y` with no common cause.

    Args:
        assume: "equal-noise": the cause and the effect's noise have one variance (Peters and
            Bühlmann 2014), which makes the answer depend on the units. "non-gaussian": the cause
            or the noise is not normal (Hyvärinen and Smith 2013).
    """
    if assume not in _SCORES:
        raise InputError(f"{quoted(assume)} is not an assumption. {suggestion(assume, _SCORES)}")
    score, (xs, ys) = _SCORES[assume], paired(x, y, _FEWEST_ROWS)

    def lead(keep: Array) -> float:
        return (score(xs[keep], ys[keep]) - score(ys[keep], xs[keep])) / keep.sum()

    groups = min(_GROUPS, len(xs))
    group = np.random.default_rng(0).permutation(len(xs)) % groups
    with np.errstate(all="ignore"):  # a part of the rows may be constant; its NaN means None
        leads = [lead(group != left_out) for left_out in range(groups)]
    error = len(xs) * math.sqrt((groups - 1) * np.var(leads))
    forward, backward = score(xs, ys), score(ys, xs)
    scores = {"x->y": forward, "y->x": backward}
    if not abs(forward - backward) > _THRESHOLD * error + 1e-9 * abs(forward):
        return Direction(None, scores, error, assume)
    return Direction("x->y" if forward > backward else "y->x", scores, error, assume)


def _sources(cause: Array, effect: Array) -> tuple[Array, Array]:
    """The centred cause, and the effect's noise by least squares."""
    cause, effect = cause - cause.mean(), effect - effect.mean()
    return cause, effect - cause * (cause @ effect) / (cause @ cause)


def _equal_noise(cause: Array, effect: Array) -> float:
    variance = np.mean(np.square(_sources(cause, effect)))
    return float(-len(cause) * (np.log(2 * np.pi * variance) + 1))


def _non_gaussian(cause: Array, effect: Array) -> float:
    return -len(cause) * sum(map(_entropy, _sources(cause, effect)))


def _entropy(centred: Array) -> float:
    """Hyvärinen's maximum-entropy approximation: a normal's entropy, less kurtosis and skew."""
    u = centred / centred.std()
    tails = np.mean(np.logaddexp(u, -u) - math.log(2)) - 0.37457
    skew = np.mean(u * np.exp(-(u**2) / 2))
    normal = (1 + np.log(2 * np.pi * centred.var())) / 2
    return float(normal - 79.047 * tails**2 - 7.4129 * skew**2)


_SCORES: dict[str, Callable[[Array, Array], float]] = {
    "equal-noise": _equal_noise,
    "non-gaussian": _non_gaussian,
}
