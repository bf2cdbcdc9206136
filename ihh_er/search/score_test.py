"""Score tests: the evidence for each further parent of a column, without fitting it.

One product of the residuals with the features of all columns gives every score. Those of a
candidate are first made orthogonal to the present parents' features, as in linear regression.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import linalg, sparse

from ihh_er.base.arrays import BLANK, Array, Rows, length
from ihh_er.families.features import Features
from ihh_er.fitting.evidence import evidence
from ihh_er.fitting.likelihood import uncorrelated
from ihh_er.fitting.residuals import Residuals

_RIDGE = 1.0  # rows


class ScoreTest:
    """For any of these columns as the child, and any as its parents.

    Args:
        threshold: The log Bayes factor that `select` asks of a candidate.
    """

    def __init__(self, features: Mapping[str, Features], rows: Rows, threshold: float = 0) -> None:
        self._threshold = threshold
        self._rows, self._bases, self.spans, self.squares = rows, {}, {}, {}
        in_state, start = [], 0
        for name, own in features.items():
            known = np.flatnonzero(rows[name] != BLANK)
            cells = np.ones(len(known), np.float32), (rows[name][known], known)
            in_state.append(sparse.csr_array(cells, (len(own.counts), length(rows))))
            counts = in_state[-1].sum(1)
            basis = (own.matrix - counts @ own.matrix / max(len(known), 1)) * own.usual_sd
            self._bases[name], self.squares[name] = basis, (basis.T * counts) @ basis
            self.spans[name] = slice(start, start := start + basis.shape[1])
        self._in_state = sparse.vstack(in_state, "csc")
        self._state_starts = np.cumsum([len(basis) for basis in self._bases.values()])[:-1]
        self.cross = functools.cache(self._cross)

    def correlate(self, values: Array) -> Array:
        """The product of every column's features with `values`: shape (all features, q)."""
        sums = np.split(self._in_state @ values.astype(np.float32), self._state_starts)
        return np.vstack(
            [basis.T @ own for basis, own in zip(self._bases.values(), sums, strict=True)]
        )

    def _cross(self, name: str) -> Array:
        states = self._rows[name]
        product = self.correlate(self._bases[name][states] * (states != BLANK)[:, None])
        product[self.spans[name]] = self.squares[name]
        return product

    def evidence(
        self, residuals: Residuals, present: Iterable[str], candidates: Iterable[str]
    ) -> dict[str, float]:
        """The log Bayes factor for each candidate, as one more parent beside those `present`."""
        scores = _Scores(self, residuals, present)
        return {name: scores.evidence(name) for name in candidates}

    def select(
        self, residuals: Residuals, present: Iterable[str], candidates: Sequence[str], most: int
    ) -> dict[str, float]:
        """Up to `most` candidates whose evidence, each given those before it, is enough."""
        scores, chosen = _Scores(self, residuals, present), dict[str, float]()
        left = list(candidates)
        while left and len(chosen) < most:
            found = {name: scores.evidence(name) for name in left}
            best = max(found, key=found.__getitem__)
            if found[best] <= self._threshold:
                break
            chosen[best] = found[best]
            scores.take_out(best)
            left = [name for name in left if name != best and found[name] > 0]
        return chosen


class _Scores:
    """The scores of all features, less the part that some parents' features account for."""

    def __init__(self, test: ScoreTest, residuals: Residuals, present: Iterable[str]) -> None:
        self._test = test
        self._information, directions = uncorrelated(residuals.covariance, residuals.usual_sd)
        self._scores = test.correlate(residuals.values) @ directions
        self._root = np.zeros((len(self._scores), 0))  # of the part of the Gram matrix taken out
        for name in present:
            self.take_out(name)

    def _left_over(self, name: str) -> tuple[Array, Array]:
        """The eigenvalues and vectors of the Gram matrix of what is new in a column's features."""
        root = self._root[self._test.spans[name]]
        spread, axes = linalg.eigh(self._test.squares[name] - root @ root.T, check_finite=False)
        return np.maximum(spread, 0), axes

    def take_out(self, name: str) -> None:
        """One block step of a Cholesky factorization."""
        span, (spread, axes) = self._test.spans[name], self._left_over(name)
        whiten = axes / np.sqrt(spread + _RIDGE)
        step = (self._test.cross(name) - self._root @ self._root[span].T) @ whiten
        self._scores = self._scores - step @ (whiten.T @ self._scores[span])
        self._root = np.hstack([self._root, step])

    def evidence(self, name: str) -> float:
        spread, axes = self._left_over(name)
        scores = self._scores[self._test.spans[name]]
        singly = scores.ravel(), np.outer(axes**2 @ spread, self._information).ravel()
        information = np.outer(spread, self._information).ravel()
        return float(evidence((axes.T @ scores).ravel(), information, singly))
