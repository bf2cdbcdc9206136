"""A column that its one parent determines, as a code does its text, when both have many labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.categorical import TRACE_PRIOR
from ihh_er.families.features import Features
from ihh_er.families.node import Node, product_index
from ihh_er.families.protocol import Discrete, Rng, Saved, check_array
from ihh_er.families.slicer import Slicer


@dataclass(frozen=True, eq=False)
class Determined(Discrete):
    """It is a table with a single 1 in each row, kept without its zeros. It has no uncertainty.

    Attributes:
        image: For each state of the parent, the column's.
        size: The column's number of states.
    """

    tag = "determined"
    image: Array
    size: int

    @classmethod
    def of(cls, node: Node, rows: Rows) -> Self | None:
        """From rows that have both columns, if they show every parent state with just one state."""
        parent, child, image = rows[node.groups[0]], rows[node.name], np.full(node.shape[0], -1)
        image[parent] = child
        return (
            cls(image, node.size) if image.min() >= 0 and (image[parent] == child).all() else None
        )

    def check(self, node: Node) -> None:
        check_array("image", self.image, node.shape)
        if self.size != node.size or self.image.max() >= node.size:
            raise ValueError('"image" holds a state that the column does not have')

    def probability(self, parent: Any, child: Any, xp: Any = np) -> Any:
        """A pair that was never seen has a trace, so that its log-probability is finite."""
        return xp.where(xp.asarray(self.image)[parent] == child, 1.0, TRACE_PRIOR / self.size)

    def probabilities(self, parents: Sequence[Array]) -> Array:
        return self.probability(parents[0][..., None], np.arange(self.size))

    @property
    def table(self) -> Array:
        if len(self.image) * self.size > MAX_TABLE_CELLS:
            raise InputError(
                f"As a table, this column would be over the limit of {MAX_TABLE_CELLS:,} cells."
            )
        return self.probabilities([np.arange(len(self.image))])

    def cells(self, slicer: Slicer, rows: Rows) -> Array:
        return self.probability(*slicer.states(rows))

    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        return self.image[rows[node.groups[0]]].astype(np.int16)

    def draw_probabilities(self, parents: Sequence[Array], rng: Rng, n: int) -> Array:
        return self.probabilities(parents)[..., None, :]

    def draw_cells(self, slicer: Slicer, rows: Rows, rng: Rng, n: int) -> Array:
        return self.cells(slicer, rows)

    def shifts(self, node: Node, rows: Rows, influence: Array, rng: Rng, n: int) -> Array:
        return np.zeros((influence.shape[1], n))

    def summary(self, node: Node) -> pd.DataFrame:
        index = product_index({name: node.columns[name].state_names for name in node.groups})
        return pd.DataFrame({node.name: [node.column.state_names[i] for i in self.image]}, index)

    def row_counts(self, node: Node) -> None:
        return None

    def saved(self) -> dict[str, Any]:
        return {"image": self.image}

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        return cls(np.array(saved["image"], int), node.size)
