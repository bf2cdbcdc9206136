"""Score tests: the log Bayes factor of each further parent of a column, without fitting it.

One product of the residuals with the features of all columns gives a shortlist. Those on it are
made orthogonal to the present parents' features, as in linear regression, and then tested.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import BLANK, Array, spans_of
from ihh_er.base.cases import Cases
from ihh_er.regression.bayes_factors import log_bayes_factors, of_each
from ihh_er.regression.features import MOST_AS_CHILD, Features
from ihh_er.regression.fit import Fit, Task
from ihh_er.regression.likelihood import inverse_root, uncorrelated
from ihh_er.regression.model import indicators

_LEADING = 8  # directions of the child's features that a shortlist looks along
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

    def directions(self) -> tuple[Array, Array]:
        """The variances along uncorrelated directions, in rising order, and those directions."""
        return uncorrelated(self.covariance, self.usual_sd)


class ScoreTest:
    """For any of these columns as the child, and any as its parents.

    A blank has the mean of its column's features. All products come from counts of rows, in which
    states with the same features are one class.
    """

    def __init__(self, features: Mapping[str, Features], cases: Cases) -> None:
        self._features = features
        codes = {name: x.classes.of_state.take(cases.rows[name]) for name, x in features.items()}
        self._cases = Cases(codes, cases.weights)
        self._sizes = {name: len(x.classes.matrix) for name, x in features.items()}
        self._bases, self._crosses = dict[str, Array](), dict[tuple[str, str], Array]()

    def _basis(self, name: str) -> Array:
        """Shape (classes, features): a column's centred features."""
        if name not in self._bases:
            matrix = self._features[name].classes.matrix
            counts = self._cases.counts([name], [len(matrix)]).astype(float)
            basis = matrix - counts @ matrix / (counts[:BLANK].sum() or 1)
            basis[BLANK] = 0
            self._crosses[name, name], self._bases[name] = (basis.T * counts) @ basis, basis
        return self._bases[name]

    def gram(self, name: str) -> Array:
        """The Gram matrix of a column's features."""
        self._basis(name)
        return self._crosses[name, name]

    def cross(self, down: Sequence[str], name: str) -> Array:
        """The products of some columns' features with those of one."""
        basis = self._basis(name)
        if sizes := {x: self._sizes[x] for x in down if (x, name) not in self._crosses}:
            counts = self._cases.counts_against(sizes, self._cases.rows[name], len(basis))
            for other, block in zip(sizes, self._by_feature([*sizes], counts @ basis), strict=True):
                self._crosses[other, name] = block
        return np.concatenate([self._crosses[other, name] for other in down])

    def correlate(self, values: Array, names: Sequence[str]) -> Array:
        """The products of some columns' features with `values`, of shape (rows, any)."""
        by_class = self._indicators(names) @ values.astype(np.float32)
        return np.concatenate(self._by_feature(names, by_class))

    def _indicators(self, names: Collection[str]) -> sparse.csc_array:
        return indicators([self._cases.rows[x] for x in names], [self._sizes[x] for x in names])

    def _by_feature(self, names: Sequence[str], by_class: Array) -> list[Array]:
        spans = spans_of(self._sizes[name] for name in names)
        return [self._basis(x).T @ by_class[span] for x, span in zip(names, spans, strict=True)]

    @cached_property
    def _everything(self) -> "_AllColumns":
        in_class = self._indicators(self._features)
        return _AllColumns(self._features, in_class, self._cases.each)

    def shortlist(self, residuals: Residuals, names: Sequence[str], most: int) -> list[str]:
        """Up to `most` that show promise as one more parent, were all features uncorrelated."""
        if len(names) <= most:
            return list(names)
        promise = self._everything.promise(residuals)
        best = set(sorted(filter(promise.get, names), key=lambda name: -promise[name])[:most])
        return [name for name in names if name in best]

    def support(self, residuals: Residuals, weights: Mapping[str, Array]) -> dict[str, float]:
        """The log Bayes factor of each parent that has these fitted weights, given the others.

        With P the inverse of the parents' Gram matrix and s their scores, a parent j has what is
        left of its own Gram matrix in 1 / P[j, j], and of its scores in (P s)[j] / P[j, j]. To
        first order, taking the parent out of the fit would add its effect to the residuals.
        """
        if not (names := list(weights)):
            return {}
        information, directions = residuals.directions()
        whiten = _whitening(np.hstack([self.cross(names, name) for name in names]))
        solved, parts = whiten @ (whiten.T @ self.correlate(residuals.values, names)), []
        for name, span in zip(names, spans_of(map(len, weights.values())), strict=True):
            left = np.linalg.inv(whiten[span] @ whiten[span].T)
            gram = left - _RIDGE * np.eye(len(left))
            effect = weights[name] / self._features[name].usual_sd[:, None] @ residuals.covariance
            parts.append((gram[None], ((left @ solved[span] + gram @ effect) @ directions)[None]))
        return dict(zip(names, _log_factors(parts, information), strict=True))


