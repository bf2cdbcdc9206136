"""A lognormal column with exact zeros, such as a wait."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from ihh_er.base.arrays import Array, Value
from ihh_er.families.categorical import DEFAULT_PRIOR, Categorical
from ihh_er.families.normal import Linear, Normal


@dataclass(frozen=True, eq=False)
class Lognormal(Value):
    """y is 0 with a probability set by the categorical parents, and otherwise log y is normal.

    Attributes:
        zeros: Whether y is 0 (code 1) or positive (code 0).
        logs: The family of log y over the positive rows.
    """

    zeros: Categorical
    logs: Normal

    @property
    def seen(self) -> Array:
        return self.zeros.seen

    def __add__(self, other: "Lognormal") -> "Lognormal":
        return Lognormal(self.zeros + other.zeros, self.logs + other.logs)

    def with_prior(self, prior: float) -> "Lognormal":
        return Lognormal(self.zeros.with_prior(prior), self.logs.with_prior(prior))

    @cached_property
    def linear(self) -> Linear:
        return self.logs.linear._replace(zero=self.zeros.table[..., 1].reshape(-1, 1))

    def draw(self, rng: np.random.Generator, n: int) -> Linear:
        zero = self.zeros.draw(rng, n, np.arange(self.seen.size))[:, 1]
        return self.logs.draw(rng, n)._replace(zero=zero)

    def log_likelihood(self) -> float:
        zeros = float(xlogy(self.zeros.counts, self.zeros.table).sum())
        return zeros + self.logs.log_likelihood() - self._sum_of_logs()

    def log_marginal_likelihood(self) -> float:
        parts = self.zeros.log_marginal_likelihood() + self.logs.log_marginal_likelihood()
        return parts - self._sum_of_logs()

    def _sum_of_logs(self) -> float:
        """The Jacobian that turns a density of log y into one of y."""
        return float((self.logs.moments.n * self.logs.moments.mean[..., -1]).sum())


def lognormal_gain(normal: Normal, lognormal: Lognormal, least_positive: float) -> float:
    """How much higher the log-likelihood of a column is as lognormal than as normal.

    A zero is a probability to one and a density to the other. To compare them in any unit, the
    normal is credited with its mass over the gap between 0 and the least positive value.
    """
    if np.isinf(least_positive):
        return -np.inf
    gap = lognormal.zeros.counts[..., 1].sum() * np.log(least_positive)
    fits = [family.with_prior(DEFAULT_PRIOR).log_likelihood() for family in (lognormal, normal)]
    return float(fits[0] - fits[1] - gap)
