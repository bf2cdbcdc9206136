"""A normal column: one Bayesian linear regression per combination of categorical parents."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import chdtri, gammaln

from ihh_er.base.arrays import Array, ArrayValue
from ihh_er.base.cases import Cases
from ihh_er.base.limits import MIN_MAGNITUDE
from ihh_er.families.continuous import Conjugate, Expected, Linear
from ihh_er.families.node import Node
from ihh_er.families.protocol import DEFAULT_PRIOR, Draws, Saved, check_array
from ihh_er.regression.features import Features

_RIDGE = 1e-12  # keeps constant and collinear columns solvable
_LARGEST_SCATTER = 1e220  # the square of the largest value, times more rows than there can be
_ROUNDING = 1e-15  # a few times float64's relative precision
_PERFECT_FIT = 1e3 * _RIDGE  # a sum of squares this small may be the ridge's alone
_CONSTANT_SCALE = 1e-3  # of a constant column's size: it has no spread to take a scale from
# A drawn variance is at most so many times a bound that holds with this confidence. Set by hand.
_WIDEST, _CONFIDENCE = 4, 0.995


@dataclass(frozen=True, eq=False)
class Moments(ArrayValue):
    """Moments of d variables in each group. Centring keeps them exact at any offset.

    Attributes:
        n: Shape (*groups). The number of rows.
        mean: Shape (*groups, d).
        scatter: Shape (*groups, d, d). Sums of products of deviations from `mean`.
    """

    n: Array
    mean: Array
    scatter: Array

    @classmethod
    def of(
        cls,
        group: Array,
        shape: Sequence[int],
        values: Sequence[Array],
        weights: Array | None = None,
        covariance: Array | None = None,
    ) -> "Moments":
        """The moments of rows, given each row's flat group and one array per variable.

        `covariance`, of shape (rows, d, d), is for rows known only up to a normal distribution.
        """
        size, d, group = math.prod(shape), len(values), group.astype(np.intp)

        def total(terms: Array) -> Array:
            return np.bincount(group, terms if weights is None else terms * weights, size)

        n = np.bincount(group, weights, size).astype(float)
        divisor = np.where(n > 0, n, 1)
        mean, deviations = np.zeros((size, d)), []
        for i, column in enumerate(values):
            rough = total(column) / divisor
            mean[:, i] = rough + total(column - rough[group]) / divisor
            deviations.append(column - mean[:, i][group])
        scatter = np.zeros((size, d, d))
        for i, j in itertools.combinations_with_replacement(range(d), 2):
            spread = 0 if covariance is None else covariance[:, i, j]
            scatter[:, i, j] = scatter[:, j, i] = total(deviations[i] * deviations[j] + spread)
        return cls(n.reshape(shape), mean.reshape(*shape, d), scatter.reshape(*shape, d, d))

    def __add__(self, other: "Moments") -> "Moments":
        n = np.asarray(self.n + other.n)
        share = other.n / np.where(n > 0, n, 1)
        step = other.mean - self.mean
        between = (self.n * share)[..., None, None] * step[..., :, None] * step[..., None, :]
        mean = self.mean + share[..., None] * step
        return Moments(n, mean, self.scatter + other.scatter + between)

    def pooled(self) -> tuple[Array, Array]:
        """The mean and the variance of each variable over all groups, each of shape (d,)."""
        d = self.mean.shape[-1]
        n, mean = self.n.ravel(), self.mean.reshape(-1, d)
        rows = n.sum() or 1.0
        centre = n @ mean / rows
        within = self.scatter.reshape(-1, d, d).sum(0).diagonal()
        return centre, (within + n @ (mean - centre) ** 2) / rows


class Belief(NamedTuple):
    """A normal-inverse-gamma distribution for each of G groups, in standard units.

    variance ~ InverseGamma(dof / 2, squares / 2), and
    (intercept, *slopes) ~ Normal(coefficients, variance * inverse(precision)).
    """

    coefficients: Array  # (G, 1 + continuous parents)
    precision: Array  # (G, 1 + continuous parents, 1 + continuous parents)
    dof: Array  # (G,)
    squares: Array  # (G,)


@dataclass(frozen=True, eq=False)
class Normal(Conjugate):
    """The mean is linear in the continuous parents, and the posterior is conjugate.

    The prior takes its scale from the statistics, so that units do not matter, and has the weight
    of `prior` rows. It expects each group's mean within the column's overall spread. It expects
    each variance between the group's own and the pooled one, on a log scale, so that a wide group
    does not blur a narrow one.

    Attributes:
        moments: Of (*continuous parents, the column), by combination of categorical parents.
        prior: Pseudo-rows per parent combination.
    """

    tag = "normal"
    moments: Moments
    seen: Array
    prior: float

    @classmethod
    def tally(cls, node: Node, cases: Cases, prior: float) -> Self:
        group = np.broadcast_to(node.group(cases.rows), len(cases))
        values = [*node.covariates(cases.rows), cases.rows[node.name]]
        moments = Moments.of(group, node.shape, values, cases.weights)
        return cls(moments, moments.n, prior)

    @classmethod
    def expected(cls, node: Node, rows: Expected) -> Self:
        moments = Moments.of(rows.group, node.shape, rows.values, rows.weights, rows.covariance)
        return cls(moments, np.zeros(node.shape), 0)

    @classmethod
    def free_parameters(cls, node: Node) -> int:
        return math.prod(node.shape) * (len(node.regressors) + 2)

    def check(self, node: Node) -> None:
        d, scatter = len(node.regressors) + 1, self.moments.scatter
        check_array("n", self.moments.n, node.shape, largest=1e12)  # more rows than any file has
        check_array("mean", self.moments.mean, (*node.shape, d), signed=True)
        check_array("scatter", scatter, (*node.shape, d, d), signed=True, largest=_LARGEST_SCATTER)
        check_array("seen", self.seen, node.shape)
        check_array("prior", np.array(self.prior), ())
        if 0 < np.abs(self.moments.mean[..., -1]).max() < MIN_MAGNITUDE:
            raise ValueError(f"its values are under {MIN_MAGNITUDE:g}, so change their unit")
        spread = np.linalg.eigvalsh(scatter)
        if (spread[..., 0] < -1e-9 * np.abs(spread[..., -1])).any():
            raise ValueError('"scatter" has a negative variance')

    def __add__(self, other: Self) -> Self:
        seen = np.asarray(self.seen + other.seen)
        return replace(self, moments=self.moments + other.moments, seen=seen)

    def with_prior(self, prior: float) -> Self:
        return replace(self, prior=prior)

    def as_if_seen(self) -> Self:
        return replace(self, seen=self.moments.n)

    def tempered(self, effect: float) -> Self:
        n, mean, scatter = self.moments.n, self.moments.mean, self.moments.scatter
        moments = Moments(np.asarray(n / effect), mean, scatter / effect)
        return replace(self, moments=moments, seen=np.asarray(self.seen / effect))

    def total(self) -> float:
        return float(self.moments.n.sum())

    def row_counts(self, node: Node) -> pd.DataFrame:
        return node.frame(self.moments.n, ["rows"])

    def saved(self) -> dict[str, Any]:
        return {"prior": self.prior, **vars(self.moments), "seen": self.seen}

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        moments = Moments(*(np.array(saved[key]) for key in ("n", "mean", "scatter")))
        return cls(moments, np.array(saved["seen"]), float(saved["prior"]))

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """The centre and scale that make (*continuous parents, the column) standard."""
        centre, variance = self.moments.pooled()
        is_constant = variance <= (_ROUNDING * centre) ** 2
        if_constant = np.maximum(_CONSTANT_SCALE * np.abs(centre), 1)
        return centre, np.where(is_constant, if_constant, np.sqrt(variance))

    @cached_property
    def _standard(self) -> Moments:
        centre, scale = self.units
        n, d = self.moments.n.ravel(), len(centre)
        mean = np.where(n[:, None] > 0, (self.moments.mean.reshape(-1, d) - centre) / scale, 0)
        return Moments(n, mean, self.moments.scatter.reshape(-1, d, d) / np.outer(scale, scale))

    @cached_property
    def _least_squares(self) -> Array:
        """Each group's smallest possible sum of squared residuals."""
        return self._posterior_under(self._belief(np.zeros(self.moments.n.size), 0.0)).squares

    @cached_property
    def _spare_rows(self) -> Array:
        """Each group's residual degrees of freedom."""
        return np.maximum(self._standard.n - self._standard.mean.shape[-1], 0)

    @cached_property
    def _pooled_variance(self) -> float:
        spare = self._spare_rows
        if not spare.any():
            return 1  # that of the whole column, in standard units
        return max(self._least_squares[spare > 0].sum() / spare.sum(), _RIDGE)

    @property
    def prior_belief(self) -> Belief:
        spare = self._spare_rows
        # Maximum likelihood has no answer for a group that it fits perfectly.
        is_perfect = (spare == 0) | (self._least_squares <= _PERFECT_FIT)
        within = np.where(is_perfect, 1, self._least_squares / np.maximum(spare, 1))
        trust = np.where(is_perfect, 0, spare / (spare + 2))
        weight = np.where(is_perfect, self.prior or DEFAULT_PRIOR, self.prior)
        return self._belief(weight, within**trust * self._pooled_variance ** (1 - trust))

    def _belief(self, weight: Array, variance: Array | float) -> Belief:
        d = self._standard.mean.shape[-1]
        precision = (weight * variance + _RIDGE)[:, None, None] * np.eye(d)
        return Belief(np.zeros((len(weight), d)), precision, weight, weight * variance)

    def _posterior_under(self, prior: Belief) -> Belief:
        """The conjugate update of a prior whose coefficients are centred on 0."""
        data = self._standard
        n, x, y = data.n, data.mean[:, :-1], data.mean[:, -1]
        design = np.column_stack([np.ones(len(n)), x])
        precision = prior.precision + n[:, None, None] * design[:, :, None] * design[:, None, :]
        precision[:, 1:, 1:] += data.scatter[:, :-1, :-1]
        precision *= 1 + _ROUNDING * np.eye(design.shape[1])  # a large n drowns the ridge alone
        projection = (n * y)[:, None] * design
        projection[:, 1:] += data.scatter[:, :-1, -1]
        beta = np.linalg.solve(precision, projection[..., None])[..., 0]
        contrast = np.column_stack([-beta[:, 1:], np.ones(len(n))])
        squares = (
            np.maximum(np.einsum("gi,gij,gj->g", contrast, data.scatter, contrast), 0)
            + n * (y - (beta * design).sum(1)) ** 2
            + np.einsum("gi,gij,gj->g", beta, prior.precision, beta)
        )
        return Belief(beta, precision, prior.dof + n, prior.squares + squares)

    @cached_property
    def posterior(self) -> Belief:
        return self._posterior_under(self.prior_belief)

    @cached_property
    def linear(self) -> Linear:
        """The point estimate, as one draw. At `prior=0` it is maximum likelihood."""
        belief = self.posterior
        sd = np.sqrt(belief.squares / belief.dof)
        return self._in_column_units(belief.coefficients[:, None], sd[:, None])

    def draw(self, draws: Draws) -> Linear:
        """No group is drawn much wider than the whole column, or its own rows, could be.

        A group of a few rows would allow any sd at all, and a lognormal's mean grows as exp(sd²).
        """
        belief, rng, n = self.with_prior(self.prior or DEFAULT_PRIOR).posterior, draws.rng, draws.n
        squares, dof = belief.squares[:, None], belief.dof[:, None]
        rows = max(self.moments.n.sum(), 1)
        widest = _WIDEST * np.maximum(squares / dof, 1) * rows / chdtri(rows, _CONFIDENCE)
        sd = np.sqrt(squares / np.maximum(rng.chisquare(dof, (len(dof), n)), squares / widest))
        root = np.linalg.inv(np.linalg.cholesky(belief.precision))
        noise = rng.standard_normal((len(dof), n, root.shape[-1])) @ root
        return self._in_column_units(belief.coefficients[:, None] + sd[..., None] * noise, sd)

    def _in_column_units(self, coefficients: Any, sd: Any) -> Linear:
        """Parameters in the column's units, from standard ones."""
        centre, scale = self.units
        slopes = coefficients[..., 1:] * (scale[-1] / scale[:-1])
        intercept = centre[-1] + scale[-1] * coefficients[..., 0] - slopes @ centre[:-1]
        return Linear(intercept, slopes, scale[-1] * sd)

    def sample_line(self, node: Node) -> Linear:
        """From the prior, in standard units: there a sampler mixes well at any scale and offset."""
        import jax.numpy as jnp
        import numpyro
        import numpyro.distributions as dist

        belief = self.prior_belief
        prior = dist.InverseGamma(belief.dof / 2, belief.squares / 2).to_event()
        variance = numpyro.sample(node.site("standard_variance"), prior)[..., None]
        spread = jnp.sqrt(variance / belief.precision.diagonal(axis1=1, axis2=2))
        prior = dist.Normal(0, spread).to_event(2)
        coefficients = numpyro.sample(node.site("standard_coefficients"), prior)
        return self._in_column_units(coefficients[..., None, :], jnp.sqrt(variance))

    def sample_prior(self, node: Node) -> dict[str, Any]:
        return self.as_sites(node, self.sample_line(node))

    def log_likelihood(self) -> float:
        """The log-density of the rows at the point estimate."""
        prior, belief, n = self.prior_belief, self.posterior, self._standard.n
        beta, variance = belief.coefficients, belief.squares / belief.dof
        penalty = prior.squares + np.einsum("gi,gij,gj->g", beta, prior.precision, beta)
        terms = n * np.log(2 * np.pi * variance) + (belief.squares - penalty) / variance
        return float(-terms.sum() / 2 - n.sum() * np.log(self.units[1][-1]))

    def log_marginal_likelihood(self, prior: Belief) -> float:
        """The log-density of the rows, with coefficients and variances integrated out."""

        def log_normalizer(belief: Belief) -> float:
            volume = np.linalg.slogdet(belief.precision)[1]
            spread = belief.dof * np.log(belief.squares)
            return np.sum(gammaln(belief.dof / 2) - (volume + spread) / 2)

        per_row = np.log(np.sqrt(np.pi) * self.units[1][-1])
        change = log_normalizer(self._posterior_under(prior)) - log_normalizer(prior)
        return float(change - self.moments.n.sum() * per_row)
