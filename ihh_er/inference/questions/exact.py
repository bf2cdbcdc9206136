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
    outer, views = question.by + question.adjust, question.views
    cells, recorded = problem.distribution(outcome, question.targets, outer), np.ones(1)
    for axis, name in enumerate(question.targets, len(outer)):
        cells = views[name].cells(cells, axis)
    cells = cells.reshape(*cells.shape[: len(outer)], -1, cells.shape[-1])
    if any(views[name].column.has_blank_state for name in question.targets):
        recorded = cells.sum(-2)
        with np.errstate(invalid="ignore"):
            cells = cells / recorded[..., None, :]

    def by_group(array: Array) -> Array:
        """Sums over the states of each group: shape (G, strata, ...)."""
        for axis, name in enumerate(question.by):
            array = views[name].cells(array, axis)[
                (slice(None),) * axis + (slice(len(views[name].labels)),)
            ]
        return array.reshape(math.prod(question.groups), -1, *array.shape[len(outer) :])

    if not (question.is_pooled or with_shares):
        return Answer(by_group(cells)[:, 0], np.ones(1), np.ones(1))
    mass = problem.shares(outcome, outer)
    weights = mass * np.nan_to_num(recorded)
    totals = by_group(weights)
    with np.errstate(all="ignore"):
        share, recorded = totals.sum(1), totals.sum(1) / by_group(mass).sum(1)
        if question.is_pooled:
            has_states, centre = question.view.column.has_states, np.nanmedian(cells[..., 0, :])
            linear = cells if has_states else _raw_moments(cells, centre)
            cells = by_group(np.nan_to_num(linear) * weights[..., None, :]) / totals[:, :, None]
            mix, share = adjusted_share(totals)
            cells = np.where(mix[:, None] > 0, cells * mix[:, None], 0).sum(1)
            cells = np.where(share[:, None] > 0, cells, np.nan)
            cells = cells if has_states else _mean_and_sd(cells, centre)
        else:
            cells = by_group(cells)[:, 0]
        return Answer(cells, recorded, share * np.exp(outcome.log_evidence()))


def _raw_moments(moments: Array, centre: float) -> Array:
    """The first and second moments about `centre`, which can be averaged."""
    mean, sd = moments[..., 0, :] - centre, moments[..., 1, :]
    return np.stack([mean, mean**2 + sd**2], -2)


def _mean_and_sd(raw: Array, centre: float) -> Array:
    mean = raw[..., 0, :]
    return np.stack([mean + centre, np.sqrt(np.maximum(raw[..., 1, :] - mean**2, 0))], -2)
