"""Fitting a regression to noisy correlations, with no rows but synthetic ones.

The weights W minimise eᵀ C⁻¹ e / 2 + Σ W² / (2 * prior variance). Here e is the measured
correlations less the model's, over synthetic rows of the parents, and C is the covariance of the
noise and of sampling. The intercepts keep the child's margin.

Each parent's prior variance is estimated too (automatic relevance determination), and a parent
whose variance collapses is dropped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ihh_er.base.arrays import Array

# The prior, which is tuned.
USUAL_SD = 0.2  # of a weight, before its parent's is estimated
_WEAK_SD, _WIDEST_SD = 0.03, 20.0  # what a parent's is pulled toward, and the most for a weight
_PARENT_DOF, _WEIGHT_DOF = 0.5, 3.0  # of the scaled inverse chi-squared priors on the variances
_KEEP = 3.0  # the sum of squared z-scores that a parent needs

# The solvers' limits, which trade time for digits that the noise has already taken.
_MOST_STEPS, _LEAST_GAIN = 12, 0.2  # in log posterior
_HALVINGS = 6  # of a step that does not lower the loss
_FIRST_UPDATES, _LATER_UPDATES = 5, 2  # of the prior variances, before a step
_FURTHEST = 12.0  # that the first step moves a row's log odds
_BALANCING_STEPS = 40
_TOTAL_GAP, _LOG_GAP = 2e-4, 0.02  # from the margin: over all states, and in any one
_LOWEST_LOGIT = -30  # below the largest, so that float32 products do not underflow


class Targets(NamedTuple):
    """The correlations to match. Each array has an entry for each, as there is a weight for each.

    Attributes:
        row, column: The contrast of a parent, and that of the child.
        parent: The number of that parent.
        variance: Of the noise on its value.
        expected: Its prior sd, relative to the others of that parent.
    """

    row: Array
    column: Array
    parent: Array
    values: Array
    variance: Array
    expected: Array

    def only(self, mask: Array) -> "Targets":
        return Targets(*(field[mask] for field in self))


class Fitted(NamedTuple):
    targets: Targets  # of the parents that were kept
    weights: Array
    sd: Array  # of the weights
    intercepts: Array


class _Point(NamedTuple):
    """Weights, and what follows from them."""

    weights: Array
    theta: Array  # the intercepts, with the parents' contrasts centred
    p: Array  # shape (K, N): the probabilities
    misfit: Array  # the measured correlations less the model's

    def loss(self, precision: Array, prior: Array) -> float:
        return float(self.misfit @ precision @ self.misfit + (self.weights**2 / prior).sum()) / 2


class _Model:
    """For N synthetic rows and K states: ψ has the shape (N, D), φ (K, p) and the margin (K,)."""

    def __init__(self, psi: Array, phi: Array, margin: Array, offsets: Array) -> None:
        self._centre, self._offsets = psi.mean(0), offsets
        self._psi, self._phi, self._margin = psi - self._centre, phi.astype(np.float32), margin

    def _matrix(self, targets: Targets, weights: Array) -> Array:
        matrix = np.zeros((self._psi.shape[1], self._phi.shape[1]), np.float32)
        matrix[targets.row, targets.column] = weights
        return matrix

    def intercepts(self, targets: Targets, at: _Point) -> Array:
        return at.theta - self._phi @ (self._centre @ self._matrix(targets, at.weights))

    def _tilt(self, targets: Targets, weights: Array) -> Array:
        return self._phi @ (self._psi @ self._matrix(targets, weights)).T

    def bounded(self, targets: Targets, weights: Array, step: Array) -> Array:
        """A step, shortened so that it about doubles the log odds at most."""
        now, move = (np.ptp(self._tilt(targets, w), axis=0).max() for w in (weights, step))
        return step * (now + _FURTHEST) / max(move, now + _FURTHEST)

    def balanced(self, targets: Targets, weights: Array, theta: Array) -> _Point:
        """With the intercepts that give the margin, found by Newton's method from `theta`."""
        tilt = self._tilt(targets, weights) + self._offsets
        for done in range(_BALANCING_STEPS + 1):
            p = _softmax(tilt + theta.astype(np.float32)[:, None])
            margin = p.mean(1, dtype=float)
            gap, log_gap = self._margin - margin, np.log(self._margin / margin)
            is_close = np.abs(gap).sum() < _TOTAL_GAP and np.abs(log_gap).max() < _LOG_GAP
            if is_close or done == _BALANCING_STEPS:
                break
            # A step of `log_gap` is that of proportional fitting, which is always safe.
            theta = theta + (self._best_step(p, gap, log_gap) if done else log_gap)
        correlations = ((self._phi.T @ p) @ self._psi)[targets.column, targets.row] / p.shape[1]
        return _Point(weights, theta, p, targets.values - correlations)

    def _best_step(self, p: Array, gap: Array, safe: Array) -> Array:
        """Of a safe step in the intercepts, Newton's, and a quarter of Newton's."""

        def dual(step: Array) -> float:
            return np.log(np.exp(step, dtype=np.float32) @ p).mean() - step @ self._margin

        newton = np.linalg.solve(_in_intercepts(p), gap)
        return min((safe, newton.clip(-4, 4), (newton / 4).clip(-1, 1)), key=dual)

    def descended(
        self, targets: Targets, at: _Point, goal: Array, precision: Array, prior: Array
    ) -> _Point:
        """The furthest point toward the weights `goal` whose loss is no higher."""
        step, loss = self.bounded(targets, at.weights, goal - at.weights), at.loss(precision, prior)
        for halvings in range(_HALVINGS):
            trial = self.balanced(targets, at.weights + step / 2**halvings, at.theta)
            if trial.loss(precision, prior) <= loss:
                return trial
        return at

    def slopes(self, targets: Targets, p: Array) -> Array:
        """The Jacobian of the correlations in the weights, as the intercepts move to keep up.

        It is the mean of ψψᵀ ⊗ Cov(φ), less the part that the intercepts take back.
        """
        psi, phi, n = self._psi.T[targets.row], self._phi, p.shape[1]
        means, slopes = phi.T @ p, np.empty((len(psi), len(psi)))
        starts = np.searchsorted(targets.column, np.arange(phi.shape[1] + 1))
        for b in np.unique(targets.column):
            these, later = slice(starts[b], starts[b + 1]), slice(starts[b], None)
            within = (phi.T * phi[:, b]) @ p - means * means[b]
            slopes[these, later] = psi[these] @ (psi[later] * within[targets.column[later]]).T / n
            slopes[later, these] = slopes[these, later].T
        mixed = (p @ psi.T * phi[:, targets.column] - p @ (psi * means[targets.column]).T) / n
        return slopes - mixed.T @ np.linalg.solve(_in_intercepts(p), mixed)


