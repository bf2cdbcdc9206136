"""What a sparse regression leaves out: weak effects, and the shape of a value drawn as a change."""

import functools
from collections.abc import Iterator

import numpy as np

from ihh_er.base.arrays import Array, rounded
from ihh_er.export.contents import DAY
from ihh_er.export.plates.conditional import Conditional, Tilt, Trend, pick
from ihh_er.export.plates.scale import Known, Scale
from ihh_er.export.plates.trace import RIVALS, Site
from ihh_er.regression.lbfgs import minimum
from ihh_er.regression.likelihood import inverse_root

# The prior of a weak effect has an sd of 0.05 sds, which is worth 400 rows. It is also worth two
# rows for each weight, or two events if the child is a label, so no rare case is learned by heart.
# On generated tables of 300 rows, less would leave the stand-in nearer to the real rows.
_PRIOR_ROWS, _ROWS_PER_WEIGHT = 400, 2
_STEPS, _TOLERANCE, _CURVATURE_ROWS = 6, 0.3, 4_000
_COARSE_CELLS, _MOST_CELLS, _SCALINGS = 32, 4_096, 5
_MOST_LOGIT = 20


def _all_masses(conditional: Conditional, known: Known) -> Array:
    """Shape (states, rows)."""
    rows = np.arange(known.size)
    blocks = conditional.blocks(known.size)
    return np.hstack([conditional.masses(known.take(rows[block])).T for block in blocks])


def trend_of(
    conditional: Conditional,
    known: Known,
    parents: tuple[str, ...],
    states: Array,
    allowed: Array | None,
) -> Trend:
    """The posterior mode of a ridge regression on all of the parents, with the rest held fixed.

    The regression has learned to avoid what is not `allowed`, and a draw then avoids it again. So
    the intercepts give back to each state the share that this would cost it.
    """
    masses = _all_masses(conditional, known)
    masses /= masses.sum(0)
    counts, intercepts = masses.sum(1), np.zeros(len(masses))
    if allowed is not None:
        masses *= allowed.T + np.float32(1e-6)
        masses, intercepts = _balanced(masses, counts, 2 * _SCALINGS)
    if not parents:
        return Trend((), rounded(intercepts, 5), np.zeros((0, 0)))
    x = known.contrasts(parents)
    centre = x.mean(1)
    x = np.vstack([np.ones_like(x[:1]), x - centre[:, None]])
    weights, masses = _ridge(conditional.scale, masses, x, states)
    intercepts += _balanced(masses, counts, 2)[1]
    intercepts += (weights[:, 0] - weights[:, 1:] @ centre) @ conditional.scale.contrasts
    return Trend(parents, rounded(intercepts, 5), rounded(weights[:, 1:], 4))


def _balanced(masses: Array, counts: Array, scalings: int) -> tuple[Array, Array]:
    """Probabilities with these totals for the states, by iterative scaling, and the log factors."""
    factors = np.ones(len(counts), np.float32)
    for _ in range(scalings):
        totals = factors * (masses @ (1 / (factors @ masses)))
        factors *= (counts + 0.5) / (totals + 0.5)
    masses *= factors[:, None]
    return masses / masses.sum(0), np.log(factors, dtype=float)


def _ridge(scale: Scale, masses: Array, x: Array, states: Array) -> tuple[Array, Array]:
    """The weights, of shape (the child's contrasts, those of x), and the tilted probabilities."""
    contrasts, rows = scale.contrasts, x.shape[1]
    variances = (contrasts**2 @ masses - (contrasts @ masses) ** 2).clip(0)
    # In these units a row of a rare label is a fraction of an event, and a number's row is whole.
    worth = contrasts.max(1) ** 2 if scale.is_label else variances.mean(1)
    worth = _ROWS_PER_WEIGHT * len(x) * worth + _PRIOR_ROWS * variances.mean(1)
    precision = np.outer(worth, np.arange(len(x)) > 0) + 1e-3
    some = slice(None, None, -(-rows // _CURVATURE_ROWS))
    roots = np.array(
        [
            inverse_root((x[:, some] * v) @ x[:, some].T * (rows / len(v)), p**-0.5)
            for v, p in zip(variances[:, some], precision + 1, strict=True)
        ]
    )
    observed = contrasts[:, states] @ x.T

    def weights_at(point: Array) -> Array:
        return np.einsum("qij,qj->qi", roots, point.reshape(precision.shape))

    @functools.lru_cache(1)  # the last that is tried is nearly always the result
    def tilted(point: tuple[float, ...]) -> Array:
        logits = contrasts.T @ (weights_at(np.array(point)).astype(np.float32) @ x)
        return masses * np.exp(logits.clip(-_MOST_LOGIT, _MOST_LOGIT, out=logits), out=logits)

    def loss(point: Array) -> tuple[float, Array]:
        weights = weights_at(point)
        mass = tilted(tuple(point)) if point.any() else masses
        totals = mass.sum(0)
        gradient = (contrasts @ mass / totals) @ x.T - observed + precision * weights
        value = np.log(totals).sum(dtype=float) + np.sum(
            weights * (precision * weights / 2 - observed)
        )
        return value, np.einsum("qij,qi->qj", roots, gradient).ravel()

    mode, _ = minimum(loss, precision.size, _TOLERANCE, _STEPS)
    return weights_at(mode), tilted(tuple(mode))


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
        if excess <= np.sqrt(2 * np.sum(before**2)):  # its standard error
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

    for cycle in site.cycles:
        yield even(cycle, np.arange(0, cycle, DAY if cycle > DAY else 3600)[1:])
    levels = np.arange(1, _COARSE_CELLS) / _COARSE_CELLS
    yield even(0, np.unique(np.quantile(values, levels, method="lower")) - site.step / 2)
    step = DAY if site.cycles else site.step
    if step and np.ptp(values) <= _MOST_CELLS * step:
        ticks = np.arange(values.min() // step, values.max() // step + 1)[1:]
        yield even(0, rounded(ticks * step - site.step / 2, 12))
