"""The answer to a question from a contraction, under the estimates or under a batch of draws."""

import math

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.inference.elimination.problem import Outcome, Problem
from ihh_er.inference.questions.question import Answer, Question, adjusted_share


def exact_answer(
    question: Question, problem: Problem, outcome: Outcome, with_shares: bool = True
) -> Answer:
    """Each array of the result has one more axis at its end, for the batch."""
    cells, recorded = _by_state(question, problem, outcome)
    if not (question.is_pooled or with_shares):
        return Answer(_by_group(question, cells)[:, 0], np.ones(1), np.ones(1))
    mass = problem.shares(outcome, question.by + question.adjust)
    weights = mass * np.nan_to_num(recorded)
    with np.errstate(all="ignore"):
        share = _by_group(question, weights).sum(1)
        recorded = share / _by_group(question, mass).sum(1)
        if question.is_pooled:
            cells, share = _pooled(question, cells, weights)
        else:
            cells = _by_group(question, cells)[:, 0]
        return Answer(cells, recorded, share * np.exp(outcome.log_evidence()))


def _by_state(question: Question, problem: Problem, outcome: Outcome) -> tuple[Array, Array]:
    """For each state of `by` and `adjust`: the cells, and the chance that a row records them."""
    outer, views = question.by + question.adjust, question.views
    cells = problem.distribution(outcome, question.targets, outer)
    for axis, name in enumerate(question.targets, len(outer)):
        cells = views[name].cells(cells, axis)
    cells = cells.reshape(*cells.shape[: len(outer)], -1, cells.shape[-1])
    if not any(views[name].column.has_blank_state for name in question.targets):
        return cells, np.ones(1)
    recorded = cells.sum(-2)
    with np.errstate(invalid="ignore"):
        return cells / recorded[..., None, :], recorded


def _by_group(question: Question, by_state: Array) -> Array:
    """Sums over the states of each group: shape (G, strata, ...)."""
    sums, outer = by_state, len(question.by + question.adjust)
    for axis, name in enumerate(question.by):
        view = question.views[name]
        labelled = (slice(None),) * axis + (slice(len(view.labels)),)
        sums = view.cells(sums, axis)[labelled]
    return sums.reshape(math.prod(question.groups), -1, *sums.shape[outer:])


def _pooled(question: Question, cells: Array, weights: Array) -> tuple[Array, Array]:
    """Each group's cells at a common mix of the strata, and its effective share of the rows."""
    has_states, centre = question.view.column.has_states, np.nanmedian(cells[..., 0, :])
    additive = np.nan_to_num(cells if has_states else _raw_moments(cells, centre))
    totals = _by_group(question, weights)
    by_stratum = _by_group(question, additive * weights[..., None, :]) / totals[:, :, None]
    mix, share = adjusted_share(totals)
    pooled = np.where(mix[:, None] > 0, by_stratum * mix[:, None], 0).sum(1)
    pooled = np.where(share[:, None] > 0, pooled, np.nan)
    return pooled if has_states else _mean_and_sd(pooled, centre), share


def _raw_moments(moments: Array, centre: float) -> Array:
    """The first and second moments about `centre`, which can be averaged."""
    mean, sd = moments[..., 0, :] - centre, moments[..., 1, :]
    return np.stack([mean, mean**2 + sd**2], -2)


def _mean_and_sd(raw: Array, centre: float) -> Array:
    mean = raw[..., 0, :]
    return np.stack([mean + centre, np.sqrt(np.maximum(raw[..., 1, :] - mean**2, 0))], -2)
