"""What every family of conditional distributions offers.

A new family is a subclass of `Discrete` or `Continuous` in a file of its own, and an entry in
`registry.py`. Its methods for NumPyro import that library when they are called, so that fits and
questions never wait for JAX to load.

Here rows hold states: -1 or NaN is a value that is not known.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, ArrayValue, Rows
from ihh_er.base.cases import Cases
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_MAGNITUDE
from ihh_er.families.node import Node
from ihh_er.regression.features import Features

Saved = Mapping[str, Any]
Rng = np.random.Generator
Moves = Mapping[str, Array]  # for each column with states, where each of its old states now is

DEFAULT_PRIOR = 1.0  # pseudo-rows; Jeffreys' prior, for a yes/no column


class Settings(NamedTuple):
    """What a fit knows beside one conditional's own rows.

    Attributes:
        features: Of every column with states.
        prior: Pseudo-rows for each row of a table, if the user gave them.
        stated: For each column that has one, the spec's `conditional`.
        prefers_tables: Whether every conditional among labels is to be a plain table.
        regressions_pay: If not, a conditional among labels is a table however thin.
        is_compact: Whether a small model file matters more than each family's own errors.
        design_effects: Of each column's mean, where the rows of one unit are alike.
    """

    features: Mapping[str, Features] = MappingProxyType({})
    prior: float | None = None
    stated: Mapping[str, str] = MappingProxyType({})
    prefers_tables: bool = False
    regressions_pay: bool = True
    is_compact: bool = False
    design_effects: Mapping[str, float] = MappingProxyType({})

    @property
    def pseudo_rows(self) -> float:
        return DEFAULT_PRIOR if self.prior is None else self.prior


class Draws(NamedTuple):
    """A request for `n` posterior draws, which is put to several families in turn."""

    n: int
    rng: Rng
    seed: int

    @classmethod
    def of(cls, rng: Rng, n: int) -> "Draws":
        return cls(n, rng, int(rng.integers(2**63)))

    def shared(self, topic: int) -> Rng:
        """The same random numbers for all families whose errors have a topic in common."""
        return np.random.default_rng([self.seed, topic])

    def picks(self, held: int) -> Array:
        """`n` positions among draws that were made elsewhere, and the same ones in every family."""
        return np.resize(self.shared(0).permutation(held), self.n)


class Family(ArrayValue, ABC):
    """p(column | parents), with what the data says of its parameters."""

    tag: ClassVar[str]  # its name in a spec, in summaries and in model files
    is_drawn: ClassVar[bool] = False  # whether its posterior is a set of draws, as from NUTS

    # Fitting. Cases have every member of the node.

    @classmethod
    def fit(cls, node: Node, cases: Cases, settings: Settings) -> "Family":
        raise InputError(f"{quoted(node.name)} cannot be fitted as a {cls.tag}. Choose another.")

    def refitted(self, node: Node, cases: Cases, settings: Settings) -> "Family":
        """To cases that differ a little from its own, as in each step of EM."""
        return self.fit(node, cases, settings)

    def updated(self, node: Node, moves: Moves, cases: Cases, settings: Settings) -> "Family":
        """With more rows counted in. `node` has any states that are new."""
        raise cannot_update(f"{quoted(node.name)} is a {self.tag}, which cannot take more rows")

    @abstractmethod
    def check(self, node: Node) -> None:
        """Raises ValueError unless it is a valid conditional for the node."""

    # The distribution.

    @abstractmethod
    def log_prob(self, node: Node, rows: Rows) -> Array:
        """For each row, the log-probability of the column given its parents."""

    @abstractmethod
    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        """A draw of the column for each of `n` rows of its parents."""

    # Its posterior.

    @abstractmethod
    def shifts(self, node: Node, rows: Rows, influence: Array, draws: Draws) -> Array:
        """How `influence.T @ log_prob(rows)` moves under posterior draws, to first order.

        `influence` has the shape (rows, answers), and the result (answers, draws).
        """

    @abstractmethod
    def at_one_draw(self, node: Node, rng: Rng) -> "Family":
        """The conditional whose parameters are one draw from this one's posterior."""

    @property
    def draw_size(self) -> int:
        """The numbers in one posterior draw, apart from those that a question slices out."""
        return 0

    @abstractmethod
    def tempered(self, effect: float) -> Self:
        """With the posterior that it would have from `effect` times fewer rows.

        This is how a unit and survey weights reach its intervals.
        """

    def unreached(self) -> Array | None:
        """For each combination of its groups, whether only the prior speaks for it."""
        return None

    # NumPyro.

    @abstractmethod
    def parameter_shapes(self, node: Node) -> dict[str, tuple[int, ...]]:
        """By name. The site of each is `node.site(name)`."""

    def sample_prior(self, node: Node) -> dict[str, Any]:
        """Its parameters, from NumPyro sites under the prior that it was fitted with."""
        return {}

    @abstractmethod
    def with_draws(self, node: Node, draws: Mapping[str, Array]) -> "Family":
        """With these draws of its parameters, on their first axis, as its posterior."""

    # What users see, and what is saved.

    @property
    def form(self) -> str:
        """What a summary says of it, after its name."""
        return f", as a {self.tag}"

    @abstractmethod
    def summary(self, node: Node, posterior: Self) -> pd.DataFrame:
        """What `Network.table` shows. Any interval in it comes from `posterior`."""

    def row_counts(self, node: Node) -> pd.DataFrame | None:
        """What `Network.counts` shows, if the family keeps that."""
        return None

    @abstractmethod
    def saved(self) -> dict[str, Any]:
        """Its entry in a model file."""

    @classmethod
    @abstractmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        """The inverse of `saved`."""

    def features(self, node: Node) -> dict[str, Features]:
        """The columns' features that it uses. Families share them, so a file holds them once."""
        return {}


