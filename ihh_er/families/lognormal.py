"""A lognormal column with exact zeros, such as a wait."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.families.categorical import Categorical, count
from ihh_er.families.features import Features
from ihh_er.families.linear import Linear
from ihh_er.families.node import Node
from ihh_er.families.normal import Normal
from ihh_er.families.pooling import PooledCategorical, PooledNormal
from ihh_er.families.protocol import Continuous, Counted, Expected, Rng, Saved


@dataclass(frozen=True, eq=False)
class Lognormal(Continuous, Counted):
    """y is 0 with a probability set by the categorical parents, and otherwise log y is normal.

    Attributes:
        zeros: Whether y is 0 (code 1) or positive (code 0).
        logs: The family of log y over the positive rows.
    """

    tag = "lognormal"
    zeros: Categorical
    logs: Normal

    @property
    def seen(self) -> Array:  # type: ignore[override]
        return self.zeros.seen

    @classmethod
    def tally(cls, node: Node, rows: Rows, prior: float) -> Self:
        is_zero = rows[node.name] == 0
        counts = count([*(rows[name] for name in node.groups), is_zero], (*node.shape, 2))
        positive = take({name: rows[name] for name in node.members}, ~is_zero)
        positive[node.name] = np.log(positive[node.name])
        return cls(PooledCategorical.of(counts, prior), PooledNormal.tally(node, positive, prior))

    @classmethod
    def expected(cls, node: Node, rows: Expected) -> Self:
        counts = count([rows.group, rows.is_zero], (math.prod(node.shape), 2), rows.weights)
        zeros = Categorical(counts.reshape(*node.shape, 2), np.zeros(node.shape, np.int64), 0)
        return cls(
            zeros, Normal.expected(node, rows._replace(weights=rows.weights * ~rows.is_zero))
        )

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

    def draw(self, rng: Rng, n: int) -> Linear:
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

    def summary(self, node: Node) -> pd.DataFrame:
        frame = super().summary(node).add_prefix("log ")
        frame.insert(0, "P(0)", np.ravel(self.linear.zero))  # type: ignore[arg-type]
        return frame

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
        zeros, logs = (
            (PooledCategorical, PooledNormal) if saved["pooled"] else (Categorical, Normal)
        )
        return cls(
            zeros.restored(saved["zeros"], node, features),
            logs.restored(saved["logs"], node, features),
        )
