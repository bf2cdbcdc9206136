"""What every family of conditional distributions offers.

A new family is a subclass of `Discrete` or `Continuous` in a file of its own, an entry in
`registry.py`, and its NumPyro side in `generative/conditionals.py`.

Here rows hold states: -1 or NaN is a value that is not known.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, Value, length
from ihh_er.base.limits import MAX_MAGNITUDE
from ihh_er.families.features import Features
from ihh_er.families.linear import Linear
from ihh_er.families.node import Node
from ihh_er.families.slicer import Slicer

Saved = Mapping[str, Any]
Rng = np.random.Generator

_QUANTILES = {"min": 1e-11, "5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95, "max": 1}


class Family(Value, ABC):
    """p(column | parents), with what the data says of its parameters."""

    tag: ClassVar[str]  # its name in summaries and in model files

    @abstractmethod
    def check(self, node: Node) -> None:
        """Raises ValueError unless it is a valid conditional for the node."""

    @abstractmethod
    def log_prob(self, node: Node, rows: Rows) -> Array:
        """For each row, the log-probability of the column given its parents."""

    @abstractmethod
    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        """A draw of the column for each of `n` rows of its parents."""

    @abstractmethod
    def shifts(self, node: Node, rows: Rows, influence: Array, rng: Rng, n: int) -> Array:
        """How `influence.T @ log_prob(rows)` moves under `n` posterior draws, to first order.

        `influence` has the shape (rows, answers), and the result (answers, n).
        """

    @abstractmethod
    def summary(self, node: Node) -> pd.DataFrame:
        """What `Network.table` shows."""

    @abstractmethod
    def row_counts(self, node: Node) -> pd.DataFrame | None:
        """What `Network.counts` shows, if the family keeps that."""

    @abstractmethod
    def saved(self) -> dict[str, Any]:
        """Its entry in a model file."""

    @classmethod
    @abstractmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        """The inverse of `saved`."""

    @property
    def draw_size(self) -> int:
        """The numbers in one posterior draw, apart from those that a question slices out."""
        return 0

    def tempered(self, effect: float) -> Self:
        """With the posterior that it would have from `effect` times fewer rows."""
        return self

    def features(self, node: Node) -> dict[str, Features]:
        """The columns' features that it uses. Families share them, so a file holds them once."""
        return {}


class Discrete(Family):
    """The conditional of a column with states: a categorical one, or a number."""

    @property
    @abstractmethod
    def table(self) -> Array:
        """Every probability, with shape (*parents' states, states)."""

    def probabilities(self, parents: Sequence[Array]) -> Array:
        """Shape (..., states), for parents' states that broadcast to (...)."""
        return self.table[tuple(parents)]

    def cells(self, slicer: Slicer, rows: Rows) -> Array:
        """The probabilities at a slicer's cells."""
        return slicer.take(self.table, rows)

    @abstractmethod
    def draw_probabilities(self, parents: Sequence[Array], rng: Rng, n: int) -> Array:
        """`n` posterior draws of `probabilities`, with shape (..., n, states)."""

    def draw_cells(self, slicer: Slicer, rows: Rows, rng: Rng, n: int) -> Array:
        """`n` posterior draws of `cells` for one row, on the last axis. Parents lead the scope."""
        *parents, child = (states[..., 0] for states in slicer.states(rows))
        drawn = self.draw_probabilities(parents, rng, n)
        drawn = np.expand_dims(drawn, tuple(range(child.ndim + 2 - drawn.ndim)))
        return np.take_along_axis(drawn, child[..., None, None], -1)[..., 0]

    def log_prob(self, node: Node, rows: Rows) -> Array:
        sizes = {name: column.states for name, column in node.columns.items()}
        with np.errstate(divide="ignore"):
            return np.log(self.cells(Slicer(node.members, (), node.members, sizes), rows))

    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        group = node.group(rows)
        cell = self._cumulative.searchsorted(group + rng.random(n), "right")
        return np.minimum(cell - group * node.size, node.size - 1).astype(np.int16)

    @cached_property
    def _cumulative(self) -> Array:
        """The flattened table's running total. Its i-th row runs from i to exactly i + 1."""
        cumulative = self.table.reshape(-1, self.table.shape[-1]).cumsum(1)
        return (cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]).ravel()

    def summary(self, node: Node) -> pd.DataFrame:
        return node.frame(*described(node, self.table))