class _Linearised(NamedTuple):
    """The problem near one point, where the log likelihood is quadratic in the weights."""

    covariance: Array  # of the measured correlations
    precision: Array  # its inverse
    information: Array
    pull: Array  # the information times the weights that fit best

    @classmethod
    def at(cls, point: _Point, slopes: Array, noise: Array, rows: float) -> "_Linearised":
        # Sampling gives the correlations of real rows the covariance slopes / rows.
        ridge = 1e-4 * slopes.diagonal().max() / rows  # well above the float32 error of the slopes
        covariance = slopes / rows + np.diag(noise + ridge)
        precision = np.linalg.inv(covariance)
        scaled = slopes @ precision
        pull = scaled @ (point.misfit + slopes @ point.weights)
        return cls(covariance, precision, scaled @ slopes, pull)

    def only(self, mask: Array) -> "_Linearised":
        kept = np.ix_(mask, mask)
        covariance, information = self.covariance[kept], self.information[kept]
        return _Linearised(covariance, np.linalg.inv(covariance), information, self.pull[mask])

    def posterior(self, prior: Array) -> tuple[Array, Array]:
        """The mean and the variance of each weight."""
        precision = self.information + np.diag(1 / prior + 1e-9 * self.information.diagonal())
        root = linalg.lapack.dtrtri(linalg.cholesky(precision, check_finite=False))[0]
        return root @ (self.pull @ root), np.einsum("ij,ij->i", root, root)


