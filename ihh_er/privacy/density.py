"""The shape of a number, from noisy histograms whose bins differ.

The log of each piece's rows has a Gaussian-process prior, so no piece is negative and neighbours
share their evidence. The marginal likelihood chooses how rough the shape may be.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ihh_er.base.arrays import Array

# The prior, which is tuned. It is averaged over each pair of a wave and a heap.
_WAVES = (0.3, 1.0, 3.0)  # the sd of the smooth part of the log density
_HEAPS = (0.03, 0.3, 1.2)  # and of the part that belongs to a single value
_LEVEL_SD = 2.0  # of the part that all values share
_END_SD = 2.0  # either end of a range may hold a heap of any size
_TAIL = 1.5  # the share of rows beyond a distance falls as this power of it
_PEAK = 0.5  # interquartile ranges, over which the peak between the two tails is rounded
_TAPER = 2.0  # beyond its last 0.2%, a lognormal with an sd of 1.5 has 1.8 times that scale

_MOST_STEPS, _LEAST_GAIN = 40, 0.01  # in log posterior, where 0.01 is a ratio of 1%
_LARGEST_LOG = 50  # of a piece's rows in a trial step, so that its square stays finite


class StepDensity(NamedTuple):
    """Rows that are spread evenly within each piece. Piece i is the ticks edges[i]:edges[i + 1]."""

    edges: Array
    rows: Array

    def quantiles(self, levels: Array) -> Array:
        """Positions at which tick t covers t to t + 1."""
        return np.interp(levels, np.append(0, self.rows.cumsum()) / self.rows.sum(), self.edges)

    def cut(self, ticks: Sequence[int]) -> "StepDensity":
        """The same shape, with a piece that starts at each of these ticks."""
        edges = np.union1d(self.edges, ticks)
        piece = np.searchsorted(self.edges, edges[:-1], "right") - 1
        return StepDensity(edges, (self.rows / np.diff(self.edges))[piece] * np.diff(edges))

    def inside(self, rows: float) -> Array:
        """The two positions that have so many rows beyond them, or else the quartiles."""
        share = min(rows / self.rows.sum(), 0.25)
        return self.quantiles(np.array([share, 1 - share]))

    def tapered(self, hidden: float) -> "StepDensity":
        """With the outermost rows, which the noise hides, no further out than their neighbours go.

        The prior has heavy tails so that far values can be found. Where none were, it would leave
        a row or two so far out that they move the mean. So each tail is held under an exponential
        one, with _TAPER times the scale over which the visible rows fall off.
        """
        (low, high), inner = self.inside(hidden), self.inside(np.e * hidden)
        scales = _TAPER * np.maximum(np.abs([low, high] - inner), 1)
        total, below = self.rows.sum(), np.append(0, self.rows.cumsum())
        most_below = hidden * np.exp(np.minimum((self.edges - low) / scales[0], _LARGEST_LOG))
        most_above = hidden * np.exp(np.minimum((high - self.edges) / scales[1], _LARGEST_LOG))
        below = np.where(self.edges < low, np.minimum(below, most_below), below)
        below = np.where(self.edges > high, np.maximum(below, total - most_above), below)
        return StepDensity(self.edges, np.maximum(np.diff(below), 1e-9))


def smoothed(edges: Array, rough: StepDensity, sums: Array, noisy: Array, sd: Array) -> StepDensity:
    """The posterior mode, given that `noisy` is `sums @ rows` plus noise with this `sd`.

    Args:
        edges: Of the pieces.
        rough: An earlier estimate. The prior is centred on its median, in units of its spread.
        sums: Shape (bins, pieces). Its last row is the total.
    """
    mean, kernels = _prior(edges, rough, total=max(noisy[-1], 1))
    modes = [_mode(mean, kernel, sums / sd[:, None], noisy / sd) for kernel in kernels]
    log_evidence, log_rows = map(np.array, zip(*modes, strict=True))
    weights = np.exp(log_evidence - log_evidence.max())
    rows = weights @ np.exp(log_rows) / weights.sum()
    return StepDensity(edges, rows + 1e-9)  # no piece is empty


def _prior(edges: Array, rough: StepDensity, total: float) -> tuple[Array, list[Array]]:
    """The mean of each piece's log rows, and the covariances that they may have."""
    lower, median, upper = rough.quantiles(np.array([0.25, 0.5, 0.75]))
    warped = np.arcsinh((edges - median) / max(upper - lower, 1))  # logarithmic in the tails
    centres, points = (warped[:-1] + warped[1:]) / 2, np.diff(edges)
    reach = np.sqrt(centres**2 + _PEAK**2)
    mean = np.log(np.maximum(np.diff(warped), 1e-300)) - _TAIL * reach
    mean += np.log(total / np.exp(mean).sum())
    distance = np.sqrt(3) * np.abs(centres[:, None] - centres)
    matern = (1 + distance) * np.exp(-distance)  # of order 3/2
    is_end = np.isin(np.arange(len(centres)), (0, len(centres) - 1)) & (points == 1)
    trend = _LEVEL_SD**2 + np.outer(centres, centres) + np.outer(reach, reach)
    trend += np.diag(is_end * _END_SD**2)
    return mean, [
        trend + wave**2 * matern + np.diag(heap**2 / points)
        for wave, heap in itertools.product(_WAVES, _HEAPS)
    ]


def _mode(mean: Array, kernel: Array, sums: Array, noisy: Array) -> tuple[float, Array]:
    """The Laplace log evidence and the log rows, by Gauss-Newton steps. The noise has sd 1.

    The log rows are mean + kernel @ alpha, so the prior's penalty is alpha @ kernel @ alpha / 2.
    """

    def loss(alpha: Array) -> float:
        shift = kernel @ alpha
        misfit = noisy - sums @ np.exp(np.minimum(mean + shift, _LARGEST_LOG))
        return float(misfit @ misfit + alpha @ shift) / 2

    alpha = np.zeros(len(mean))
    best = loss(alpha)
    for _ in range(_MOST_STEPS):
        shift = kernel @ alpha
        slopes = sums * np.exp(mean + shift)
        covariance = slopes @ kernel @ slopes.T
        covariance += np.eye(len(noisy)) * (1 + 1e-12 * covariance.max())
        root = linalg.cho_factor(covariance, check_finite=False)
        target = noisy - slopes.sum(1) + slopes @ shift
        step = slopes.T @ linalg.cho_solve(root, target, check_finite=False) - alpha
        while (trial := loss(alpha + step)) > best + 1e-9:
            step /= 2
        alpha, gain, best = alpha + step, best - trial, trial
        if gain < _LEAST_GAIN:
            break
    return -best - np.log(root[0].diagonal()).sum(), mean + kernel @ alpha
