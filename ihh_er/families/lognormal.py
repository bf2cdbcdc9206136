"""A lognormal column with exact zeros, such as a wait.

Its mean grows as exp(sd² / 2), so a vague prior on one group of two rows would decide the mean of
the whole column. So in both of its parts, thin groups borrow from the rest.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases, count
from ihh_er.families.continuous import Conjugate, Expected, Linear
from ihh_er.families.node import Node
from ihh_er.families.normal import Belief, Normal
from ihh_er.families.protocol import DEFAULT_PRIOR, Draws, Saved
from ihh_er.families.table import ProbabilityTable
from ihh_er.regression.features import Features

# The weights, in rows, that the rest may have for one group. The data chooses among them.
_WEIGHTS = (0, 4, 16, 64, 256)


@dataclass(frozen=True, eq=False)
class PooledNormal(Normal):
    """The overall mean and the pooled variance get the weights of highest marginal likelihood."""

    @cached_property
    def prior_belief(self) -> Belief:
        vague = super().prior_belief
        if not self.prior or np.count_nonzero(self.moments.n) < 2:
            return vague
        groups, candidates = np.ones(len(vague.dof)), []
        for of_mean, of_variance in itertools.product(_WEIGHTS, repeat=2):
            belief = (
                self._belief(of_variance * groups, self._pooled_variance) if of_variance else vague
            )
            precision = vague.precision.copy()
            precision[:, 0, 0] += of_mean
            candidates.append(belief._replace(precision=precision))
        return max(candidates, key=self.log_marginal_likelihood)

    def draw(self, draws: Draws) -> Linear:
        """What groups borrow is itself estimated, so they share its error."""
        line, family = super().draw(draws), self.with_prior(self.prior or DEFAULT_PRIOR)
        prior, posterior, rows = family.prior_belief, family.posterior, max(self.total(), 1)
        of_mean = prior.precision[:, 0, :1] / posterior.precision[:, 0, :1]
        of_variance = (prior.dof / posterior.dof)[:, None]
        # Of the whole error, the groups' own rows account for about (1 - the borrowed share)².
        shift, stretch = (
            np.sqrt(share * (2 - share) / rows) * draws.rng.standard_normal(draws.n)
            for share in (of_mean, of_variance)
        )
        intercept = line.intercept + self.units[1][-1] * shift
        return line._replace(intercept=intercept, sd=line.sd * np.exp(stretch / np.sqrt(2)))


@dataclass(frozen=True, eq=False)
class Lognormal(Conjugate):
    """y is 0 with a probability set by the categorical parents, and otherwise log y is normal.

    Attributes:
        zeros: Whether y is 0 (code 1) or positive (code 0).
        logs: The family of log y over the positive rows.
    """

    tag = "lognormal"
    zeros: ProbabilityTable
    logs: Normal

    @property
    def seen(self) -> Array:  # type: ignore[override]
        return self.zeros.seen

    @classmethod
    def tally(cls, node: Node, cases: Cases, prior: float) -> Self:
        is_zero = cases.rows[node.name] == 0
        counts = count([*node.parent_states(cases.rows), is_zero], (*node.shape, 2), cases.weights)
        positive = cases.take(~is_zero)
        logs = replace(positive, rows=positive.rows | {node.name: np.log(positive.rows[node.name])})
        # Pooled, so that what no group shows is not drawn.
        zeros = replace(ProbabilityTable.of(counts, prior), is_pooled=True)
        return cls(zeros, PooledNormal.tally(node, logs, prior))

    @classmethod
    def expected(cls, node: Node, rows: Expected) -> Self:
        counts = count([rows.group, rows.is_zero], (math.prod(node.shape), 2), rows.weights)
        zeros = ProbabilityTable.filled(counts.reshape(*node.shape, 2))
        positive = rows._replace(weights=rows.weights * ~rows.is_zero)
        return cls(zeros, Normal.expected(node, positive))

    @classmethod
    def free_parameters(cls, node: Node) -> int:
        return Normal.free_parameters(node) + math.prod(node.shape)

    def check(self, node: Node) -> None:
        self.zeros.check(node._replace(size=2))
        self.logs.check(node)
        moments = self.logs.moments
        squares = moments.scatter[..., -1, -1] / np.maximum(moments.n, 1)
        if (moments.mean[..., -1] ** 2 + squares > 745**2).any():  # no float's log is beyond 745
            raise ValueError('"logs" holds a number out of range')

    def __add__(self, other: Self) -> Self:
        return replace(self, zeros=self.zeros + other.zeros, logs=self.logs + other.logs)

    def with_prior(self, prior: float) -> Self:
        return replace(self, zeros=self.zeros.with_prior(prior), logs=self.logs.with_prior(prior))

    def as_if_seen(self) -> Self:
        return replace(self, zeros=self.zeros.as_if_seen(), logs=self.logs.as_if_seen())

    def tempered(self, effect: float) -> Self:
        return replace(self, zeros=self.zeros.tempered(effect), logs=self.logs.tempered(effect))

    def total(self) -> float:
        return self.zeros.total()

    @cached_property
    def linear(self) -> Linear:
        return self.logs.linear._replace(zero=self.zeros.table[..., 1].reshape(-1, 1))

    def draw(self, draws: Draws) -> Linear:
        zero = self.zeros.draw_rows(np.arange(self.seen.size), draws)[:, 1]
        return self.logs.draw(draws)._replace(zero=zero)

    def log_likelihood(self) -> float:
        zeros = float(xlogy(self.zeros.counts, self.zeros.table).sum())
        moments = self.logs.moments
        jacobian = float((moments.n * moments.mean[..., -1]).sum())  # from log y's density to y's
        return zeros + self.logs.log_likelihood() - jacobian

    def sample_prior(self, node: Node) -> dict[str, Any]:
        (zeros,) = self.zeros.sample_prior(node, "positive_or_zero").values()
        return self.as_sites(node, self.logs.sample_line(node)._replace(zero=zeros[..., 1]))

    def row_counts(self, node: Node) -> pd.DataFrame:
        return node.frame(self.zeros.counts, ["positive", "zero"])

    def saved(self) -> dict[str, Any]:
        return {
            "pooled": isinstance(self.logs, PooledNormal),
            "zeros": self.zeros.saved(),
            "logs": self.logs.saved(),
        }

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        is_pooled = bool(saved["pooled"])
        zeros = ProbabilityTable.restored(saved["zeros"], node, features)
        logs = (PooledNormal if is_pooled else Normal).restored(saved["logs"], node, features)
        return cls(replace(zeros, is_pooled=is_pooled), logs)
