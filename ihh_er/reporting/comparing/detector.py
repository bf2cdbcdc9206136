"""Boosted trees that try to tell synthetic rows from real ones, and what they tell them by."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from ihh_er.base.arrays import Array
from ihh_er.reporting.comparing.sides import FALSE_ALARM, Sides, Variable, coarse

FEWEST_PEOPLE = 30  # on each side. With fewer, only an AUC above 0.7 is clear of chance
_MOST_ROWS, _MOST_SHUFFLED = 5_000, 1_000  # of each side, and of a fold; they bound the time
_MOST_LABELS = 200  # of the 255 that the trees can take
_TOO_HIGH = 0.6  # an AUC. This and the next choose the page's words, and were set by hand
_TELLING = 0.2  # the share of the greatest loss of AUC from which a variable is named
_MOST_NAMED = 5


class Auc(NamedTuple):
    """The chance that one row outranks another, which is 0.5 if the two kinds are alike."""

    value: float
    error: float  # its standard error when they are
    tried: int = 1  # the detectors on its page

    @classmethod
    def of(cls, higher: Array, lower: Array) -> "Auc":
        """The Mann-Whitney statistic."""
        a, b = len(higher), len(lower)
        wins = pd.Series(np.append(higher, lower)).rank()[:a].sum() - a * (a + 1) / 2
        return cls(wins / (a * b), _error(a, b))

    @property
    def is_above_chance(self) -> bool:
        return self.value > 0.5 - ndtri(FALSE_ALARM / self.tried) * self.error

    @property
    def is_bad(self) -> bool:
        return self.is_above_chance and self.value > _TOO_HIGH


def _error(a: float, b: float) -> float:
    return ((a + b + 1) / (12 * a * b)) ** 0.5


class Detection(NamedTuple):
    """`clues` are the variables that give the rows away, the most telling first."""

    auc: Auc
    clues: list[str]


def _auc(trees: Any, x: Array, is_synthetic: Array) -> float:
    scores = trees.decision_function(x)
    return Auc.of(scores[is_synthetic], scores[~is_synthetic]).value


def _losses(trees: Any, x: Array, is_synthetic: Array) -> Array:
    """The AUC that is lost by shuffling each column."""
    whole, losses = _auc(trees, x, is_synthetic), []
    for column, original in zip(x.T, x.T.copy(), strict=True):
        column[:] = np.roll(original, 1)
        losses.append(whole - _auc(trees, x, is_synthetic))
        column[:] = original
    return np.array(losses)


@threadpool_limits.wrap(1, "openmp")  # on so few rows, more threads only wait for each other
def detection(sides: Sides, tried: int = 1) -> Detection | None:
    """By two-fold cross-validation, with each person in one fold. None if there are too few."""
    sides = sides.at_most(min(_MOST_ROWS, *map(len, sides.split(sides.people))))
    people = [pd.factorize(side)[0] for side in sides.split(sides.people)]
    if not sides.variables or min(x.max(initial=0) + 1 for x in people) < FEWEST_PEOPLE:
        return None
    order = np.random.default_rng(0).permutation(2 * len(people[0]))
    x = np.column_stack([_feature(variable) for variable in sides.variables])[order]
    is_synthetic, is_odd = order >= len(people[0]), np.concatenate(people)[order] % 2 == 1
    trees = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
    trees.set_params(categorical_features=[bool(variable.labels) for variable in sides.variables])
    even, odd = np.flatnonzero(~is_odd), np.flatnonzero(is_odd)
    fits = [clone(trees).fit(x[rows], is_synthetic[rows]) for rows in (even, odd)]
    held_out = _auc(fits[0], x[odd], is_synthetic[odd]), _auc(fits[1], x[even], is_synthetic[even])
    effective_people = [len(side) ** 2 / (np.bincount(side) ** 2).sum() for side in people]
    auc = Auc(float(np.mean(held_out)), _error(*effective_people), tried)
    if not auc.is_above_chance:
        return Detection(auc, [])
    losses = _losses(fits[0], x[odd[:_MOST_SHUFFLED]], is_synthetic[odd[:_MOST_SHUFFLED]])
    telling = [i for i in np.argsort(-losses)[:_MOST_NAMED] if losses[i] > _TELLING * losses.max()]
    return Detection(auc, [sides.variables[i].name for i in telling])


def _feature(variable: Variable) -> Array:
    """Ranks, with the blanks below all others."""
    if variable.labels:
        return coarse(variable.values, variable.values, True, _MOST_LABELS)
    return pd.factorize(variable.values, sort=True)[0]