class Counted(Family):
    """A family with sufficient statistics, which can be added.

    Their arrays have an axis for each of the node's groups and then, in a table, for the column.
    """

    seen: Array  # shape (*groups): the rows in which none of the family's cells was filled in

    @classmethod
    @abstractmethod
    def tally(cls, node: Node, cases: Cases, prior: float) -> Self: ...

    @classmethod
    def fit(cls, node: Node, cases: Cases, settings: Settings) -> Self:
        return cls.tally(node, cases, settings.pseudo_rows)

    def updated(self, node: Node, moves: Moves, cases: Cases, settings: Settings) -> Self:
        return moved(self, node, moves) + self.tally(node, cases, 0)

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

    def coarsened(self) -> Self:
        """Without the digits that one imputation of many has no use for."""
        return self

    @abstractmethod
    def total(self) -> float:
        """The rows counted, filled in or not."""

    @abstractmethod
    def log_likelihood(self) -> float:
        """Of the counted rows, at the best fit to them."""

    def unreached(self) -> Array:
        return np.asarray(self.seen < 0.5)


def moved(statistics: Any, node: Node, moves: Moves) -> Any:
    """With each state's part where that state now is, and 0 for the states that are new.

    `statistics` is an array, or a record whose arrays are all to be moved.
    """
    if is_dataclass(statistics) and not isinstance(statistics, type):
        parts = {x.name: getattr(statistics, x.name) for x in fields(statistics)}
        return replace(statistics, **{key: moved(x, node, moves) for key, x in parts.items()})
    if not isinstance(statistics, np.ndarray):
        return statistics
    axes = [name for name in node.members if name in (*node.groups, node.name) and name in moves]
    axes = axes[: statistics.ndim]
    shape = *(node.columns[name].states for name in axes), *statistics.shape[len(axes) :]
    wider = np.zeros(shape, statistics.dtype)
    wider[np.ix_(*(moves[name] for name in axes))] = statistics
    return wider


def cannot_update(reason: str) -> InputError:
    return InputError(f"{reason}. Fit or learn again, on all of the data together.")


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
