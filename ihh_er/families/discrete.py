"""The conditional of a column with states, and the two forms of it that are never fitted."""

import itertools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ihh_er.base.arrays import BLANK, Array, Rows, distinct, has_blank, read_only
from ihh_er.families.node import Node, combination
from ihh_er.families.protocol import Draws, Family, Rng, Saved, check_array
from ihh_er.families.slicer import Slicer
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Task
from ihh_er.regression.score_test import Residuals

_QUANTILES = {"min": 1e-11, "5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95, "max": 1}
_BLOCK = 1 << 20  # probabilities at once


class Discrete(Family):
    """Of a categorical column, or of a number.

    All that follows from its `table` is worked out here. A family whose table could be too large
    to build says so, and gives its own `probabilities`, `cells` and `pick`.
    """

    @property
    @abstractmethod
    def table(self) -> Array:
        """Every probability, with shape (*parents' states, states)."""

    @property
    def is_tabulated(self) -> bool:
        """Whether its probabilities are looked up in `table`."""
        return True

    @property
    def has_zeros(self) -> bool:
        """Whether it makes some rows impossible."""
        return self.is_tabulated and not self.table.all()

    @property
    def image(self) -> Array | None:
        """If its one parent fixes it, its state for each of the parent's."""
        return None

    @property
    def dirichlet(self) -> Array | None:
        """If the posterior of each row of its table is a Dirichlet distribution, its parameters."""
        return None

    def logits_in(self, slicer: Slicer) -> int:
        """How many logits one draw of a slicer's cells takes: none, if it draws cells singly."""
        return 0

    def probabilities(self, parents: Sequence[Array]) -> Array:
        """Shape (..., states), for parents' states that broadcast to (...)."""
        return self.table[tuple(parents)]

    def cells(self, slicer: Slicer, rows: Rows, dtype: type = float) -> Array:
        """The probabilities at a slicer's cells, in float64 and at least as precise as `dtype`."""
        return slicer.take(self.table, rows)

    def log_prob(self, node: Node, rows: Rows) -> Array:
        sizes = {name: column.states for name, column in node.columns.items()}
        with np.errstate(divide="ignore"):
            return np.log(self.cells(Slicer(node.members, (), node.members, sizes), rows))

    def pick(self, parents: Sequence[Array], uniform: Array) -> Array:
        """The state at which each row's cumulative probability passes its uniform draw."""
        *shape, size = self.table.shape
        group = combination(parents, shape)
        cell = self._cumulative.searchsorted(group + uniform.astype(float), "right")
        return np.minimum(cell - group * size, size - 1).astype(np.int16)

    @cached_property
    def _cumulative(self) -> Array:
        """The flattened table's running total. Its i-th row runs from i to exactly i + 1."""
        cumulative = self.table.reshape(-1, self.table.shape[-1]).cumsum(1)
        return (cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]).ravel()

    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        return self.pick(node.parent_states(rows), rng.random(n))

    def residuals(self, node: Node, task: Task) -> Residuals:
        """In the column's features. A row that lacks one of the node's cells has none."""
        rows, phi = task.cases.rows, task.child.as_child
        known, step = np.flatnonzero(~has_blank(rows, node.members)), max(_BLOCK // node.size, 1)
        states, margin = np.full(len(task.cases), BLANK), np.zeros(node.size)
        means = np.zeros((len(states), phi.shape[1]))
        for part in (known[i : i + step] for i in range(0, len(known), step)):
            expected = self.probabilities([rows[parent][part] for parent in node.groups])
            states[part], means[part] = rows[node.name][part], expected @ phi
            margin += task.cases.each[part] @ np.broadcast_to(expected, (len(part), node.size))
        return Residuals.of(task, states, means, margin)

    @abstractmethod
    def draw_probabilities(self, parents: Sequence[Array], draws: Draws) -> Array:
        """Posterior draws of `probabilities`, with shape (..., draws, states)."""

    def draw_cells(self, slicer: Slicer, rows: Rows, draws: Draws) -> Array:
        """Posterior draws of `cells` for one row, on the last axis."""
        *parents, child = (states[..., 0] for states in slicer.states(rows))
        drawn = self.draw_probabilities(parents, draws)
        drawn = np.expand_dims(drawn, tuple(range(child.ndim + 2 - drawn.ndim)))
        return np.take_along_axis(drawn, child[..., None, None], -1)[..., 0]

    def shifts(self, node: Node, rows: Rows, influence: Array, draws: Draws) -> Array:
        cells, cell_of = distinct({name: rows[name] for name in node.members})
        group = np.broadcast_to(node.group(cells), len(cells[node.name]))
        _, example, group_of = np.unique(group, return_index=True, return_inverse=True)
        drawn = self.draw_probabilities([cells[parent][example] for parent in node.groups], draws)
        drawn = drawn.reshape(len(example), draws.n, -1)[group_of, :, cells[node.name]]
        totals = np.array([np.bincount(cell_of, weights) for weights in influence.T])
        return totals @ (drawn / np.maximum(drawn.mean(1, keepdims=True), 1e-300) - 1)

    def at_one_draw(self, node: Node, rng: Rng) -> Family:
        every = np.indices(node.shape, sparse=True)
        return GivenTable(self.draw_probabilities(every, Draws.of(rng, 1))[..., 0, :])

    def distribution(self, node: Node, parents: Sequence[Any], given: Mapping[str, Any]) -> Any:
        """NumPyro's, over its states: under the parameters that are `given`, or else its own.

        Parameters may have leading axes, as they do inside a plate, which broadcast against rows.
        """
        import jax.numpy as jnp
        from numpyro.distributions import Categorical
        from numpyro.ops.indexing import Vindex

        table = self.table_at(given) if given else jnp.asarray(self.table)
        table = table.reshape(*table.shape[: table.ndim - len(node.members)], -1, node.size)
        return Categorical(Vindex(table)[..., combination(parents, node.shape), :])

    def parameter_shapes(self, node: Node) -> dict[str, tuple[int, ...]]:
        return {"table": (*node.shape, node.size)}

    def table_at(self, parameters: Mapping[str, Any]) -> Any:
        """Its table under other parameters, in NumPy or JAX. Their leading axes are kept."""
        return parameters["table"]

    def with_draws(self, node: Node, draws: Mapping[str, Array]) -> Family:
        return DrawnTable(self.table_at(draws))

    def is_listed(self, node: Node) -> bool:
        """Whether its summary has a row for each combination of its parents."""
        return True

    def summary(self, node: Node, posterior: Self) -> pd.DataFrame:
        return node.frame(*described(node, self.table))


def as_discrete(family: Family) -> Discrete:
    """The family of a column that has states."""
    assert isinstance(family, Discrete)
    return family


class Certain(Discrete):
    """A conditional with no uncertainty, whose every draw is itself."""

    def draw_probabilities(self, parents: Sequence[Array], draws: Draws) -> Array:
        return self.probabilities(parents)[..., None, :].repeat(draws.n, -2)

    def draw_cells(self, slicer: Slicer, rows: Rows, draws: Draws) -> Array:
        return self.cells(slicer, rows)

    def shifts(self, node: Node, rows: Rows, influence: Array, draws: Draws) -> Array:
        return np.zeros((influence.shape[1], draws.n))

    def at_one_draw(self, node: Node, rng: Rng) -> Family:
        return self

    def tempered(self, effect: float) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class GivenTable(Certain):
    """A table from a BIF file or a frame, with shape (*parents' states, states)."""

    tag, form = "given", ""
    given: Array

    @property
    def table(self) -> Array:
        return self.given

    def check(self, node: Node) -> None:
        _check_table(self.given, (*node.shape, node.size))

    def saved(self) -> dict[str, Any]:
        return {"table": self.given}

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        return cls(np.array(saved["table"], float))


@dataclass(frozen=True, eq=False)
class DrawnTable(Discrete):
    """Draws of a table, with shape (draws, *parents' states, states). The estimate is the mean."""

    tag, is_drawn = "table of draws", True
    tables: Array

    def check(self, node: Node) -> None:
        _check_table(self.tables, (max(len(self.tables), 1), *node.shape, node.size))

    @cached_property
    def table(self) -> Array:
        mean = self.tables.mean(0)
        return read_only(mean / mean.sum(-1, keepdims=True))

    def tempered(self, effect: float) -> Self:
        """Draws that were made elsewhere are taken as they are."""
        return self

    def draw_probabilities(self, parents: Sequence[Array], draws: Draws) -> Array:
        group = combination(parents, self.table.shape[:-1])
        by_group = self.tables.reshape(len(self.tables), -1, self.table.shape[-1])
        return by_group[draws.picks(len(self.tables)), group[..., None]]

    def saved(self) -> dict[str, Any]:
        return {"table": self.tables}

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        return cls(np.array(saved["table"], float))


def _check_table(table: Array, shape: tuple[int, ...]) -> None:
    check_array("table", table, shape)
    if not np.allclose(table.sum(-1), 1):
        raise ValueError("a row of the table does not sum to 1")


def pick_states(masses: Array, uniform: Array) -> Array:
    """The state at which each row's cumulative share of its masses passes its uniform draw."""
    cumulative = np.atleast_2d(masses).T.copy()
    for before, state in itertools.pairwise(cumulative):  # `cumsum` would take one row at a time
        state += before
    is_past = (cumulative[:-1] <= uniform * cumulative[-1]).view(np.uint8)
    return is_past.sum(0, np.min_scalar_type(len(is_past))).astype(np.int16)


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


def counts_frame(node: Node, counts: Array) -> pd.DataFrame:
    """Counts by label. Those of a number are summed, since users never see its states."""
    ranges, names = node.column.ranges, node.column.state_names
    if not ranges:
        return node.frame(counts, names)
    recorded, blank = np.split(counts, [ranges.size], -1)
    summed = np.concatenate([recorded.sum(-1, keepdims=True), blank], -1)
    return node.frame(summed, ["rows", *names[ranges.size :]])
