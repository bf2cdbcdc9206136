"""A column that its parents determine, as a code does its text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.cases import Cases
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.discrete import Certain
from ihh_er.families.node import TABULATED_CELLS, Node, product_index
from ihh_er.families.protocol import Family, Moves, Saved, Settings, cannot_update, check_array
from ihh_er.families.slicer import Slicer
from ihh_er.families.table import TRACE_PRIOR, ProbabilityTable, can_be_table
from ihh_er.regression.features import Features

# A log Bayes factor. It beats the number of pairs of columns that a search tries, many times over.
_CONVINCING = 20.0


@dataclass(frozen=True, eq=False)
class Determined(Certain):
    """A table with a single 1 in each row, held without its zeros.

    Attributes:
        states: For each state of its one parent, the column's.
        size: The column's number of states.
    """

    tag, form = "determined", ", fixed by its parent"
    is_tabulated = False
    states: Array
    size: int

    @staticmethod
    def describes(node: Node, cases: Cases) -> bool:
        """Whether each group of rows agrees on one state, beyond what chance would do.

        Unless the node could be a table, its one parent must show all of its states.
        """
        is_pair = len(node.parents) == 1 and all(x.is_discrete for x in node.columns.values())
        if not (is_pair or can_be_table(node)) or not len(cases):
            return False
        image = image_in(node, cases)
        if image is None or (image.min() < 0 and not can_be_table(node)):
            return False
        rows = np.bincount(node.group(cases.rows), cases.each, len(image))[image >= 0]
        shares = cases.counts([node.name], [node.size])[image[image >= 0]] / cases.total
        return bool(-(rows - 1) @ np.log(shares) > _CONVINCING)

    @classmethod
    def fit(cls, node: Node, cases: Cases, settings: Settings) -> Family:
        """A table with no pseudo-rows serves where it is small, and keeps its counts."""
        image = image_in(node, cases)
        is_large_pair = len(node.parents) == 1 and node.cells > TABULATED_CELLS
        if is_large_pair and image is not None and image.min() >= 0:
            return cls(image, node.size)
        return ProbabilityTable.tally(node, cases, TRACE_PRIOR)

    def updated(self, node: Node, moves: Moves, cases: Cases, settings: Settings) -> Family:
        (parent,) = node.groups
        earlier = {parent: moves[parent], node.name: moves[node.name][self.states]}
        image = image_in(node, Cases({n: np.append(x, cases.rows[n]) for n, x in earlier.items()}))
        if image is None or image.min() < 0:
            raise cannot_update(
                f"In the model, {quoted(parent)} fixes {quoted(node.name)}, and in the new rows it "
                "does not"
            )
        return Determined(image, node.size)

    def check(self, node: Node) -> None:
        check_array("image", self.states, node.shape)
        if self.states.ndim != 1 or self.size != node.size or self.states.max() >= node.size:
            raise ValueError('"image" holds a state that the column does not have')

    @property
    def image(self) -> Array:
        return self.states

    def _probability(self, parent: Any, child: Any, xp: Any = np) -> Any:
        """A pair that was never seen has a trace, so that its log-probability is finite."""
        return xp.where(xp.asarray(self.states)[parent] == child, 1.0, TRACE_PRIOR / self.size)

    def probabilities(self, parents: Sequence[Array]) -> Array:
        return self._probability(parents[0][..., None], np.arange(self.size))

    @property
    def table(self) -> Array:
        if len(self.states) * self.size > MAX_TABLE_CELLS:
            raise InputError(
                f"As a table, this column would be over the limit of {MAX_TABLE_CELLS:,} cells."
            )
        return self.probabilities([np.arange(len(self.states))])

    def cells(self, slicer: Slicer, rows: Rows, dtype: type = float) -> Array:
        return self._probability(*slicer.states(rows))

    def pick(self, parents: Sequence[Array], uniform: Array) -> Array:
        return self.states[parents[0]].astype(np.int16)

    def distribution(self, node: Node, parents: Sequence[Any], given: Mapping[str, Any]) -> Any:
        import jax.numpy as jnp
        from numpyro.distributions import Categorical

        return Categorical(self._probability(parents[0][..., None], jnp.arange(self.size), jnp))

    def parameter_shapes(self, node: Node) -> dict[str, tuple[int, ...]]:
        return {}

    def summary(self, node: Node, posterior: Self) -> pd.DataFrame:
        index = product_index({name: node.columns[name].state_names for name in node.groups})
        return pd.DataFrame({node.name: [node.column.state_names[i] for i in self.states]}, index)

    def saved(self) -> dict[str, Any]:
        return {"image": self.states}

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        return cls(np.array(saved["image"], int), node.size)


def image_in(node: Node, cases: Cases) -> Array | None:
    """The state of each group of rows, or -1 if it has none. None if some group has two."""
    group, child = node.group(cases.rows), cases.rows[node.name]
    image = np.full(node.cells // node.size, -1)
    image[group] = child
    return image if (image[group] == child).all() else None
