"""Centred first and second moments by group: the mergeable statistics of continuous columns."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ihh_er.base.arrays import Array, Value


@dataclass(frozen=True, eq=False)
class Moments(Value):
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
        return Moments(
            n, self.mean + share[..., None] * step, self.scatter + other.scatter + between
        )

    def pooled(self) -> tuple[Array, Array]:
        """The mean and the variance of each variable over all groups, each of shape (d,)."""
        d = self.mean.shape[-1]
        n, mean = self.n.ravel(), self.mean.reshape(-1, d)
        rows = n.sum() or 1.0
        centre = n @ mean / rows
        within = self.scatter.reshape(-1, d, d).sum(0).diagonal()
        return centre, (within + n @ (mean - centre) ** 2) / rows
