"""Independent Dirichlet distributions, one for each row of a table."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array

# The first three say where the series saves time, and were set by hand.
_FAINT = 0.02  # a concentration whose gamma variate is nearly always negligible
_MANY_CELLS, _MOSTLY = 5_000, 0.5  # in the table, and a share of its cells or rows
_DEPTH = 6  # the terms left out of a faint cell's series hold exp(-_DEPTH) of its mean, at most
_LIGHTEST_ROW = 0.99  # one pseudo-row, less rounding; under it the remainder could outweigh a row
_DEEPEST = 50  # exp(-50) is lost in float64 beside 1, and far smaller numbers are slow


class _Split(NamedTuple):
    """Concentrations as a firm part and a faint one. Their variates add up."""

    firm: Array  # the flat positions of the cells that have a firm part
    row: Array  # their rows
    concentration: Array  # their firm parts
    faint: Array  # every cell's faint part, flat
    horizon: float  # the last arrival that is drawn
    remainder: Array  # (rows,): the mean that the series leave out of one cell


class Dirichlet:
    """A row is a vector of Gamma(concentration) variates over their sum.

    In a large table most cells have no count, and only a sliver of the prior. Those are drawn
    together from the series Gamma(a) = Σ E exp(-T / a), where each E is exponential and the T are
    the arrivals of a unit Poisson process (Bondesson 1982). Only early arrivals matter, and most
    cells have none, so the work follows the cells that have counts.
    """

    def __init__(self, concentration: Array) -> None:
        self.concentration = concentration

    def draw(self, rng: np.random.Generator, n: int) -> Array:
        """Shape (rows, k, n)."""
        if not self._split:
            return self._by_cell(rng, n)
        drawn = self._by_series(self._split, rng, n)
        drawn[self._is_light] = Dirichlet(self.concentration[self._is_light])._by_cell(rng, n)
        return drawn

    @cached_property
    def _is_light(self) -> Array:
        return self.concentration.sum(1) < _LIGHTEST_ROW

    def _by_cell(self, rng: np.random.Generator, n: int) -> Array:
        alpha = self.concentration[..., None]
        gamma = rng.standard_gamma(alpha, (*alpha.shape[:2], n))
        totals = gamma.sum(1, keepdims=True)
        if not totals.all():  # In the limit of a tiny concentration, one label has all the mass.
            row, _, draw = np.nonzero(totals == 0)
            race = rng.exponential(size=alpha[row].shape) / alpha[row]
            gamma[row, race[..., 0].argmin(1), draw] = totals[row, 0, draw] = 1
        return np.divide(gamma, totals, out=gamma)

    @cached_property
    def _split(self) -> _Split | None:
        alpha = self.concentration
        if alpha.size < _MANY_CELLS or self._is_light.mean() > _MOSTLY:
            return None
        if (alpha < _FAINT).mean() < _MOSTLY:
            return None
        faint = alpha - np.floor(alpha)  # which leaves a count of 1 as an exponential, and quick
        faint[faint >= _FAINT] = 0
        firm, horizon = np.flatnonzero(alpha > faint), _DEPTH * faint.max()
        rest = alpha.take(firm) - faint.take(firm)
        np.maximum(faint, 1e-300, out=faint)
        remainder = (faint * np.exp(-np.minimum(horizon / faint, _DEEPEST))).mean(1)
        return _Split(firm, firm // alpha.shape[1], rest, faint.ravel(), horizon, remainder)

    def _by_series(self, split: _Split, rng: np.random.Generator, n: int) -> Array:
        rows, k = self.concentration.shape
        drawn = np.empty((n, rows, k))
        for table in drawn:
            variates = rng.standard_gamma(split.concentration)
            arrived = rng.integers(table.size, size=rng.poisson(split.horizon * table.size))
            decay = split.horizon * rng.random(len(arrived)) / split.faint[arrived]
            terms = rng.standard_exponential(len(arrived)) * np.exp(-np.minimum(decay, _DEEPEST))
            totals = np.bincount(split.row, variates, rows) + k * split.remainder
            totals += np.bincount(arrived // k, terms, rows)
            table[:] = (split.remainder / totals)[:, None]
            table.ravel()[split.firm] = (variates + split.remainder[split.row]) / totals[split.row]
            np.add.at(table.ravel(), arrived, terms / totals[arrived // k])
        return drawn.transpose(1, 2, 0)