class Continuous(Family):
    """The conditional of a column without states, which is linear in its regressors."""

    @property
    @abstractmethod
    def linear(self) -> Linear:
        """The point estimate, as one draw."""

    @property
    def draw_size(self) -> int:
        return self.linear.sd.size * (self.linear.slopes.shape[-1] + 2) ** 2

    @abstractmethod
    def draw(self, rng: Rng, n: int) -> Linear:
        """`n` posterior draws."""

    def log_prob(self, node: Node, rows: Rows) -> Array:
        line = self.linear.at(node.group(rows))
        return line.log_density(rows[node.name], node.covariates(rows))

    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        line = self.linear.at(node.group(rows))
        return line.value(node.covariates(rows), rng.standard_normal(n), rng.random(n))

    def shifts(self, node: Node, rows: Rows, influence: Array, rng: Rng, n: int) -> Array:
        draws, base = self.draw(rng, n), self.log_prob(node, rows)
        group = np.broadcast_to(node.group(rows), length(rows))
        y, x = rows[node.name], node.covariates(rows)
        moves = [(draws.at(group, draw=i).log_density(y, x) - base) @ influence for i in range(n)]
        return np.nan_to_num(np.transpose(moves))

    def summary(self, node: Node) -> pd.DataFrame:
        slopes = [f"slope on {parent}" for parent in node.regressors]
        values = np.hstack([self.linear.intercept, self.linear.slopes[:, 0], self.linear.sd])
        return node.frame(values, ["intercept" if slopes else "mean", *slopes, "sd"])


class Expected(NamedTuple):
    """Rows of a continuous family that are known up to a normal distribution, as EM gives them."""

    group: Array
    values: list[Array]  # the regressors, and then the column on its linear scale
    weights: Array
    covariance: Array  # (rows, values, values)
    is_zero: Array


class Counted(Family):
    """A family with sufficient statistics, so that rows can be added a chunk at a time."""

    seen: Array  # shape (*groups): the rows in which none of the family's cells was filled in

    @classmethod
    @abstractmethod
    def tally(cls, node: Node, rows: Rows, prior: float) -> Self:
        """The statistics of rows in which the whole family is known."""

    @classmethod
    def expected(cls, node: Node, rows: Expected) -> Self:
        """The statistics that such rows are expected to add to a continuous family."""
        raise NotImplementedError

    @classmethod
    @abstractmethod
    def free_parameters(cls, node: Node) -> int: ...

    @abstractmethod
    def __add__(self, other: Self) -> Self:
        """The statistics of both sets of rows, under this family's prior."""

    @abstractmethod
    def with_prior(self, prior: float) -> Self: ...

    @abstractmethod
    def as_if_seen(self) -> Self:
        """The same statistics, with filled-in cells counted like any other."""

    @abstractmethod
    def total(self) -> float:
        """The rows counted, filled in or not."""

    @abstractmethod
    def log_likelihood(self) -> float:
        """Of the counted rows, at the best fit to them."""


def pick_states(probabilities: Array, uniform: Array) -> Array:
    """The state at which each row's cumulative probability passes its uniform draw."""
    cumulative = np.atleast_2d(probabilities).T.copy()
    for before, own in itertools.pairwise(cumulative):  # `cumsum` would take one row at a time
        own += before
    return (cumulative[:-1] <= uniform * cumulative[-1]).sum(0, np.int16)


def described(node: Node, probabilities: Array) -> tuple[Array, list[Any]]:
    """A distribution over states in the user's terms, and the headings of its last axis."""
    ranges = node.column.ranges
    if not ranges:
        return probabilities, list(node.column.state_names)
    recorded, blank = np.split(probabilities, [ranges.size], -1)
    recorded = recorded / recorded.sum(-1, keepdims=True)
    quantiles = ranges.quantiles(recorded, np.array([*_QUANTILES.values()]))
    headings = ["mean", "sd", *_QUANTILES, *node.column.state_names[ranges.size :]]
    return np.concatenate([ranges.moments(recorded), quantiles, blank], -1), headings


def check_array(
    name: str,
    array: Array,
    shape: Sequence[int],
    signed: bool = False,
    largest: float = MAX_MAGNITUDE,
) -> None:
    """Raises unless the array has this shape, and no number in it is beyond `largest`."""
    if array.shape != tuple(shape) or array.dtype.kind not in "iuf":
        raise ValueError(f'"{name}" should hold numbers in the shape {tuple(shape)}')
    least, greatest = float(array.min(initial=0)), float(array.max(initial=0))
    if not (least >= (-largest if signed else 0) and greatest <= largest):
        raise ValueError(f'"{name}" holds a number out of range')
