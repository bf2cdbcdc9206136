"""The log-likelihood of a regression, with its gradient and its curvature.

Rows with the same parents form a group. For G groups, K states, D features of the parents and p of
the child, ψ has the shape (G, D), φ (K, p), θ (K,) and W (D, p). The first column of ψ is 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from ihh_er.base.arrays import Array
from ihh_er.families.laplace import Laplace

_BLOCK = 1 << 17  # logits at once, so that they stay in the processor's cache
_RUN = 256  # groups whose outer products are held at once
_LEAST_LOGIT = -40  # smaller probabilities would be slow denormal numbers in float32


class Moments(NamedTuple):
    """What the present parameters expect of the child."""

    margin: Array  # (K,): the rows in each state
    means: Array  # (G, p): of φ in each group


class Likelihood:
    """Of `outcomes`, a sparse matrix (G, K) of the rows of each group in each state.

    A state that no row has gets a fraction of one, so that its intercept stays finite.
    """

    def __init__(self, psi: Array, phi: Array, outcomes: sparse.csr_array) -> None:
        self.psi, self.phi = psi, phi.astype(psi.dtype)
        totals, counts = outcomes.sum(1), outcomes.sum(0)
        unseen = counts < 1e-9
        extra = unseen / max(unseen.sum(), 2)
        shares = totals / totals.sum() if totals.any() else np.full(len(totals), 1 / len(totals))
        self.counts = counts + extra
        self.totals = (totals + shares * extra.sum()).astype(psi.dtype)
        self.observed = (outcomes @ phi + np.outer(shares, extra @ phi)).astype(psi.dtype)

    def _blocks(
        self, theta: Array, tilt: Array, step: int | None = None
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Runs of groups, with their probabilities, of shape (K, groups), and their log Z."""
        step, intercepts = step or max(_BLOCK // len(theta), 1), theta.astype(tilt.dtype)[:, None]
        for start in range(0, len(tilt), step):
            part = slice(start, start + step)
            logits = self.phi @ tilt[part].T
            logits += intercepts
            peak = logits.max(0)
            logits -= peak
            np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
            total = logits.sum(0)
            logits *= 1 / total
            yield part, logits, peak + np.log(total)

    def _tilt(self, weights: Array) -> Array:
        return self.psi @ weights.astype(self.psi.dtype)

    def evaluate(self, theta: Array, weights: Array) -> tuple[float, Moments]:
        """The log-likelihood, and what is expected."""
        tilt, margin = self._tilt(weights), np.zeros(len(theta))
        means, log_z = np.empty_like(tilt), np.empty_like(self.totals)
        for part, probabilities, own in self._blocks(theta, tilt):
            margin += probabilities @ self.totals[part]
            means[part], log_z[part] = probabilities.T @ self.phi, own
        by_group = np.einsum("gp,gp->g", self.observed, tilt) - self.totals * log_z
        return float(by_group.sum(dtype=float) + self.counts @ theta), Moments(margin, means)

    def residuals(self, expected: Moments) -> Array:
        """Shape (G, p): the observed sums of φ less the expected ones."""
        return self.observed - self.totals[:, None] * expected.means

    def covariance(self, expected: Moments) -> Array:
        """Shape (p, p): that of φ within a group, summed over the rows."""
        phi, means = self.phi.astype(float), expected.means.astype(float)
        return (phi.T * expected.margin) @ phi - (means.T * self.totals) @ means

    def variances(self, theta: Array, weights: Array, directions: Array) -> Array:
        """Shape (G, p): the variance of each group's sum of φ @ directions."""
        along = (self.phi @ directions).astype(self.psi.dtype)
        along -= self.counts @ along / self.counts.sum()
        powers, found = np.hstack([along, along**2]), np.empty_like(self.observed)
        for part, probabilities, _ in self._blocks(theta, self._tilt(weights)):
            mean, square = np.split(probabilities.T @ powers, 2, 1)
            found[part] = np.maximum(square - mean**2, 1e-12) * self.totals[part, None]
        return found

    def factored_laplace(self, theta: Array, weights: Array, prior_sd: Array) -> Laplace:
        """The Kronecker-factored approximation, in units in which the prior is nearly round."""
        across = np.exp(np.log(prior_sd[1:]).mean(0)) if len(prior_sd) > 1 else prior_sd[0]
        down = np.exp(np.log(prior_sd / across).mean(1))
        down[0] = 1 / across.max()
        covariance = self.covariance(self.evaluate(theta, weights)[1])
        right = uncorrelated(covariance, across)[1]
        variances = self.variances(theta, weights, right)
        relative = variances @ (1 / (variances.sum(0) + 1))
        scaled = self.psi * np.sqrt(relative + 1e-12)[:, None]
        scatter = scaled.T @ scaled
        left = uncorrelated(scatter, down)[1]
        information = np.square(self.psi @ left.astype(self.psi.dtype)).T @ variances
        return Laplace(left, (information + left.T**2 @ prior_sd**-2 @ right**2) ** -0.5, right)

    def hessian(self, theta: Array, weights: Array, with_theta: bool) -> Array:
        """Of minus the log-likelihood, in W flattened or, `with_theta`, in θ and then that.

        In W it is Σ ψψᵀ ⊗ Cov(φ) over the rows.
        """
        (d, p), k, phi = weights.shape, len(theta), self.phi.astype(float)
        squares, of_weights = _pairs(phi), np.zeros((d * d, p * p))
        of_theta, mixed = np.zeros((k, k)), np.zeros((k, d, p))
        for part, block, _ in self._blocks(theta, self._tilt(weights), _RUN if p > 1 else None):
            probabilities = block.T / block.sum(0, dtype=float)[:, None]
            psi, rows, means = (
                self.psi[part].astype(float),
                self.totals[part, None],
                probabilities @ phi,
            )
            within = (probabilities @ squares - _pairs(means)) * rows
            of_weights += (
                _pairs(psi).T @ within if p > 1 else ((psi.T * within.T) @ psi).reshape(-1, 1)
            )
            if with_theta:
                expected = (probabilities * rows).T
                of_theta += np.diag(expected.sum(1)) - expected @ probabilities
                mixed += (expected @ psi)[:, :, None] * phi[:, None]
                mixed -= (expected @ _pairs(psi, means)).reshape(k, d, p)
        of_weights = of_weights.reshape(d, d, p, p).transpose(0, 2, 1, 3).reshape(d * p, d * p)
        if not with_theta:
            return of_weights
        return np.block([[of_theta, mixed.reshape(k, -1)], [mixed.reshape(k, -1).T, of_weights]])

    def exact_laplace(self, theta: Array, weights: Array, prior_sd: Array) -> Laplace:
        root = inverse_root(self.hessian(theta, weights, False), prior_sd.ravel())
        return Laplace(root, np.ones((weights.size, 1)), np.ones((1, 1)))


def inverse_root(hessian: Array, prior_sd: Array) -> Array:
    """The triangular R for which R Rᵀ is the posterior covariance."""
    precision = hessian + np.diag(prior_sd**-2 + 1e-11 * hessian.diagonal().max())
    return lapack.dtrtri(linalg.cholesky(precision, check_finite=False))[0]


def uncorrelated(covariance: Array, prior_sd: Array) -> tuple[Array, Array]:
    """The variances along directions that are uncorrelated and have a prior sd of 1, and those."""
    variances, basis = np.linalg.eigh(prior_sd[:, None] * covariance * prior_sd)
    return np.maximum(variances, 0), prior_sd[:, None] * basis


def _pairs(rows: Array, others: Array | None = None) -> Array:
    """Each row's outer product with itself or with that of `others`, flattened."""
    return (rows[:, :, None] * (rows if others is None else others)[:, None, :]).reshape(
        len(rows), -1
    )
