"""Score tests: the log Bayes factor of each further parent of a column, without fitting it.

One product of the residuals with the features of all columns gives every score. Those of a
candidate are first made orthogonal to the present parents' features, as in linear regression.
"""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import BLANK, Array
from ihh_er.base.cases import Cases
from ihh_er.regression.bayes_factors import log_bayes_factors
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Fit, Task
from ihh_er.regression.likelihood import inverse_root, uncorrelated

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
        task, (margin, means) = fit.task, fit.likelihood.expectation(fit.at)
        by_state = margin[fit.classes.of_state] * fit.classes.shares_within
        return cls.of(task, task.cases.rows[task.name], means[fit.group_of], by_state)


class ScoreTest:
    """For any of these columns as the child, and any as its parents.

    Attributes:
        positions: Of each column's features among those of all.
        grams: The Gram matrix of each column's centred features.
    """

    def __init__(self, features: Mapping[str, Features], cases: Cases) -> None:
        self._features, self._weights = features, cases.each
        self._in_state = {n: _in_state(cases.rows[n], x.states) for n, x in features.items()}
        self._in_any_state = sparse.vstack(list(self._in_state.values()), "csc")
        self._bases, self.positions, self.grams, means, start = {}, {}, {}, [], 0
        for name, column in features.items():
            counts = self._in_state[name] @ self._weights
            means.append(counts @ column.matrix / (counts.sum() or 1) * column.usual_sd)
            self._bases[name] = basis = column.matrix * column.usual_sd - means[-1]
            self.grams[name] = (basis.T * counts) @ basis
            self.positions[name] = np.arange(start, start + column.size)
            start += column.size
        # Centring the features would fill in their matrix, so it is done on the products instead.
        uncentred = [sparse.coo_array((x.matrix * x.usual_sd).T) for x in features.values()]
        self._uncentred = sparse.block_diag(uncentred, "csr")
        self._first_states = np.cumsum([0, *(x.states for x in features.values())])[:-1]
        self._sizes, self._means = [x.size for x in features.values()], np.concatenate(means)
        self._cross = functools.cache(self._product_with)

    def correlate(self, values: Array) -> Array:
        """The product of every column's features with `values`: shape (all features, q)."""
        return self._by_feature(self._in_any_state @ values.astype(np.float32))

    def _by_feature(self, by_state: Array) -> Array:
        totals = np.add.reduceat(by_state, self._first_states, dtype=float).repeat(self._sizes, 0)
        return self._uncentred @ by_state - self._means[:, None] * totals

    def _product_with(self, name: str) -> Array:
        """From the counts of pairs of states, so that it is exact."""
        weighted = self._in_state[name] @ sparse.diags_array(self._weights)
        return self._by_feature(self._in_any_state @ weighted.T @ self._bases[name])

    def cross(self, names: Collection[str]) -> tuple[Array, Array]:
        """The Gram matrix's columns for these columns' features, and those features' positions."""
        positions = np.concatenate([self.positions[name] for name in names])
        return np.hstack(list(map(self._cross, names))), positions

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
    """The scores of all features, less the part that some parents' features account for."""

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

    def log_factors(self, names: Sequence[str]) -> dict[str, float]:
        """For each as one more parent. Those with equally many features are worked out together."""
        test, parts = self._test, []

        def width(name: str) -> int:
            return len(test.positions[name])

        in_order = sorted(names, key=width)
        for _, group in itertools.groupby(in_order, width):
            alike = list(group)
            positions = np.array([test.positions[name] for name in alike])
            grams, root = np.array([test.grams[name] for name in alike]), self._root[positions]
            parts.append((grams - root @ root.mT, self._scores[positions]))
        by_name = dict(zip(in_order, _log_factors(parts, self._information), strict=True))
        return {name: by_name[name] for name in names}


def _in_state(states: Array, size: int) -> sparse.csr_array:
    """Shape (states, rows). A blank is in none."""
    known = np.flatnonzero(states != BLANK)
    cells = np.ones(len(known), np.float32), (states[known], known)
    return sparse.csr_array(cells, (size, len(states)))


def _whitening(gram: Array) -> Array:
    return inverse_root(gram, np.full(len(gram), _RIDGE**-0.5))


def _log_factors(parts: Sequence[tuple[Array, Array]], information: Array) -> list[float]:
    """For each of some stacks of columns, from their Gram matrices and their scores."""
    if not parts:
        return []
    arrays, sizes = [], []
    for grams, scores in parts:
        spread, axes = np.linalg.eigh(grams)
        rotated = np.maximum(spread, 0)[..., None] * information
        arrays.append((axes.mT @ scores, rotated, scores, axes**2 @ rotated))
        sizes += [scores[0].size] * len(scores)
    flat = [np.concatenate(stacks, axis=None) for stacks in zip(*arrays, strict=True)]
    starts = np.cumsum([0, *sizes[:-1]])
    return log_bayes_factors(flat[0], flat[1], (flat[2], flat[3]), starts).tolist()