class _AllColumns:
    """The features of all columns end to end, for one product with the residuals.

    Centring them would fill in their matrix, so that is done on the products instead.
    """

    def __init__(
        self, features: Mapping[str, Features], in_class: sparse.csc_array, weights: Array
    ) -> None:
        self._names, self._in_class = list(features), in_class
        self._widths = np.array([x.size for x in features.values()])
        sizes = np.array([len(x.classes.matrix) for x in features.values()])
        self._starts, self._blanks = sizes.cumsum() - sizes, sizes.cumsum() - 1
        values, classes, lengths = zip(
            *(x.classes.nonzeros for x in features.values()), strict=True
        )
        classes = np.concatenate(classes) + self._starts.repeat(list(map(len, classes)))
        cells = np.concatenate(values), classes, np.concatenate([[0], *lengths]).cumsum()
        self._uncentred = sparse.csr_array(cells, (self._widths.sum(), sizes.sum()))
        counts = in_class @ weights.astype(np.float32)
        self._means = self._uncentred @ counts / (self._totals(counts) + 1e-9)
        squares = self._uncentred.power(2) @ counts - self._totals(counts) * self._means**2
        self._squares = squares.clip(0).astype(np.float32)

    def _totals(self, by_class: Array) -> Array:
        """For each feature, the sum over the classes in which its column is not blank."""
        totals = np.add.reduceat(by_class, self._starts, dtype=float) - by_class[self._blanks]
        return totals.repeat(self._widths, 0)

    def promise(self, residuals: Residuals) -> dict[str, float]:
        """For each column, the sum of the log Bayes factors of its weights that are above 0."""
        information, directions = (x[..., -_LEADING:] for x in residuals.directions())
        by_class = self._in_class @ (residuals.values @ directions).astype(np.float32)
        scores = self._uncentred @ by_class - self._means[:, None] * self._totals(by_class)
        information = np.outer(self._squares, information.astype(np.float32))
        each = np.maximum(of_each(scores.astype(np.float32), information, 1.0), 0).sum(1)
        totals = np.add.reduceat(each, self._widths.cumsum() - self._widths)
        return dict(zip(self._names, totals.tolist(), strict=True))


class Scores:
    """Some candidates' scores, less the part that the present parents' features account for."""

    def __init__(
        self, test: ScoreTest, residuals: Residuals, present: Sequence[str], others: Sequence[str]
    ) -> None:
        self._test, self._names = test, [*present, *others]
        spans = spans_of(len(test.gram(name)) for name in self._names)
        self._spans = dict(zip(self._names, spans, strict=True))
        self._information, directions = residuals.directions()
        self._scores = test.correlate(residuals.values, self._names) @ directions
        self._root = np.zeros((len(self._scores), 0))  # of the part of the Gram matrix taken out
        if present:
            self.take_out(present)

    def take_out(self, names: Sequence[str]) -> None:
        """One block step of a Cholesky factorization."""
        positions = np.r_[*(self._spans[name] for name in names)]
        cross = np.hstack([self._test.cross(self._names, name) for name in names])
        cross -= self._root @ self._root[positions].T
        whiten = _whitening(cross[positions])
        step = cross @ whiten
        self._scores = self._scores - step @ (whiten.T @ self._scores[positions])
        self._root = np.hstack([self._root, step])

    def log_factors(self, names: Sequence[str]) -> dict[str, float]:
        """For each as one more parent. Those with equally many features are worked out together."""

        def width(name: str) -> int:
            return len(self._test.gram(name))

        in_order, parts = sorted(names, key=width), []
        for _, group in itertools.groupby(in_order, width):
            alike = list(group)
            spans = [self._spans[name] for name in alike]
            root, scores = (np.array([x[s] for s in spans]) for x in (self._root, self._scores))
            parts.append((np.array([*map(self._test.gram, alike)]) - root @ root.mT, scores))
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