def _softmax(logits: Array) -> Array:
    """Over the first axis, in place."""
    logits -= logits.max(0)
    p = np.exp(np.maximum(logits, _LOWEST_LOGIT, out=logits), out=logits)
    p /= p.sum(0)
    return p


def _in_intercepts(p: Array) -> Array:
    """The Jacobian of the margin in the intercepts, made invertible."""
    return np.diag(p.mean(1, dtype=float) * 1.001) - p @ p.T / p.shape[1]


def fit_to_correlations(
    psi: Array,
    phi: Array,
    margin: Array,
    offsets: Array,
    targets: Targets,
    rows: float,
    required: Sequence[int],
    most: int,
) -> tuple[Fitted, Array]:
    """The fit, by Gauss-Newton steps; and each synthetic row's probabilities, shape (N, K).

    Args:
        offsets: Shape (K, N). They are added to the logits, and not fitted.
        targets: In the order of the child's contrasts.
        rows: Of the real table.
        required: The parents to keep in any case.
        most: The most parents to keep.
    """
    model, prior = _Model(psi, phi, margin, offsets), (USUAL_SD * targets.expected) ** 2
    at = model.balanced(targets, np.zeros(len(prior)), np.log(margin))
    for done in range(_MOST_STEPS if len(prior) else 0):
        linear = _Linearised.at(at, model.slopes(targets, at.p), targets.variance, rows)
        for _ in range(_LATER_UPDATES if done else _FIRST_UPDATES):
            mean, variance = linear.posterior(prior)
            prior = _reestimated(targets, mean, variance, prior)
        # Parents are tested at W = 0 only. Further on, a strong link flattens its own slope and
        # would seem weak (the Hauck-Donner effect).
        if not done:
            stays = _relevant(targets.parent, mean**2 / variance, required, most)
            targets, prior, linear = targets.only(stays), prior[stays], linear.only(stays)
            at = model.balanced(targets, at.weights[stays], at.theta)
        if not len(prior):
            break
        before = at.loss(linear.precision, prior)
        at = model.descended(targets, at, linear.posterior(prior)[0], linear.precision, prior)
        if done and before - at.loss(linear.precision, prior) < _LEAST_GAIN:
            break
    unshrunk = np.maximum(prior, (USUAL_SD * targets.expected) ** 2)
    sd = np.sqrt(linear.posterior(unshrunk)[1]) if len(prior) else prior
    return Fitted(targets, at.weights, sd, model.intercepts(targets, at)), at.p.T


def _relevant(parent: Array, scores: Array, required: Sequence[int], most: int) -> Array:
    """For each weight, whether its parent stays."""
    support = np.bincount(parent, scores, max(required, default=0) + 1)
    support[list(required)] = np.inf
    strongest = np.argsort(-support, kind="stable")[:most]
    return np.isin(parent, strongest[support[strongest] > _KEEP])


def _reestimated(targets: Targets, mean: Array, variance: Array, prior: Array) -> Array:
    """MacKay's update of the prior variances: a scale for each parent, and one for each weight."""
    determined, size = 1 - variance / prior, (mean / targets.expected) ** 2
    squares = np.bincount(targets.parent, size) + _PARENT_DOF * _WEAK_SD**2
    by_parent = squares / (np.bincount(targets.parent, determined) + _PARENT_DOF)
    by_weight = (_WEIGHT_DOF * by_parent[targets.parent] + size) / (_WEIGHT_DOF + determined)
    return np.minimum(targets.expected**2 * by_weight, _WIDEST_SD**2)
