"""The two parts of a lognormal, under priors by which thin groups borrow from the rest.

A lognormal's mean grows as exp(sd² / 2), so a vague prior on one group of two rows would decide the
mean of the whole column.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.categorical import Categorical
from ihh_er.families.linear import Linear
from ihh_er.families.normal import Belief, Normal
from ihh_er.families.protocol import Rng

_WEIGHTS = (4, 16, 64, 256)  # in rows, that the rest may have for one group


@dataclass(frozen=True, eq=False)
class PooledCategorical(Categorical):
    """The pseudo-rows follow the overall shares, so what no group shows is never drawn."""

    @cached_property
    def base(self) -> Array:
        totals = self.counts.reshape(-1, self.counts.shape[-1]).sum(0) + 1e-9
        return np.asarray(totals / totals.sum())


@dataclass(frozen=True, eq=False)
class PooledNormal(Normal):
    """The overall mean and the pooled variance get the weights of highest marginal likelihood."""

    @cached_property
    def prior_belief(self) -> Belief:
        vague = self._vague_belief
        if not self.prior or np.count_nonzero(self.moments.n) < 2:
            return vague
        groups, candidates = np.ones(len(vague.dof)), []
        for of_mean, of_variance in itertools.product((0, *_WEIGHTS), repeat=2):
            belief = (
                self._belief(of_variance * groups, self._pooled_variance) if of_variance else vague
            )
            precision = vague.precision.copy()
            precision[:, 0, 0] += of_mean
            candidates.append(belief._replace(precision=precision))
        return max(candidates, key=self._log_evidence)

    def draw(self, rng: Rng, n: int) -> Linear:
        """What groups borrow is itself estimated, so they share its error."""
        own, family = super().draw(rng, n), self.with_prior(self.prior or 1)
        prior, posterior, rows = family.prior_belief, family.posterior, max(self.total(), 1)
        of_mean = prior.precision[:, 0, :1] / posterior.precision[:, 0, :1]
        of_variance = (prior.dof / posterior.dof)[:, None]
        # Of the whole error, the groups' own rows account for about (1 - the borrowed share)².
        shift, stretch = (
            np.sqrt(share * (2 - share) / rows) * rng.standard_normal(n)
            for share in (of_mean, of_variance)
        )
        intercept = own.intercept + self.units[1][-1] * shift
        return own._replace(intercept=intercept, sd=own.sd * np.exp(stretch / np.sqrt(2)))
