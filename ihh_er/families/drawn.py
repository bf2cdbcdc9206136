"""Families whose posterior is a set of draws that were made elsewhere, as by NUTS or SVI.

Draw i of each family belongs with draw i of the others. Given generators in the same state, they
all pick the same draws, which keeps the correlations between them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from ihh_er.base.arrays import Array, Rows, read_only
from ihh_er.families.features import Features
from ihh_er.families.linear import Linear
from ihh_er.families.node import Node, combination
from ihh_er.families.protocol import Continuous, Discrete, Family, Rng, Saved, check_array
from ihh_er.families.regression import Regression, check_factor
from ihh_er.families.slicer import Slicer


class Drawn(Family):
    """A family that holds its draws."""


def _picks(rng: Rng, held: int, n: int) -> Array:
    """`n` positions among the `held` draws, which use them as evenly as `n` allows."""
    return np.resize(rng.permutation(held), n)


@dataclass(frozen=True, eq=False)
class DrawnTable(Discrete, Drawn):
    """Draws of a table, with shape (draws, *parents' states, states). The estimate is the mean."""

    tag = "table of draws"
    draws: Array

    def check(self, node: Node) -> None:
        check_array("table", self.draws, (max(len(self.draws), 1), *node.shape, node.size))
        if not np.allclose(self.draws.sum(-1), 1):
            raise ValueError("a row of the table does not sum to 1")

    @cached_property
    def table(self) -> Array:
        mean = self.draws.mean(0)
        return read_only(mean / mean.sum(-1, keepdims=True))

    def _at(self, cells: Array, rng: Rng, n: int) -> Array:
        """Draws of the flattened table's cells. Their last axis, of length 1, becomes `n`."""
        return self.draws.reshape(len(self.draws), -1)[_picks(rng, len(self.draws), n), cells]

    def draw_probabilities(self, parents: Sequence[Array], rng: Rng, n: int) -> Array:
        *shape, k = self.table.shape
        cells = combination(parents, shape)[..., None] * k + np.arange(k)
        return self._at(cells[..., None], rng, n).swapaxes(-1, -2)

    def draw_cells(self, slicer: Slicer, rows: Rows, rng: Rng, n: int) -> Array:
        return self._at(slicer.index(rows), rng, n)

    def shifts(self, node: Node, rows: Rows, influence: Array, rng: Rng, n: int) -> Array:
        cells = (node.group(rows) * node.size + rows[node.name])[:, None]
        return influence.T @ (self._at(cells, rng, n) / self.table.take(cells) - 1)

    def row_counts(self, node: Node) -> None:
        return None

    def saved(self) -> dict[str, Any]:
        return {"table": self.draws}

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        return cls(np.array(saved["table"], float))


@dataclass(frozen=True, eq=False)
class DrawnRegression(Regression, Drawn):
    """A regression at the mean of its draws, which take the place of the Laplace approximation.

    Attributes:
        intercept_errors, weight_errors: Each draw less the mean, with the draws on the first axis.
    """

    tag = "regression of draws"
    intercept_errors: Array
    weight_errors: Array

    @classmethod
    def of(cls, fitted: Regression, intercepts: Array, weights: Array) -> Self:
        intercepts = intercepts - intercepts.mean(1, keepdims=True)  # a common shift means nothing
        means = {"intercepts": intercepts.mean(0), "weights": weights.mean(0)}
        return cls(
            **_parts(fitted) | means,
            intercept_errors=intercepts - means["intercepts"],
            weight_errors=weights - means["weights"],
        )

    def check(self, node: Node) -> None:
        super().check(node)
        held = max(len(self.weight_errors), 1)
        check_factor("intercept_errors", self.intercept_errors, (held, node.size))
        check_factor("weight_errors", self.weight_errors, (held, *self.weights.shape))

    def tempered(self, effect: float) -> Self:
        return self

    def errors(self, rng: Rng, n: int) -> tuple[Array, Array]:
        picks = _picks(rng, len(self.weight_errors), n)
        return self.intercept_errors[picks], self.weight_errors[picks]

    def draw_probabilities(self, parents: Sequence[Array], rng: Rng, n: int) -> Array:
        return softmax(self.logits(parents)[..., None, :] + self.logit_errors(parents, rng, n), -1)

    def saved(self) -> dict[str, Any]:
        errors = {"intercept_errors": self.intercept_errors, "weight_errors": self.weight_errors}
        return super().saved() | errors

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        return cls(
            **_parts(Regression.restored(saved, node, features)),
            intercept_errors=np.array(saved["intercept_errors"], float),
            weight_errors=np.array(saved["weight_errors"], float),
        )


def _parts(regression: Regression) -> dict[str, Any]:
    return {field.name: getattr(regression, field.name) for field in fields(Regression)}


@dataclass(frozen=True, eq=False)
class DrawnLinear(Continuous, Drawn):
    """Draws of a normal or lognormal column, shaped as in `Linear`. One draw is a given line."""

    tag = "line of draws"
    intercept: Array
    slopes: Array
    sd: Array
    zero: Array | None = None

    @property
    def _draws(self) -> Linear:
        return Linear(self.intercept, self.slopes, self.sd, self.zero)

    def check(self, node: Node) -> None:
        groups = math.prod(node.shape)
        shape = groups, max(self.sd.size // groups, 1)
        check_array("intercept", self.intercept, shape, signed=True)
        check_array("slopes", self.slopes, (*shape, len(node.regressors)), signed=True)
        check_array("sd", self.sd, shape)
        if not self.sd.all():
            raise ValueError('"sd" must be above 0')
        if (self.zero is None) != (node.kind == "normal"):
            raise ValueError('a lognormal column has a "zero", and a normal one has none')
        if self.zero is not None:
            check_array("zero", np.minimum(self.zero, 1 - self.zero), shape)

    @cached_property
    def linear(self) -> Linear:
        """The draws averaged by their precision, 1 / sd², as the conjugate estimate is.

        A plain mean would not do: in a group of a few rows, the posterior has none.
        """
        least = self.sd.min(1, keepdims=True)
        precision = (least / self.sd) ** 2
        weights = precision / precision.sum(1, keepdims=True)
        return Linear(
            (weights * self.intercept).sum(1, keepdims=True),
            (weights[..., None] * self.slopes).sum(1, keepdims=True),
            least / np.sqrt(precision.mean(1, keepdims=True)),
            None if self.zero is None else self.zero.mean(1, keepdims=True),
        )

    def draw(self, rng: Rng, n: int) -> Linear:
        picks = _picks(rng, self.sd.shape[1], n)
        return Linear._make(x if x is None else x[:, picks] for x in self._draws)

    def row_counts(self, node: Node) -> None:
        return None

    def saved(self) -> dict[str, Any]:
        return self._draws._asdict()

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        zero = None if saved["zero"] is None else np.array(saved["zero"], float)
        intercept, slopes, sd = (np.array(saved[x], float) for x in ("intercept", "slopes", "sd"))
        return cls(intercept, slopes, sd, zero)
