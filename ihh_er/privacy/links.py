"""Measuring how columns go together: the correlations between their contrasts.

Every pair of columns is measured at once. A round spends its budget where it removes the most
expected error, so later rounds go deeper into the links that earlier ones found.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ihh_er.base.arrays import Array, Rows, rounded
from ihh_er.network.provenance import Accuracy
from ihh_er.privacy.contrasts import LARGEST, Contrasts
from ihh_er.privacy.curator import FULL_WEIGHT, LARGEST_NORM, Curator, Cuts, Noisy, Products
from ihh_er.privacy.zeros import Zeros

# The prior, which is tuned. A link's strength is the sd of its first correlation.
_STRENGTHS = np.geomspace(0.01, 1.5, 16)
_USUAL_STRENGTH, _LOG_SD = 0.08, 1.2  # of a lognormal over those
_BREADTH_POWER = 0.75  # a contrast that sets few rows apart has smaller correlations

_MOST_CELLS = 40_000  # of one round; OpenDP draws about that many values a second
_TRIAL_WORK, _TRIAL_ROWS = 5e8, (3_000, 20_000)  # tuned: products in all, and the limits on rows
_LEAST_COST = 0.5  # tuned: a product costs 1 if the columns are independent
_CLIP = 0.85  # tuned: of the root mean square norm of a row, at the least
_PRIOR_ROWS = 100  # tuned: they pull the weight of a rare product toward that of all rows
_LEAST_LEFT = 0.05  # of a variance, since noisy correlations may seem to explain it all
_CLEAR = 5  # the log Bayes factor of a link that is reported: "very strong" in Kass and Raftery
_CLEAR_SDS = 4  # about the z-score that it takes


class Correlations(NamedTuple):
    """Symmetric, over all columns' contrasts in turn. The precision is 0 where none is measured."""

    values: Array
    precision: Array


