"""Looking for the parents that a score test cannot see, in all columns at once.

A score test asks whether a column has a broad effect of its own. That misses a column whose one
rare label matters, and two columns whose effect changes sign from one group to the other.
"""

import copy
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, subsample
from ihh_er.base.cases import Cases
from ihh_er.regression.bayes_factors import STRONG
from ihh_er.regression.exceptions import FEWEST_ROWS, MOST_CELLS, Runs, Tally, log_candidates
from ihh_er.regression.features import Features
from ihh_er.regression.fit import ENOUGH_ROWS, Fit, Task
from ihh_er.regression.model import indicators, one_hot

# Bounds on the work.
_RUNS_OF_CHILD = 256
_MOST_ROWS = 150_000  # more than a score test needs, since what is looked for is rare
# All pairs of contrasts are first ranked on as many rows as so many products allow, and the best
# are then tested on all. In the fewest rows, a correlation of 0.1 is 4.5 standard errors.
_MOST_PRODUCTS, _FEWEST_RANKED, _TESTED = 2e8, 2_000, 32


class Prediction(NamedTuple):
    """What a conditional expects of each row.

    Attributes:
        runs: Shape (rows, runs): the probability of each run of the child's states.
        contrasts: Shape (rows, q): the mean of each of the child's contrasts.
    """

    task: Task
    runs: Array
    contrasts: Array

    @staticmethod
    def functions(child: Features) -> Array:
        """Shape (states, runs + q): those of the child's state whose means are needed."""
        run = _runs_of_child(child)
        return np.hstack([run[:, None] == np.arange(run[-1] + 1), child.contrasts])

    @classmethod
    def of(cls, task: Task, means: Array) -> "Prediction":
        """From each row's means of the `functions`."""
        return cls(task, *np.hsplit(means, [-task.child.contrasts.shape[1]]))

    @classmethod
    def of_fit(cls, fit: Fit, cases: Cases) -> "Prediction":
        fit = fit if fit.task.cases is cases else fit.with_cases(cases)
        classes = fit.classes
        in_class = one_hot(classes.of_state, len(classes.examples), classes.shares_within).T
        means = fit.likelihood.means_of(fit.at, in_class @ cls.functions(fit.task.child))
        return cls.of(fit.task, means[fit.group_of])


