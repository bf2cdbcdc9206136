"""Finding a regression's single index, by robust canonical correlation."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from ihh_er.base.arrays import Array
from ihh_er.regression.bayes_factors import VERY_STRONG, log_bayes_factor
from ihh_er.regression.design import Index
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Fit
from ihh_er.regression.likelihood import uncorrelated
from ihh_er.regression.model import one_hot
from ihh_er.schema.binning import ranges_of
from ihh_er.schema.column import Column
from ihh_er.schema.spec import ColumnSpec

_FEWEST_GROUPS, _MOST_GROUPS = 100, 3_000  # that the direction is found on
_ROUNDS = 4  # of reweighting
_CAUCHY = 6  # 2.4 sds, squared: such weights lose 5% of the efficiency under normal errors
_POINTS = 10_000  # to one sd of the index


def find_index(fit: Fit) -> Index | None:
    """The best single index, if the fit's residuals support a curve along it."""
    psi = fit.likelihood.psi
    if len(fit.parents) < 2 or not fit.task.child.smooth.size or psi.size < _FEWEST_GROUPS:
        return None
    slopes = _direction(fit)
    if slopes is None:
        return None
    effects = fit.design.effects(slopes[:, None] * _POINTS)
    points = [np.round(np.clip(x[:, 0], -1e7, 1e7)).astype(np.int32) for x in effects]
    totals = sum(part[states] for part, states in zip(points, psi.groups, strict=True))
    totals = np.asarray(totals, float)
    if fit.task.cut:
        ranges = fit.task.cut(totals[fit.group_of])
    else:
        ranges = ranges_of(totals, ColumnSpec(step=1.0), weights=fit.likelihood.totals)
    low, high = ranges.bounds
    cuts = np.ceil((high[:-1] + low[1:]) / 2).astype(np.int32)
    features = Features.of(Column("index", "number", ranges=ranges), ranges.counts)
    index = Index(np.concatenate(points), cuts, features)
    return index if _support(fit, index) > VERY_STRONG else None


def _direction(fit: Fit) -> Array | None:
    """The sum of the parents' features that best follows some sum of the child's trends.

    It is scaled to an sd of 1. Rows that are far from the line count for less, so that a few errors
    of entry do not blur a link that is otherwise exact.
    """
    likelihood = fit.likelihood
    used = slice(None, None, -(-likelihood.psi.size // _MOST_GROUPS))
    psi = fit.design.matrix([states[used] for states in likelihood.psi.groups])[:, 1:]
    rows = likelihood.totals[used]
    is_trend = ~fit.task.child.is_curved[: likelihood.phi.shape[1]]
    trends = likelihood.observed[used][:, is_trend] / np.maximum(rows, 1e-9)[:, None]
    ridge = np.concatenate([10 / parent.usual_sd**2 for parent in fit.design.parents])
    weights, noise = rows.astype(float), 1.0
    for _ in range(_ROUNDS):
        x, y = (values - weights @ values / weights.sum() for values in (psi, trends))
        cross, scatter = x.T @ (y.T * weights).T, (y.T * weights) @ y + 1e-3 * np.eye(y.shape[1])
        scaled = x * np.sqrt(weights)[:, None]
        slopes = linalg.solve(scaled.T @ scaled + np.diag(noise * ridge), cross, assume_a="pos")
        direction = linalg.eigh(cross.T @ slopes, scatter / weights.sum())[1][:, -1]
        errors = ((y - x @ slopes) @ direction) ** 2
        noise = float(np.median(errors)) * 2 + 1e-6  # a squared normal has half its mean as median
        weights = rows / (1 + errors / (_CAUCHY * noise))
    spread = np.sqrt(np.average((x @ slopes @ direction) ** 2, weights=rows))
    return slopes @ direction / spread if spread > 1e-6 else None


def _support(fit: Fit, index: Index) -> float:
    """The log Bayes factor for the part of the index's features that ψ does not already span."""
    likelihood, sketch, design = fit.likelihood, fit.sketch, replace(fit.design, index=index)
    basis, roots = index.features.matrix * index.features.usual_sd, np.sqrt(sketch.totals)[:, None]
    psi = sketch.psi.dense * roots
    added = (basis[design.source_states(sketch.psi.groups)[-1]] * roots).astype(psi.dtype)
    projection = np.linalg.solve(psi.T @ psi + np.eye(psi.shape[1]), psi.T @ added)
    added -= psi @ projection.astype(psi.dtype)
    spread, axes = np.linalg.eigh(added.T @ added / sketch.totals.sum())
    variances, directions = uncorrelated(likelihood.covariance(fit.at), fit.task.usual_sd)
    in_state = one_hot(design.source_states(likelihood.psi.groups)[-1], len(basis)).T
    scores = basis.T @ (in_state @ likelihood.residuals(fit.at))
    scores -= projection.T @ likelihood.evaluate(fit.at).gradient.weights
    scores = axes.T @ scores @ directions
    information, effect = np.outer(np.maximum(spread, 0), variances), fit.task.design_effect
    return float(log_bayes_factor(scores.ravel() / effect, information.ravel() / effect))
