"""One regression's parents: forward selection by score tests, backward elimination, a screen."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.regression.bayes_factors import VERY_STRONG
from ihh_er.regression.fit import Effort, Fit, Task, optimized
from ihh_er.regression.regress import with_more_parents, with_terms
from ihh_er.regression.score_test import Residuals, Scores, ScoreTest
from ihh_er.regression.screen import Prediction, Screen

_PER_ROUND = 4  # parents that are added before the regression is fitted again
_SHORTLIST = 5 * _PER_ROUND  # candidates of one round, which get the exact test
_ROUGHLY = Effort(rounds=1, tolerance=1.0)  # a score test corrects for what is left, to first order


class Candidates(NamedTuple):
    """What one column may have as parents, and the log Bayes factor that a candidate needs."""

    required: Sequence[str]
    candidates: Sequence[str]
    most: int
    threshold: float


def next_parents(
    test: ScoreTest, residuals: Residuals, present: Sequence[str], allowed: Candidates, most: int
) -> dict[str, float]:
    """Up to `most` more parents, with the log Bayes factor of each given those before it."""
    left = [name for name in allowed.candidates if name not in present]
    room, chosen = min(most, allowed.most - len(present)), dict[str, float]()
    if not left or room < 1:
        return chosen
    if not (left := test.shortlist(residuals, left, _SHORTLIST)):
        return chosen
    scores = Scores(test, residuals, present, left)
    while left and len(chosen) < room:
        factors = scores.log_factors(left)
        best = max(factors, key=factors.__getitem__)
        if factors[best] <= allowed.threshold:
            break
        chosen[best] = factors[best]
        left = [name for name in left if name != best and factors[name] > 0]
        if left and len(chosen) < room:
            scores.take_out([best])
    return chosen


def select_parents(
    task: Task, start: Sequence[str], allowed: Candidates, test: ScoreTest, screen: Screen
) -> tuple[Fit, dict[str, float]]:
    """The fit on the chosen parents with its terms, and the log Bayes factor of each parent."""
    fit = _refitted(Fit.start(task), start)
    while chosen := next_parents(test, Residuals.of_fit(fit), fit.parents, allowed, _PER_ROUND):
        fit = _refitted(fit, [*fit.parents, *chosen])
    fit, log_factors = _pruned(fit, allowed, test)
    fit = with_terms(fit) if fit.parents else fit
    if screen.cases is task.cases and _nats_left(fit) < 2 * VERY_STRONG:
        return fit, log_factors  # no term could gain its price and the evidence that it needs
    prediction = Prediction.of_fit(fit, screen.cases)
    overlooked = overlooked_parents(screen, prediction, fit.parents, allowed)
    return with_more_parents(fit, list(overlooked)) if overlooked else fit, log_factors | overlooked


def _nats_left(fit: Fit) -> float:
    """The evidence that a perfect prediction of the child would add."""
    within_classes = fit.task.counts @ np.log(fit.classes.shares_within)
    return -(fit.likelihood.evaluate(fit.at).value + within_classes) / fit.task.design_effect


def overlooked_parents(
    screen: Screen, prediction: Prediction, present: Collection[str], allowed: Candidates
) -> dict[str, float]:
    """Those that act only through an exception or an interaction, with their log Bayes factors."""
    absent = [name for name in allowed.candidates if name not in present]
    room = min(allowed.most - len(present), _PER_ROUND)
    if not absent or room < 1:
        return {}
    pair, of_pair = screen.best_pair(prediction, present, absent)
    factors = screen.by_exception(prediction, absent)
    if len(pair) <= room:
        factors |= {name: max(of_pair, factors[name]) for name in pair}
    best = sorted(factors, key=factors.__getitem__, reverse=True)[:room]
    threshold = max(allowed.threshold, VERY_STRONG)
    return {name: factors[name] for name in best if factors[name] > threshold}


def _pruned(fit: Fit, allowed: Candidates, test: ScoreTest) -> tuple[Fit, dict[str, float]]:
    """Without the parents that later ones have made needless."""
    confirmed: dict[str, float] = {}
    while True:
        spans = zip(fit.parents, fit.design.spans, strict=True)
        weights = {parent: fit.at.weights[1:][span] for parent, span in spans}
        support = test.support(Residuals.of_fit(fit), weights) | confirmed
        doubted = [x for x in support if x not in allowed.required and support[x] <= 0]
        for weakest in sorted(doubted, key=support.__getitem__):
            without = _refitted(fit, [parent for parent in fit.parents if parent != weakest])
            # The first order misses an effect among rows of high variance, so test it properly.
            retrial, residuals = allowed._replace(candidates=[weakest]), Residuals.of_fit(without)
            confirmed |= next_parents(test, residuals, without.parents, retrial, 1)
            if weakest not in confirmed:
                fit = without
                break
        else:
            return fit, support | confirmed


def _refitted(fit: Fit, parents: Sequence[str]) -> Fit:
    return optimized(fit.with_parents(parents), _ROUGHLY)