class Screen:
    """For any of these columns as the child, and any as its parents."""

    def __init__(self, features: Mapping[str, Features], cases: Cases) -> None:
        self.cases = cases = cases.at_most(_MOST_ROWS)
        self._features, self._paired = features, subsample(len(cases), ENOUGH_ROWS)
        in_runs = {name: x.runs.take(cases.rows[name]) for name, x in features.items()}
        sizes = [x.runs[-1] + 1 for x in features.values()]
        ends = np.cumsum(sizes)
        self._runs = dict(zip(features, map(np.arange, ends - sizes, ends), strict=True))
        self._by_run = Cases(in_runs, cases.weights)
        self._in_run = indicators(list(in_runs.values()), sizes)
        contrasts = sum(x.contrasts.shape[1] for x in features.values())
        most = max(int(_MOST_PRODUCTS / contrasts**2), _FEWEST_RANKED)
        self._ranked = subsample(len(cases), min(most, ENOUGH_ROWS))
        self._contrasts = {
            name: x.contrasts.T.astype(np.float32).take(cases.rows[name][self._ranked], 1)
            for name, x in features.items()
        }

    def of(self, cases: Cases) -> "Screen":
        """For the same rows with more columns, which may be children."""
        screen = copy.copy(self)
        screen.cases = cases
        return screen

    def by_exception(self, prediction: Prediction, names: Sequence[str]) -> dict[str, float]:
        """For each column, the log odds of its best exception, as against all that were tried."""
        task, k = prediction.task, prediction.runs.shape[1]
        factors = dict.fromkeys(names, -math.inf)
        names = [name for name in names if len(self._runs[name]) * k <= MOST_CELLS]
        if not names:
            return factors
        sizes, runs = {x: len(self._runs[x]) for x in names}, [self._runs[x] for x in names]
        outcomes = _runs_of_child(task.child)[task.cases.rows[task.name]]
        weighted = np.multiply(prediction.runs, task.cases.each[:, None], dtype=np.float32)
        tables = (
            self._by_run.counts_against(sizes, outcomes, k),
            (self._in_run @ weighted)[np.concatenate(runs)],
        )
        (down, owner, candidates), across = _runs_of_each(list(sizes.values())), Runs.of(k)
        observed, expected = (down.sums(x / float(task.design_effect), 0) for x in tables)
        rows = observed.sum(1)
        used = np.flatnonzero(rows >= FEWEST_ROWS)
        observed, expected = (_sums_in_runs(x[used]) for x in (observed, expected))
        tally = Tally(observed, expected, rows[used, None].astype(np.float32))
        i, j = np.nonzero(tally.may_reach(4 * STRONG))
        tally = Tally(observed[i, j].astype(float), expected[i, j].astype(float), rows[used[i]])
        odds = tally.log_bayes_factor() - candidates[used[i]]
        odds -= log_candidates((across.stops - across.starts)[j], k) + math.log(len(names))
        best = np.full(len(names), -np.inf)
        np.maximum.at(best, owner[used[i]], odds)
        return factors | dict(zip(names, best.tolist(), strict=True))

    def best_pair(
        self, prediction: Prediction, present: Collection[str], absent: Sequence[str]
    ) -> tuple[list[str], float]:
        """The absent columns of the product that best explains the residuals, and its log odds.

        The variance of a score is taken from its own terms, so that a few odd rows cannot pass.
        """
        task, names, some = prediction.task, [*absent, *present], self._paired
        terms = [(name, i) for name in names for i in range(len(self._contrasts[name]))]
        owner = np.repeat(range(len(names)), [len(self._contrasts[name]) for name in names])
        is_tried = owner[owner < len(absent), None] < owner
        if not is_tried.any():
            return [], -math.inf
        x = np.concatenate([self._contrasts[name] for name in names])
        residuals = task.child.contrasts[task.cases.rows[task.name]] - prediction.contrasts
        weights, bests = task.cases.each, []
        tried = is_tried.sum() * residuals.shape[1]
        price = math.log(task.cases.total) / 2 + math.log(tried)  # by BIC
        # A pair that could pay that in all rows shows at least a quarter of it in the ranked ones.
        least = price / 2 * task.design_effect * min(len(self._ranked) / len(some), 1)

        @functools.cache
        def values(term: int) -> Array:
            name, i = terms[term]
            return self._features[name].contrasts[:, i].take(task.cases.rows[name][some])

        for residual in residuals.T:
            promise = _promise_of_pairs(x, (weights * residual)[self._ranked], len(is_tried))
            best = np.flatnonzero((promise > least) & is_tried)
            best = best[np.argsort(-promise.take(best))[:_TESTED]]
            pairs = [divmod(i, len(x)) for i in best.tolist()]
            if not pairs:
                continue
            products = np.array([values(i) * values(j) for i, j in pairs]) * residual[some]
            z_squared = (products @ weights[some]) ** 2 / (products**2 @ weights[some] + 1e-9)
            bests.append((float(z_squared.max()), pairs[z_squared.argmax()]))
        z_squared, pair = max(bests, default=(0, ()))
        absent_ones = [terms[i][0] for i in pair if owner[i] < len(absent)]
        return absent_ones, z_squared / task.design_effect / 2 - price


def _promise_of_pairs(x: Array, residual: Array, first: int) -> Array:
    """Shape (first, all): about the squared z of each product of two rows of `x` with the residual.

    The variance is what two unrelated contrasts would have, and a few rows' more, so that rare
    labels that meet by chance do not lead.
    """
    residual = residual.astype(np.float32)
    # A matrix times its own transpose takes half the work.
    scaled = x * np.sqrt(np.abs(residual))
    above, below = (scaled.compress(side, 1) for side in (residual > 0, residual < 0))
    scores = above @ above.T - below @ below.T
    squares = residual**2 + 1e-12
    each = x**2 @ squares
    return scores[:first] ** 2 / (np.outer(each[:first], each / squares.sum()) + 4 * squares.max())


def _runs_of_child(child: Features) -> Array:
    """Each state's run. Those of a long list of labels are merged too."""
    return child.runs // math.ceil((child.runs[-1] + 1) / _RUNS_OF_CHILD)


def _runs_of_each(sizes: Sequence[int]) -> tuple[Runs, Array, Array]:
    """For columns with their states end to end: the runs, their columns, and `log_candidates`."""
    firsts, runs = np.cumsum([0, *sizes]), list(map(Runs.of, sizes))
    owner = np.repeat(range(len(sizes)), [len(x.starts) for x in runs])
    starts, stops = (np.concatenate(ends) + firsts[owner] for ends in zip(*runs, strict=True))
    return Runs(starts, stops), owner, log_candidates(stops - starts, np.array(sizes)[owner])


def _sums_in_runs(table: Array) -> Array:
    """The sums over `Runs.of` the last axis, in float32. Each width's come from the last one's."""
    levels = [table.astype(np.float32)]
    while (size := levels[-1].shape[1]) > 2:
        pairs = levels[-1][:, ::2].copy()
        pairs[:, : size // 2] += levels[-1][:, 1::2]
        levels.append(pairs)
    return np.hstack(levels)