class LinkRounds:
    """The rounds so far. Methods take `drawn`, rows of states from the model of the moment."""

    def __init__(
        self,
        contrasts: Mapping[str, Contrasts],
        cuts: Cuts,
        rows: float,
        max_rows: int,
        design_effect: float,
        zeros: Zeros,
    ) -> None:
        self.contrasts, self._cuts, self.rows, self.zeros = contrasts, cuts, rows, zeros
        self._max_rows, self._units = max_rows, rows / design_effect
        columns = contrasts.values()
        sizes = [len(column.sd) for column in columns]
        self.owner = np.repeat(np.arange(len(sizes)), sizes)  # the column of each contrast
        self._is_in = (np.arange(len(sizes))[:, None] == self.owner).astype(float)
        self._sd = np.concatenate([column.sd for column in columns])
        self._means = np.concatenate([column.shares @ column.standard for column in columns])
        breadth = np.concatenate([column.breadth for column in columns])
        self._importance = np.sqrt(np.outer(breadth, breadth))
        smoothness = np.concatenate([column.smoothness for column in columns])
        self._reach = reach = breadth**_BREADTH_POWER * smoothness
        self.expected = np.outer(reach, reach)  # each prior sd, as a share of its link's strength
        self._rounds: list[tuple[Products, Noisy]] = []

    @property
    def trial_rows(self) -> int:
        """How many rows `drawn` should have. Their work grows with the square of the contrasts."""
        return int(np.clip(_TRIAL_WORK / len(self.owner) ** 2, *_TRIAL_ROWS))

    def _integers(self, drawn: Rows) -> Array:
        parts = [column.integers[drawn[name]] for name, column in self.contrasts.items()]
        return np.hstack(parts, dtype=float)

    def measure(self, curator: Curator, drawn: Rows) -> None:
        """Plans one round from noisy values alone, and asks for it."""
        # Precisions x take Σ costs * x * (max_rows / rows)² / 2 of rho. Plan for all that is left.
        budget = 2 * sum(curator.accountant.remaining) * (self.rows / self._max_rows) ** 2
        v = self._integers(drawn)
        query = self._query(np.sqrt(self._precisions(v, self.correlations(drawn), budget)), v)
        what = f"products of pairs of columns, round {len(self._rounds) + 1}"
        self._rounds.append((query, curator.products(what, query)))

    def _precisions(self, v: Array, known: Correlations, budget: float) -> Array:
        """What to add to the precision of each correlation, above the diagonal."""
        prior = self.prior_variances(self.strengths(known))
        squares = (v / self._sd) ** 2
        costs = np.maximum(squares.T @ squares / len(v), _LEAST_COST)
        first, second = np.nonzero(self.owner[:, None] < self.owner)
        best = np.argsort(-(prior * self._importance)[first, second])[:_MOST_CELLS]
        cells, added = (first[best], second[best]), np.zeros_like(prior)
        precision = (1 / prior + known.precision)[cells]
        added[cells] = _water_fill(precision, self._importance[cells], costs[cells], budget)
        return added

    def _query(self, amplitude: Array, v: Array) -> Products:
        """With weights in proportion to `amplitude`, and a clipping norm that suits the rows v."""
        # Clipping hides the tails, so it goes no further than to bring the noise down to the
        # sampling error.
        slack = np.sqrt(np.average(amplitude**2, weights=amplitude) / self.rows)
        amplitude = amplitude / np.outer(self._sd, self._sd)
        weights = np.floor(amplitude * (LARGEST_NORM - 1) / LARGEST**2 / np.linalg.norm(amplitude))
        # Where the noise hid the blanks they are no state, so a blank gets a row of zeros.
        features = {
            name: np.pad(column.integers, ((0, 1), (0, 0)))
            for name, column in self.contrasts.items()
        }
        unclipped = Products(self._cuts, features, weights.astype(np.int64), 0)
        norms = unclipped.norms(v)
        clip = min(max(_CLIP, slack) * np.sqrt(np.mean(norms**2)), norms.max())
        return dataclasses.replace(unclipped, clip=int(clip) + 1)

    def correlations(self, drawn: Rows) -> Correlations:
        """All rounds together, with the effect of clipping taken out.

        If the model's rows give a product the mean m, and c once they are clipped, a measured mean
        of x stands for m + (x - c) / k. Here k is the weight of the rows that bear on the product.
        """
        v = self._integers(drawn)
        u, units = (v / self._sd).astype(np.float32), self.rows * np.outer(self._sd, self._sd)
        squares, total, precision = u * u, np.zeros_like(units), np.zeros_like(units)
        whole, spread = u.T @ u / len(u), squares.T @ squares
        for query, noisy in self._rounds:
            cells, w = query.weights > 0, (query.row_weights(v) / FULL_WEIGHT).astype(np.float32)
            clipped = ((u.T * w) @ u / len(u))[cells]
            weighted = ((squares.T * w) @ squares)[cells] + _PRIOR_ROWS * w.mean()
            k = weighted / (spread[cells] + _PRIOR_ROWS)
            added = (k * units[cells] / noisy.scale) ** 2
            total[cells] += added * (whole[cells] + (noisy.values / units[cells] - clipped) / k)
            precision[cells] += added
        values = total / np.maximum(precision, 1e-300)
        values -= np.outer(self._means, self._means) * (precision > 0)  # left by rounding
        return Correlations(values + values.T, precision + precision.T)

    def prior_variances(self, strengths: Array) -> Array:
        return (strengths[np.ix_(self.owner, self.owner)] * self.expected) ** 2

    def _by_pair(self, cells: Array) -> Array:
        return self._is_in @ cells @ self._is_in.T

    def _log_odds(self, known: Correlations) -> Array:
        """Shape (strengths, columns, columns): the prior times the Bayes factor against no link."""
        prior = -(np.log(_STRENGTHS / _USUAL_STRENGTH) ** 2) / (2 * _LOG_SD**2)
        scores, factors = known.values**2 * known.precision, []
        for strength in _STRENGTHS:
            signal = (strength * self.expected) ** 2 * known.precision
            factors.append(self._by_pair(scores * signal / (1 + signal) - np.log1p(signal)) / 2)
        return np.array(factors) + (prior - logsumexp(prior))[:, None, None]

    def strengths(self, known: Correlations) -> Array:
        """For each pair of columns, the posterior mean of its link's strength."""
        return np.tensordot(_STRENGTHS, softmax(self._log_odds(known), 0), 1)

    def appraised(
        self, known: Correlations, accuracy: Accuracy, labelled: Collection[str]
    ) -> Accuracy:
        """With what is known of the links filled in."""
        strengths, names = self.strengths(known), list(self.contrasts)
        errors = self._errors(known)
        # A link is real only if it also stands out of the sampling error, of variance 1 / units.
        known = known._replace(precision=known.precision / (1 + known.precision / self._units))
        clear = np.argwhere(np.triu(logsumexp(self._log_odds(known), 0) > _CLEAR, 1))
        ranked = sorted(clear.tolist(), key=lambda pair: -strengths[*pair])
        return dataclasses.replace(
            accuracy,
            correlation_sd=rounded(np.sqrt(errors), 2),
            contrasts={name: rounded(x.standard, 4) for name, x in self.contrasts.items()},
            faintest=round(self._faintest(known), 4),
            resolved={
                name: tuple(np.flatnonzero(column.resolved).tolist())
                for name, column in self.contrasts.items()
                if name in labelled and not column.resolved.all()
            },
            links=tuple((names[a], names[b]) for a, b in ranked),
        )

    def _errors(self, known: Correlations) -> Array:
        """The posterior variance of each correlation. After each column's contrasts is its rest."""
        ends = np.searchsorted(self.owner, np.arange(len(self.contrasts)), "right")
        rests = [
            x.rest_breadth**_BREADTH_POWER * x.rest_smoothness for x in self.contrasts.values()
        ]
        owner = np.insert(self.owner, ends, np.arange(len(ends)))
        reach = np.insert(self._reach, ends, rests)
        values, precision = (np.insert(np.insert(x, ends, 0, 0), ends, 0, 1) for x in known)
        mean, square = np.zeros_like(values), np.zeros_like(values)
        for strength, weight in zip(_STRENGTHS, softmax(self._log_odds(known), 0), strict=True):
            variance = 1 / (1 / (strength * np.outer(reach, reach)) ** 2 + precision)
            shrunk, weights = variance * precision * values, weight[np.ix_(owner, owner)]
            mean += weights * shrunk
            square += weights * (variance + shrunk**2)
        # A column's rest can explain only what its contrasts leave of another column's part.
        places, left = ends + np.arange(len(ends)), np.ones_like(mean)
        left[places] = (1 - (np.arange(len(ends))[:, None] == owner) @ mean**2).clip(_LEAST_LEFT)
        return np.maximum(square - mean**2, 0) * left * left.T * (owner[:, None] != owner)

    def _faintest(self, known: Correlations) -> float:
        """The smallest correlation that would be clear, for a typical pair of columns."""
        columns = len(self.contrasts)
        firsts = np.searchsorted(self.owner, np.arange(columns))
        best = np.maximum.reduceat(np.maximum.reduceat(known.precision, firsts), firsts, 1)
        typical = np.median(best[np.triu_indices(columns, 1)]) if columns > 1 else np.inf
        return _CLEAR_SDS / math.sqrt(max(typical, _CLEAR_SDS**2))


def _water_fill(precision: Array, importance: Array, costs: Array, budget: float) -> Array:
    """The x >= 0 with costs @ x = budget that minimises Σ importance² / (precision + x).

    It is max(level * importance / √costs - precision, 0), at the level that spends the budget.
    """
    slope = importance / np.sqrt(costs)
    order = np.argsort(precision / slope)
    level = np.min((budget + (costs * precision)[order].cumsum()) / (costs * slope)[order].cumsum())
    added = np.maximum(level * slope - precision, 0)
    added[order[0]] += not added.any()  # a budget so small that it was lost in rounding
    return added
