"""Score tests: the log Bayes factor of each further parent of a column, without fitting it.

One product of the residuals with the features of all columns gives every score. Those of a
candidate are first made orthogonal to the present parents' features, as in linear regression.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import BLANK, Array
from ihh_er.base.cases import Cases
from ihh_er.regression.bayes_factors import log_bayes_factors, of_each
from ihh_er.regression.features import MOST_AS_CHILD, Features
from ihh_er.regression.fit import Fit, Task
from ihh_er.regression.likelihood import inverse_root, uncorrelated
from ihh_er.regression.model import indicators

_MOST_COUNTED = 1 << 24  # pairs of states at once: 128 MB
_RIDGE = 1.0  # rows, which keep a Gram matrix of collinear features invertible


class Residuals(NamedTuple):
    """A column's features less what its conditional expects, over the task's design effect."""

    values: Array  # (rows, p), each times its row's weight
    covariance: Array  # (p, p), within one row
    usual_sd: Array  # (p,)

    @classmethod
    def of(cls, task: Task, states: Array, means: Array, margin: Array) -> "Residuals":
        """From the expected features of each row, and the expected rows in each state.

        A row whose state is BLANK has none, and its means are 0.
        """
        phi, weights = task.child.as_child, task.cases.each
        covariance = ((phi.T * margin) @ phi - (means.T * weights) @ means) / task.cases.total
        values = (phi[states] - means) * (weights * (states != BLANK) / task.design_effect)[:, None]
        return cls(values, covariance / task.design_effect, task.usual_sd)

    @classmethod
    def of_fit(cls, fit: Fit) -> "Residuals":
        task, (*_, margin, means) = fit.task, fit.likelihood.evaluate(fit.at)
        by_state = margin[fit.classes.of_state] * fit.classes.shares_within
        return cls.of(task, task.cases.rows[task.name], means[fit.group_of], by_state)


class ScoreTest:
    """For any of these columns as the child, and any as its parents.

    Attributes:
        positions: Of each column's features among those of all.
        squares: The sum of squares of each centred feature.
    """

    def __init__(self, features: Mapping[str, Features], cases: Cases) -> None:
        # A blank is each column's first state here, and its features are the mean's.
        self._cases = Cases({name: cases.rows[name] - BLANK for name in features}, cases.weights)
        self._features, self._sizes = features, {name: x.states + 1 for name, x in features.items()}
        self._in_state = indicators(list(self._cases.rows.values()), list(self._sizes.values()))
        self._blanks = np.cumsum([0, *self._sizes.values()])[:-1]
        self._widths = [x.size for x in features.values()]
        spans = itertools.pairwise(itertools.accumulate(self._widths, initial=0))
        self.positions = dict(zip(features, itertools.starmap(np.arange, spans), strict=True))
        # Centring the features would fill in their matrix, so it is done on the products instead.
        values, states, lengths = zip(*(x.nonzeros for x in features.values()), strict=True)
        states = np.concatenate(states) + np.repeat(self._blanks + 1, list(map(len, states)))
        cells = np.concatenate(values), states, np.concatenate([[0], *lengths]).cumsum()
        self._uncentred = sparse.csr_array(cells, (sum(self._widths), self._in_state.shape[0]))
        counts = self._in_state @ cases.each
        known = (np.add.reduceat(counts, self._blanks) - counts[self._blanks]).repeat(self._widths)
        self._means = self._uncentred @ counts / np.where(known, known, 1)
        self.squares = self._uncentred.power(2) @ counts - known * self._means**2
        self._counts = dict(zip(features, np.split(counts, self._blanks[1:]), strict=True))
        self._grams, self._crosses = dict[str, Array](), dict[str, Array]()

    def _basis(self, name: str) -> Array:
        """Shape (states, features): a column's centred features."""
        column = self._features[name]
        return column.matrix * column.usual_sd - self._means[self.positions[name]]

    def gram(self, name: str) -> Array:
        """The Gram matrix of a column's centred features."""
        if name not in self._grams:
            basis = self._basis(name)
            self._grams[name] = (basis.T * self._counts[name][1:]) @ basis
        return self._grams[name]

    def correlate(self, values: Array) -> Array:
        """Shape (all features, q): their product with `values`."""
        return self._by_feature(self._in_state @ values.astype(np.float32))

    def _by_feature(self, by_state: Array) -> Array:
        totals = np.add.reduceat(by_state, self._blanks, dtype=float) - by_state[self._blanks]
        return self._uncentred @ by_state - self._means[:, None] * totals.repeat(self._widths, 0)

    def _product_with(self, name: str) -> Array:
        """From the counts of pairs of states, so that it is exact."""
        if name not in self._crosses:
            states, basis = self._cases.rows[name], self._basis(name)
            by_state = np.zeros((self._in_state.shape[0], basis.shape[1]))
            step = max(_MOST_COUNTED // len(by_state), 1)
            for first in range(0, len(basis), step):
                part = basis[first : first + step]
                codes = (states - first).clip(0, len(part) + 1)  # the ends hold the other states
                counts = self._cases.counts_against(self._sizes, codes, len(part) + 2)
                by_state += counts[:, 1:-1] @ part
            self._crosses[name] = self._by_feature(by_state)
        return self._crosses[name]

    def cross(self, names: Collection[str]) -> tuple[Array, Array]:
        """The Gram matrix's columns for these columns' features, and those features' positions."""
        positions = np.concatenate([self.positions[name] for name in names])
        return np.hstack(list(map(self._product_with, names))), positions

    def support(self, residuals: Residuals, weights: Mapping[str, Array]) -> dict[str, float]:
        """The log Bayes factor of each parent that has these fitted weights, given the others.

        With P the inverse of the parents' Gram matrix and s their scores, a parent j has what is
        left of its own Gram matrix in 1 / P[j, j], and of its scores in (P s)[j] / P[j, j]. To
        first order, taking the parent out of the fit would add its effect to the residuals.
        """
        if not weights:
            return {}
        information, directions = uncorrelated(residuals.covariance, residuals.usual_sd)
        cross, positions = self.cross(weights)
        whiten = _whitening(cross[positions])
        solved = whiten @ (whiten.T @ self.correlate(residuals.values)[positions])
        parts, start = [], 0
        for name, fitted in weights.items():
            span, start = slice(start, start + len(fitted)), start + len(fitted)
            left = np.linalg.inv(whiten[span] @ whiten[span].T)
            gram = left - _RIDGE * np.eye(len(fitted))
            effect = fitted / self._features[name].usual_sd[:, None] @ residuals.covariance
            parts.append((gram[None], ((left @ solved[span] + gram @ effect) @ directions)[None]))
        return dict(zip(weights, _log_factors(parts, information), strict=True))


class Scores:
    """The features' scores, less the part that some parents' features account for."""

    def __init__(self, test: ScoreTest, residuals: Residuals, present: Collection[str]) -> None:
        self._test = test
        self._information, directions = uncorrelated(residuals.covariance, residuals.usual_sd)
        self._scores = test.correlate(residuals.values) @ directions
        self._root = np.zeros((len(self._scores), 0))  # of the part of the Gram matrix taken out
        if present:
            self.take_out(present)

    def take_out(self, names: Collection[str]) -> None:
        """One block step of a Cholesky factorization."""
        cross, positions = self._test.cross(names)
        cross -= self._root @ self._root[positions].T
        whiten = _whitening(cross[positions])
        step = cross @ whiten
        self._scores = self._scores - step @ (whiten.T @ self._scores[positions])
        self._root = np.hstack([self._root, step])

    def shortlist(self, names: Sequence[str], most: int) -> list[str]:
        """The most promising as one more parent, were each one's features uncorrelated."""
        if len(names) <= most:
            return list(names)
        positions = [self._test.positions[name] for name in names]
        used, starts = np.concatenate(positions), np.cumsum([0, *map(len, positions[:-1])])
        squares = (self._test.squares - np.einsum("fj,fj->f", self._root, self._root))[used].clip(0)
        information = np.outer(squares.astype(np.float32), self._information.astype(np.float32))
        each = of_each(self._scores[used].astype(np.float32), information, 1.0)
        promise = np.add.reduceat(np.maximum(each, 0).sum(1), starts)
        return [names[i] for i in np.sort(np.argsort(-promise, kind="stable")[:most])]

    def log_factors(self, names: Sequence[str]) -> dict[str, float]:
        """For each as one more parent. Those with equally many features are worked out together."""
        test, parts = self._test, []

        def width(name: str) -> int:
            return len(test.positions[name])

        in_order = sorted(names, key=width)
        for _, group in itertools.groupby(in_order, width):
            alike = list(group)
            positions = np.array([test.positions[name] for name in alike])
            grams, root = np.array([test.gram(name) for name in alike]), self._root[positions]
            parts.append((grams - root @ root.mT, self._scores[positions]))
        by_name = dict(zip(in_order, _log_factors(parts, self._information), strict=True))
        return {name: by_name[name] for name in names}


def _whitening(gram: Array) -> Array:
    return inverse_root(gram, np.full(len(gram), _RIDGE**-0.5))


def _log_factors(parts: Sequence[tuple[Array, Array]], information: Array) -> list[float]:
    """For each of some stacks of columns, from their Gram matrices and their scores."""
    if not parts:
        return []
    arrays, sizes = [], []
    for grams, scores in parts:
        spread, axes = grams.diagonal(0, 1, 2), np.eye(grams.shape[1])
        if grams.shape[1] <= MOST_AS_CHILD:  # the indicators of more labels are nearly orthogonal
            spread, axes = np.linalg.eigh(grams)
        rotated = np.maximum(spread, 0)[..., None] * information
        arrays.append((axes.mT @ scores, rotated, scores, axes**2 @ rotated))
        sizes += [scores[0].size] * len(scores)
    flat = [np.concatenate(x, axis=None, dtype=np.float32) for x in zip(*arrays, strict=True)]
    starts = np.cumsum([0, *sizes[:-1]])
    return log_bayes_factors(flat[0], flat[1], (flat[2], flat[3]), starts).tolist()
