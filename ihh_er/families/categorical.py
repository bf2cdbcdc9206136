"""A categorical column given its parents: a table of counts under a Dirichlet prior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from ihh_er.base.arrays import Array, Value, flat_index, read_only

DEFAULT_PRIOR = 1.0


def count(codes: Sequence[Array], shape: Sequence[int], weights: Array | None = None) -> Array:
    """The table of `shape` that counts the rows in each combination of codes."""
    index = flat_index(codes, shape, len(codes[0]))
    return np.bincount(index, weights, minlength=math.prod(shape)).reshape(shape)


@dataclass(frozen=True, eq=False)
class Fixed(Value):
    """A table that is given, not fitted, with shape (*parents' labels, labels)."""

    table: Array


@dataclass(frozen=True, eq=False)
class Categorical(Value):
    """Each row of the table is Dirichlet(prior / k, ..., prior / k) a priori, for k labels.

    Attributes:
        counts: Shape (*parents' labels, k). Fractional where blanks were filled in.
        seen: Shape (*parents' labels). The rows in which no cell of the family was blank.
        prior: Pseudo-rows per parent combination.
    """

    counts: Array
    seen: Array
    prior: float

    @classmethod
    def of(cls, counts: Array, prior: float) -> "Categorical":
        """The family of rows that were all seen."""
        return cls(counts, np.asarray(counts.sum(-1)), prior)

    def __add__(self, other: "Categorical") -> "Categorical":
        seen = np.asarray(self.seen + other.seen)
        return Categorical(self.counts + other.counts, seen, self.prior)

    def with_prior(self, prior: float) -> "Categorical":
        return replace(self, prior=prior)

    @cached_property
    def table(self) -> Array:
        """The posterior mean. A row that has neither counts nor prior is uniform."""
        mass = self.counts + self.prior / self.counts.shape[-1]
        mass = np.where(mass.sum(-1, keepdims=True) > 0, mass, 1.0)
        return read_only(mass / mass.sum(-1, keepdims=True))

    @cached_property
    def concentration(self) -> Array:
        """The Dirichlet parameters behind intervals, shaped like `counts`.

        They are counts + prior / k, except that cells filled in a private release add no weight.
        `prior=0` borrows the default, or 2 of 2 would have an interval of no width.
        """
        prior = self.prior or DEFAULT_PRIOR
        return read_only(self.with_prior(prior).table * (self.seen + prior)[..., None])

    def draw(self, rng: np.random.Generator, n: int, rows: Array) -> Array:
        """`n` posterior draws of the given rows of the flattened table: shape (rows, k, n)."""
        alpha = self.concentration.reshape(-1, self.counts.shape[-1])[rows, :, None]
        gamma = rng.standard_gamma(alpha, (*alpha.shape[:2], n))
        # A tiny concentration underflows. In the limit, all of the mass falls on one label.
        row, draw = np.nonzero(gamma.sum(1) == 0)
        race = rng.exponential(size=alpha[row].shape) / alpha[row]
        gamma[row, race[..., 0].argmin(1), draw] = 1
        return gamma / gamma.sum(1, keepdims=True)

    def log_marginal_likelihood(self) -> float:
        """The log-probability of the counted rows, with the table integrated out."""
        alpha = self.prior / self.counts.shape[-1]
        cells = gammaln(self.counts + alpha) - gammaln(alpha)
        rows = gammaln(self.counts.sum(-1) + self.prior) - gammaln(self.prior)
        return float(cells.sum() - rows.sum())
