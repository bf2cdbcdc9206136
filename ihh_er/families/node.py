"""A column with its parents."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases
from ihh_er.schema.column import Column, Kind, Label, label_index

TABULATED_CELLS = 50_000  # a table up to this size is worth building: it takes a millisecond or so


class Node(NamedTuple):
    """One column with its parents, sorted by how they act on it.

    A column with states depends on the states of all its parents. A normal or lognormal column has
    a line for each combination of its categorical parents, and its other parents are regressors.
    """

    name: str
    kind: Kind
    size: int  # its states; 0 if it is normal or lognormal
    groups: tuple[str, ...]  # the parents that act through their states
    shape: tuple[int, ...]  # their numbers of states
    regressors: tuple[str, ...]  # the parents that act through their values
    columns: Mapping[str, Column]  # itself and its parents

    @classmethod
    def of(cls, name: str, parents: Sequence[str], columns: Mapping[str, Column]) -> "Node":
        members = {member: columns[member] for member in (*parents, name)}
        child = members[name]
        groups = tuple(name for name in parents if child.has_states or members[name].is_categorical)
        regressors = tuple(parent for parent in parents if parent not in groups)
        shape = tuple(members[parent].states for parent in groups)
        return cls(name, child.kind, child.states, groups, shape, regressors, members)

    @property
    def parents(self) -> tuple[str, ...]:
        return self.groups + self.regressors

    @property
    def members(self) -> tuple[str, ...]:
        return *self.groups, *self.regressors, self.name

    @property
    def column(self) -> Column:
        return self.columns[self.name]

    @property
    def has_states(self) -> bool:
        return self.column.has_states

    @property
    def has_only_labels(self) -> bool:
        """Whether it and all of its parents are categorical."""
        return all(column.is_categorical for column in self.columns.values())

    @property
    def cells(self) -> int:
        """How many numbers its table, or its statistics, would hold."""
        per_group = self.size if self.has_states else (len(self.regressors) + 2) ** 2
        return math.prod(self.shape) * per_group

    def counts(self, cases: Cases) -> Array:
        """The rows in each cell of its table."""
        return cases.counts(self.members, (*self.shape, self.size))

    def merged(self, cases: Cases) -> Cases:
        """With equal rows as one, if its table is small enough to count."""
        is_small = self.has_states and self.cells <= TABULATED_CELLS
        return Cases.of_table(self.members, self.counts(cases)) if is_small else cases

    def site(self, parameter: str | None = None) -> str:
        """Its name in NumPyro, or a parameter's. ArviZ saves to netCDF, which allows no "/"."""
        name = self.name.replace("/", "_")
        return f"{name}.{parameter}" if parameter else name

    def parent_states(self, rows: Mapping[str, Any]) -> list[Any]:
        return [rows[parent] for parent in self.groups]

    def group(self, rows: Mapping[str, Any]) -> Any:
        """For each row, the position of its `groups` among all their combinations."""
        return combination(self.parent_states(rows), self.shape)

    def covariates(self, rows: Mapping[str, Any], xp: Any = np) -> list[Any]:
        """Each regressor's values. `xp` is NumPy or jax.numpy."""
        return [self.columns[parent].covariate(rows[parent], xp) for parent in self.regressors]

    def frame(self, values: Array, headings: Sequence[Label]) -> pd.DataFrame:
        """`values` with a row for each combination of `groups`."""
        index = product_index({name: self.columns[name].state_names for name in self.groups})
        columns = label_index(headings, self.name)
        return pd.DataFrame(values.reshape(-1, len(headings)), index, columns, copy=True)


def combination(states: Sequence[Any], shape: Sequence[int]) -> Any:
    """Positions in a flattened table, for NumPy or JAX arrays that broadcast together."""
    position: Any = np.zeros((), np.int32)
    for along_axis, size in zip(states, shape, strict=True):
        position = position * size + along_axis.astype(np.int32)
    return position


def product_index(labels: Mapping[str, Sequence[Label]]) -> pd.Index:
    """Every combination of the columns' labels, with the last changing fastest."""
    levels = [label_index(level, name) for name, level in labels.items()]
    if len(levels) < 2:
        return levels[0] if levels else pd.RangeIndex(1)
    codes = np.indices([len(level) for level in levels], np.int16).reshape(len(levels), -1)
    return pd.MultiIndex(levels, list(codes), names=list(labels), verify_integrity=False)
