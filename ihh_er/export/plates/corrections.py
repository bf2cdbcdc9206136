"""What a sparse regression leaves out: weak effects, and the shape of a value drawn as a change."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ihh_er.base.arrays import Array, rounded
from ihh_er.export.contents import DAY
from ihh_er.export.plates.conditional import Conditional, Tilt, Trend, pick
from ihh_er.export.plates.scale import Known
from ihh_er.export.plates.trace import RIVALS, Site
from ihh_er.regression.bayes_factors import STRONG

# The prior is worth this many rows for each weight, or events if the child is a label. A trend is
# then kept nearly whole where the rows are many, and cannot learn rare cases by heart.
_ROWS_PER_WEIGHT = 3.0
_NEWTON_STEPS, _CURVATURE_ROWS = 3, 4_000
_COARSE_CELLS, _MOST_CELLS, _SCALINGS = 32, 4_096, 5


def _all_masses(conditional: Conditional, known: Known) -> Array:
    """Shape (states, rows)."""
    rows = np.arange(known.size)
    blocks = conditional.blocks(known.size)
    return np.hstack([conditional.masses(known.take(rows[block])).T for block in blocks])


class _Tilted(NamedTuple):
    log_likelihood: float
    probabilities: Array  # (states, rows)


def trend_of(
    conditional: Conditional, known: Known, parents: tuple[str, ...], states: Array
) -> Trend:
    """The posterior mode of a ridge regression on all of the parents, with the rest held fixed."""
    x, contrasts = known.contrasts(parents), conditional.scale.contrasts
    centre = x.mean(1, keepdims=True)
    x = np.vstack([np.ones_like(x[:1]), x - centre])
    masses, rows = _all_masses(conditional, known), np.arange(known.size)
    counts = np.bincount(states, minlength=len(masses))

    def tilted(weights: Array) -> _Tilted:
        logits = contrasts.T @ (weights.astype(np.float32) @ x)
        mass = masses * np.exp(logits.clip(-20, 20, out=logits), out=logits)
        mass /= mass.sum(0)
        return _Tilted(float(np.log(mass[states, rows] + 1e-30).sum(dtype=float)), mass)

    weights = np.zeros((len(contrasts), len(x)))
    current = tilted(weights)
    variances = (
        contrasts**2 @ current.probabilities - (contrasts @ current.probabilities) ** 2
    ).clip(0)
    # In these units a row of a rare label is a fraction of an event, and a number's row is whole.
    worth = contrasts.max(1) ** 2 if conditional.scale.is_label else variances.mean(1)
    precision = np.outer(_ROWS_PER_WEIGHT * len(x) * worth + 1e-3, np.arange(len(x)) > 0) + 1e-3
    some = slice(None, None, -(-known.size // _CURVATURE_ROWS))
    curvatures = [
        (x[:, some] * v[some]) @ x[:, some].T * (v.sum() / (v[some].sum() + 1e-20))
        for v in variances
    ]
    roots = [
        linalg.cho_factor(h + np.diag(p + 1e-5 * h.diagonal().max()), check_finite=False)
        for h, p in zip(curvatures, precision, strict=True)
    ]
    size = 1.0
    for _ in range(_NEWTON_STEPS):
        residuals = contrasts[:, states] - contrasts @ current.probabilities
        gradient = residuals @ x.T - precision * weights
        step = np.array([linalg.cho_solve(*pair) for pair in zip(roots, gradient, strict=True)])
        if np.sum(step * gradient) < 0.1:  # twice the gain that is left
            break
        moved = weights + size * step
        trial, price = tilted(moved), np.sum(precision * (moved**2 - weights**2)) / 2
        if trial.log_likelihood - price > current.log_likelihood:
            weights, current = moved, trial
        else:
            size /= 3
    balance = np.log((counts + 0.1) / (current.probabilities.sum(1) + 0.1))
    intercepts = balance + (weights[:, 0] - weights[:, 1:] @ centre[:, 0]) @ contrasts
    return Trend(parents, rounded(intercepts, 5), rounded(weights[:, 1:], 4))


def rivals_of(conditional: Conditional, site: Site, known: Known) -> Array:
    """Shape (rows, RIVALS): values as they would be drawn for these rows, before any tilt."""
    rng = np.random.default_rng(0)
    states = pick(_all_masses(conditional, known).T, rng.random((known.size, RIVALS)))
    return site.values(conditional.scale.values(states, rng), conditional.is_change)


def tilts_of(site: Site, values: Array, rivals: Array) -> tuple[Tilt, ...]:
    """Weights under which one of each row's rivals is distributed as the values are.

    From coarse cells to fine, each set is kept if the rows differ from it by more than chance. Its
    weights have a gamma prior with the spread that they show, and come by iterative scaling.
    """
    tilts, weights = [], ((rivals >= site.low) & (rivals <= site.high)) + 1e-9
    for tilt in _untilted(site, values):
        cells, size = tilt.cells(rivals), len(tilt.weights)
        observed = np.bincount(tilt.cells(values), minlength=size)

        def expected(weights: Array, cells: Array = cells, size: int = size) -> Array:
            shares = weights / weights.sum(1, keepdims=True)
            return np.bincount(cells.ravel(), shares.ravel(), size)

        before = expected(weights)
        excess = np.sum((observed - before) ** 2 - observed - before / RIVALS)
        if excess <= STRONG * np.sqrt(2 * np.sum(before**2)):  # so many standard errors
            continue
        prior, factors = np.sum(before**2) / excess, tilt.weights
        for _ in range(_SCALINGS):
            factors = (
                factors
                * (observed + prior)
                / (expected(weights * factors[cells]) + prior * factors)
            )
        tilts.append(Tilt(tilt.period, tilt.edges, rounded(factors, 3)))
        weights = weights * factors[cells]
    return tuple(tilts)


def _untilted(site: Site, values: Array) -> Iterator[Tilt]:
    def even(period: float, edges: Array) -> Tilt:
        return Tilt(period, edges, np.ones(len(edges) + 1))

    if site.cycle:
        yield even(site.cycle, np.arange(0, site.cycle, DAY if site.cycle > DAY else 3600)[1:])
    levels = np.arange(1, _COARSE_CELLS) / _COARSE_CELLS
    yield even(0, np.unique(np.quantile(values, levels, method="lower")) - site.step / 2)
    step = DAY if site.cycle == DAY else site.step
    if step and np.ptp(values) <= _MOST_CELLS * step:
        ticks = np.arange(values.min() // step, values.max() // step + 1)[1:]
        yield even(0, rounded(ticks * step - site.step / 2, 12))
