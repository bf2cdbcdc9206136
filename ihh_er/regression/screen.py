"""Looking for the parents that a score test cannot see, in all columns at once.

A score test asks whether a column has a broad effect of its own. That misses a column whose one
rare label matters, and two columns whose effect changes sign from one group to the other.
"""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, slices, subsample
from ihh_er.base.cases import Cases
from ihh_er.regression.bayes_factors import STRONG
from ihh_er.regression.exceptions import MOST_CELLS, Runs, Tally, log_candidates
from ihh_er.regression.features import Features
from ihh_er.regression.fit import ENOUGH_ROWS, Fit, Task
from ihh_er.regression.model import indicators, one_hot

# Bounds on the work. States are merged into so many runs, which are finer in a number's tails.
_RUNS_OF_NUMBER, _RUNS_OF_CHILD = 16, 256
_MOST_ROWS = 150_000  # more than a score test needs, since what is looked for is rare
_IN_CACHE = 4_096  # rows whose products are taken at once
_MOST_CONTRASTS = 3  # labels of a column in a product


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
        run = _run_of_state(child, _RUNS_OF_CHILD)
        return np.hstack([run[:, None] == np.arange(run[-1] + 1), _contrasts(child)])

    @classmethod
    def of(cls, task: Task, means: Array) -> "Prediction":
        """From each row's means of the `functions`."""
        return cls(task, *np.hsplit(means, [-_contrasts(task.child).shape[1]]))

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
        self._paired = some = subsample(len(cases), ENOUGH_ROWS)  # the rows for `best_pair`
        self._contrasts, self._runs, in_runs, start = {}, {}, {}, 0
        for name, column in features.items():
            run, states = _run_of_state(column, column.states), cases.rows[name]
            in_runs[name] = run.astype(states.dtype).take(states)
            self._contrasts[name] = _contrasts(column).T.astype(np.float32).take(states[some], 1)
            self._runs[name] = np.arange(start, start + run[-1] + 1)
            start += run[-1] + 1
        self._by_run = Cases(in_runs, cases.weights)
        self._in_run = indicators(list(in_runs.values()), list(map(len, self._runs.values())))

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
        outcomes = _run_of_state(task.child, _RUNS_OF_CHILD)[task.cases.rows[task.name]]
        weighted = np.multiply(prediction.runs, task.cases.each[:, None], dtype=np.float32)
        tables = (
            self._by_run.counts_against(sizes, outcomes, k),
            (self._in_run @ weighted)[np.concatenate(runs)],
        )
        (down, owner, candidates), across = _runs_of_each(list(sizes.values())), Runs.of(k)
        observed, expected = (
            across.sums(down.sums(x / float(task.design_effect), 0), 1) for x in tables
        )
        rows = down.sums(tables[0].sum(1) / task.design_effect, 0)
        i, j = np.nonzero(Tally(observed, expected, rows[:, None]).may_reach(4 * STRONG))
        odds = Tally(observed[i, j], expected[i, j], rows[i]).log_bayes_factor() - candidates[i]
        odds -= log_candidates((across.stops - across.starts)[j], k) + math.log(len(names))
        best = np.full(len(names), -np.inf)
        np.maximum.at(best, owner[i], odds)
        return factors | dict(zip(names, best.tolist(), strict=True))

    def best_pair(
        self, prediction: Prediction, present: Collection[str], absent: Sequence[str]
    ) -> tuple[list[str], float]:
        """The absent columns of the product that best explains the residuals, and its log odds.

        The variance of a score is taken from its own terms, so that a few odd rows cannot pass.
        """
        task, names, some = prediction.task, [*absent, *present], self._paired
        x = np.concatenate([self._contrasts[name] for name in names])
        owner = np.repeat(range(len(names)), [len(self._contrasts[name]) for name in names])
        is_tried = owner[owner < len(absent), None] < owner
        if not is_tried.any():
            return [], -math.inf
        residuals = _contrasts(task.child)[task.cases.rows[task.name]] - prediction.contrasts
        weights, bests = task.cases.each[some].astype(np.float32), []
        for residual in residuals[some].T.astype(np.float32):
            scores, variances = np.zeros((2, len(x), len(x)), np.float32)
            # A matrix times its own transpose takes half the work, so each sign has its own sum.
            for part in slices(len(residual), _IN_CACHE):
                for sign in (1, -1):
                    rows = part.start + np.flatnonzero(sign * residual[part] > 0)
                    scaled = x.take(rows, 1) * np.sqrt(weights[rows] * np.abs(residual[rows]))
                    scores += sign * (scaled @ scaled.T)
                    squares = scaled * scaled / np.sqrt(weights[rows] + 1e-30)
                    variances += squares @ squares.T
            z_squared = (scores**2 / (variances + 1e-9))[: len(is_tried)] * is_tried
            bests.append((float(z_squared.max()), divmod(int(z_squared.argmax()), len(x))))
        best, (i, j) = max(bests)
        price = math.log(task.cases.total) / 2 + math.log(is_tried.sum() * len(bests))  # by BIC
        pair = [names[column] for column in owner[[i, j]] if column < len(absent)]
        return pair, best / task.design_effect / 2 - price


def _run_of_state(column: Features, most_of_labels: int) -> Array:
    """Neighbouring states as one. A number's blank has a run of its own."""
    states = np.arange(column.states)
    if not column.ranges:
        return states // math.ceil(column.states / most_of_labels)
    recorded = column.ranges.size
    run = np.minimum(states, recorded - 1) // math.ceil(recorded / _RUNS_OF_NUMBER)
    return run + (states >= recorded)


def _contrasts(column: Features) -> Array:
    """Shape (states, q), centred: a number's normal score, or the commonest labels' indicators."""
    contrasts = column.matrix[:, : 1 if column.smooth.size else _MOST_CONTRASTS]
    return contrasts - column.counts @ contrasts / max(column.counts.sum(), 1)


def _runs_of_each(sizes: Sequence[int]) -> tuple[Runs, Array, Array]:
    """For columns with their states end to end: the runs, their columns, and `log_candidates`."""
    firsts, runs = np.cumsum([0, *sizes]), list(map(Runs.of, sizes))
    owner = np.repeat(range(len(sizes)), [len(x.starts) for x in runs])
    starts, stops = (np.concatenate(ends) + firsts[owner] for ends in zip(*runs, strict=True))
    return Runs(starts, stops), owner, log_candidates(stops - starts, np.array(sizes)[owner])
