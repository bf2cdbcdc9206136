"""What a sparse regression leaves out: weak effects, and the shape of a value drawn as a change."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, rounded
from ihh_er.export.contents import DAY
from ihh_er.export.gate import Gate
from ihh_er.export.learning.density import folded
from ihh_er.export.plates.conditional import Conditional, Tilt, Trend, pick
from ihh_er.export.plates.predictors import Predictors
from ihh_er.export.plates.scale import Scale
from ihh_er.export.plates.trace import CANDIDATES, CYCLES, Site
from ihh_er.regression.lbfgs import minimum
from ihh_er.regression.likelihood import inverse_root

# The prior of a weak effect has an sd of 0.05 sds, which is worth 400 rows. It is also worth two
# rows for each weight, or two events if the child is a label, so no rare case is learned by heart.
# On generated tables of 300 rows, less would leave the stand-in nearer to the real rows.
_PRIOR_ROWS, _ROWS_PER_WEIGHT = 400, 2
_OF_A_HINT = 10  # times that sd, which leaves a prior that is worth a few rows
_STEPS, _TOLERANCE, _CURVATURE_ROWS = 6, 0.3, 4_000
_COARSE_CELLS, _MOST_CELLS, _SCALINGS = (6, 32), 4_096, 5
_MOST_LOGIT = 20
_FIXED = 1e4  # times the rows: the precision of a weight that stays at 0
_CLEAR = 2  # standard errors


def _all_masses(conditional: Conditional, known: Predictors) -> Array:
    """Returns a conditional's masses for all the rows, with the shape (states, rows)."""
    rows = np.arange(known.size)
    blocks = conditional.blocks(known.size)
    return np.hstack([conditional.masses(known.take(rows[block])).T for block in blocks])


class TrainingRows(NamedTuple):
    """The rows that a conditional was fitted to, with the state that each has."""

    known: Predictors
    states: Array
    gate: Gate


def with_trend(
    conditional: Conditional,
    rows: TrainingRows,
    parents: Mapping[str, bool],
    allowed: Array | None,
    excess: Array,
) -> Conditional:
    """Adds a ridge regression on all of the parents to a conditional, and new intercepts.

    These give each state the share that the scale expects, since the rows' own shares would lean
    toward them. The regression has also learned to avoid what is not `allowed`, and a draw then
    avoids it again, so they give back to each state the share that this would cost it.

    Args:
        parents: Whether each was made for this part, and so may well have more than a weak effect.
        allowed: Shape (rows, states), or None if all are.
        excess: The rows in each state, less those that the scale expects.
    """
    scale, regression, weights = conditional.scale, conditional.regression, np.zeros((0, 0))
    masses = _all_masses(conditional, rows.known)
    masses /= masses.sum(0)
    counts = masses.sum(1, dtype=float)
    wanted = np.maximum(counts - excess, scale.counts * counts.sum() / scale.counts.sum() / 2)
    wanted = wanted if regression else counts
    intercepts = np.log(wanted / counts)
    masses *= np.exp(intercepts, dtype=np.float32)[:, None]
    if allowed is not None:
        masses *= allowed.T + np.float32(1e-6)
    masses, factors = _balanced(masses, wanted, 2 * _SCALINGS)
    intercepts += factors
    if parents:
        x = rows.known.contrasts(tuple(parents))
        centre = x.mean(1)
        x = np.vstack([np.ones_like(x[:1]), x - centre[:, None]])
        is_free = rows.gate.passes_pairs(scale.contrasts.T[rows.states] > 0, x.T > 0)
        widths = [len(rows.known.scales[name].contrasts) for name in parents]
        sds = np.where(np.repeat(list(parents.values()), widths), _OF_A_HINT, 1)
        weights, masses = _ridge(scale, masses, x, rows.states, is_free, sds)
        intercepts += _balanced(masses, wanted, 2)[1]
        intercepts += (weights[:, 0] - weights[:, 1:] @ centre) @ scale.contrasts
    if regression:  # whose own would still show the rows' shares
        regression = replace(regression, intercepts=rounded(regression.intercepts + intercepts, 5))
        intercepts = np.zeros(1)
    trend = Trend(tuple(parents), rounded(intercepts, 5), rounded(weights[:, 1:], 4))
    return replace(conditional, regression=regression, trend=trend)


def _balanced(masses: Array, counts: Array, scalings: int) -> tuple[Array, Array]:
    """Scales probabilities to these totals for the states, and returns the log factors too."""
    factors = np.ones(len(counts), np.float32)
    for _ in range(scalings):
        totals = factors * (masses @ (1 / (factors @ masses)))
        factors *= (counts + 0.5) / (totals + 0.5)
    masses *= factors[:, None]
    return masses / masses.sum(0), np.log(factors, dtype=float)


