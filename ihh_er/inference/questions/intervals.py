"""The spread of an estimate, by the method that the network's `Uncertainty` calls for."""

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.inference.questions import notes, release_noise
from ihh_er.inference.questions.corrections import corrections
from ihh_er.inference.questions.estimate import Estimate
from ihh_er.inference.questions.sampled import can_sample, parameter_rows, sampled_answer
from ihh_er.inference.questions.spread import Spread, of_parameters, of_rows
from ihh_er.network.uncertainty import Posterior, ReleaseNoise, RowCounts

_QUICK = 100_000  # cells of arithmetic for one draw, so that the fewest draws take half a second
_BEARABLE = 5 * _QUICK
_ENOUGH_FOR_DELTA = 400  # effective samples in a group, which give its variance to about 7%


def spreads_of(estimate: Estimate) -> tuple[list[Spread], list[str]]:
    """Those that the interval is to span, with any notes on what they rest on.

    There is the network's own, and one for each pair table that bears on the question. Where the
    question is about that pair alone, the table counts its very rows and is all that is needed.
    """
    net, question = estimate[:2]
    effect = max(net.design_effects.get(name, 1) for name in question.targets)
    is_learned = net.uncertainty.allows_for_missing_edges
    spreads = [
        _of_effective_rows(corrected, effect) if is_learned else of_rows(corrected, rows / effect)
        for corrected, rows in corrections(estimate)
    ]
    if spreads and len(question.targets + question.conditions) == 2 and not question.evidence.cut:
        return spreads, []
    spread, remarks = _of_network(estimate, effect)
    return [spread, *spreads], remarks


def _of_network(estimate: Estimate, effect: float) -> tuple[Spread, list[str]]:
    net, question, problem = estimate[:3]
    match net.uncertainty:
        case ReleaseNoise(privacy) if privacy.accuracy:
            return release_noise.spread_of(estimate, privacy, privacy.accuracy)
        case RowCounts() if not _rests_on_draws(estimate):
            return _of_effective_rows(estimate, effect), []
        case Posterior(mean_effects=effects) if _is_survey_mean(estimate):
            return _of_effective_rows(estimate, effects[question.targets[0]]), []
    if estimate.sampled:
        return of_rows(estimate, parameter_rows(net, question, problem, estimate.sampled)), []
    rows = _by_delta_method(estimate)
    spread = of_parameters(estimate) if rows is None else of_rows(estimate, rows)
    return spread, notes.on_unreached_rows(net, question, problem)


def _of_effective_rows(estimate: Estimate, design_effect: float) -> Spread:
    return of_rows(estimate, estimate.share_of_rows() * estimate.net.rows / design_effect)


def _is_survey_mean(estimate: Estimate) -> bool:
    """Whether it is about one column in all rows, under a design, with no cell of it filled in."""
    net, name = estimate.net, estimate.question.targets[0]
    if name not in net.mean_effects or estimate.question.targets[1:] + estimate.question.conditions:
        return False
    has_blanks = net.reading is not None and name in net.reading.blanks
    is_filled = has_blanks and not net.columns[name].has_blank_state
    return not is_filled and not _rests_on_draws(estimate)


def _rests_on_draws(estimate: Estimate) -> bool:
    """Whether the user gave posterior draws of every parameter that bears on the answer."""
    net, question, problem = estimate[:3]
    if not any(family.is_drawn for family in net.families.values()):
        return False
    names = problem.requisite(question.targets, question.by)
    return all(net.families[name].is_drawn for name in names)


def _by_delta_method(estimate: Estimate) -> Array | None:
    """The rows behind an exact answer for which draws would be slow, if samples can tell them.

    Where draws would be very slow, a group with too few samples is as sure as a count of its rows.
    """
    net, question, problem = estimate[:3]
    cost = problem.cost + problem.logits
    if not problem.logits or cost <= _QUICK or not can_sample(question):
        return None
    sampled = sampled_answer(net, question, problem.active)
    is_enough = (sampled.effective >= _ENOUGH_FOR_DELTA) | ~estimate.is_answered
    if is_enough.all():
        return parameter_rows(net, question, problem, sampled)
    if cost <= _BEARABLE:
        return None
    counted = estimate.share_of_rows() * net.rows / net.design_effects.get(question.targets[0], 1)
    return np.where(is_enough, parameter_rows(net, question, problem, sampled), counted)