def _ridge(
    scale: Scale, masses: Array, x: Array, states: Array, is_free: Array, sds: Array
) -> tuple[Array, Array]:
    """Returns the weights, as (the child's contrasts, those of x), and the tilted probabilities.

    The first row of x is constant. `sds` are those of the others' priors, as against the usual one.
    """
    contrasts, rows = scale.contrasts, x.shape[1]
    variances = (contrasts**2 @ masses - (contrasts @ masses) ** 2).clip(0)
    # In these units a row of a rare label is a fraction of an event, and a number's row is whole.
    worth = contrasts.max(1) ** 2 if scale.is_label else variances.mean(1)
    worth = _ROWS_PER_WEIGHT * len(x) * worth + _PRIOR_ROWS * variances.mean(1)
    precision = np.outer(worth, np.append(0, sds**-2.0)) + 1e-3
    is_free = is_free | (np.arange(len(x)) == 0)
    precision[~is_free] = _FIXED * rows
    some = slice(None, None, -(-rows // _CURVATURE_ROWS))
    roots = np.array(
        [
            inverse_root((x[:, some] * v) @ x[:, some].T * (rows / len(v)), p**-0.5)
            for v, p in zip(variances[:, some], precision + 1, strict=True)
        ]
    )
    observed = contrasts[:, states] @ x.T

    def weights_at(point: Array) -> Array:
        return is_free * np.einsum("qij,qj->qi", roots, point.reshape(precision.shape))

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
        return value, np.einsum("qij,qi->qj", roots, is_free * gradient).ravel()

    mode, _ = minimum(loss, precision.size, _TOLERANCE, _STEPS)
    return weights_at(mode), tilted(tuple(mode))


def candidates_of(conditional: Conditional, site: Site, known: Predictors) -> Array:
    """Draws values for these rows before any tilt, with the shape (rows, CANDIDATES)."""
    rng = np.random.default_rng(0)
    states = pick(_all_masses(conditional, known).T, rng.random((known.size, CANDIDATES)))
    return site.values(conditional.scale.values(states, rng), conditional.is_change)


def tilts_of(site: Site, values: Array, candidates: Array, gate: Gate) -> tuple[Tilt, ...]:
    """Finds weights under which one of each row's candidates is distributed as the values are.

    From coarse cells to fine, each set is kept if the people differ from it by more than chance.
    Its weights have a gamma prior with the spread that they show, and come by iterative scaling.
    A cell has a weight only if enough people are in it, or would be by chance.
    """
    tilts, weights = [], ((candidates >= site.low) & (candidates <= site.high)) + 1e-9
    values = folded(values, site.low, site.high)
    for tilt in _untilted(site, candidates.clip(site.low, site.high)):
        cells, size = tilt.cells(candidates), len(tilt.weights)
        people = gate.holders(tilt.cells(values), size)
        each = len(values) / people.sum()  # the rows that a person has in one cell

        def expected(
            weights: Array, cells: Array = cells, size: int = size, each: float = each
        ) -> Array:
            shares = weights / weights.sum(1, keepdims=True)
            return np.bincount(cells.ravel(), shares.ravel(), size) / each

        before = expected(weights)
        is_own = gate.admits(np.maximum(people, before))
        observed = np.bincount(tilt.cells(values), minlength=size) / each * gate.admits(people)
        excess = is_own @ ((observed - before) ** 2 - observed - before / CANDIDATES)
        if excess <= _CLEAR * np.sqrt(2 * np.sum(before**2)):  # its standard error
            continue
        group = np.where(is_own, np.arange(size), size)  # the other cells share one weight
        observed = np.bincount(group, observed, size + 1)
        observed[-1] = len(values) / each - observed.sum()
        prior, factors = np.sum(before**2) / excess, np.ones(size + 1)
        for _ in range(_SCALINGS):
            now = np.bincount(group, expected(weights * factors[group][cells]), size + 1)
            factors = factors * (observed + prior) / (now + prior * factors)
        factors = rounded(factors[group], 2)
        is_edge = np.diff(factors) != 0
        tilts.append(Tilt(tilt.period, tilt.edges[is_edge], factors[np.append(True, is_edge)]))
        weights = weights * factors[cells]
    return tuple(tilts)


def _untilted(site: Site, candidates: Array) -> Iterator[Tilt]:
    """Yields flat tilts, whose edges come from the model's draws and so are no one's values."""

    def even(period: float, edges: Array) -> Tilt:
        return Tilt(period, edges, np.ones(len(edges) + 1))

    for cycle in site.cycles:
        yield even(cycle, np.linspace(0, cycle, CYCLES[cycle] + 1)[1:-1])
    for cells in _COARSE_CELLS:
        edges = np.quantile(candidates, np.arange(1, cells) / cells, method="lower")
        yield even(0, np.unique(edges) - site.step / 2)
    step = DAY if site.cycles else site.step
    if step and np.ptp(candidates) <= _MOST_CELLS * step:
        ticks = np.arange(candidates.min() // step, candidates.max() // step + 1)[1:]
        yield even(0, rounded(ticks * step - site.step / 2, 12))
