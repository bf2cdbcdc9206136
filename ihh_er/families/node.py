"""A column with its parents."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ihh_er.schema.column import Column, Kind


class Node(NamedTuple):
    """One column with its parents, sorted by kind."""

    name: str
    kind: Kind
    size: int  # its labels; 0 if it is continuous
    groups: tuple[str, ...]  # its categorical parents
    shape: tuple[int, ...]  # their numbers of labels
    regressors: tuple[str, ...]  # its continuous parents

    @classmethod
    def of(cls, name: str, parents: tuple[str, ...], columns: Mapping[str, Column]) -> "Node":
        groups = tuple(parent for parent in parents if columns[parent].is_categorical)
        regressors = tuple(parent for parent in parents if parent not in groups)
        shape = tuple(columns[parent].size for parent in groups)
        return cls(name, columns[name].kind, columns[name].size, groups, shape, regressors)

    @property
    def parents(self) -> tuple[str, ...]:
        return self.groups + self.regressors

    @property
    def family(self) -> tuple[str, ...]:
        return (*self.parents, self.name)

    @property
    def cells(self) -> int:
        """How many numbers the family's statistics hold."""
        return math.prod(self.shape) * (self.size or (len(self.regressors) + 2) ** 2)

    @property
    def free_parameters(self) -> int:
        own = len(self.regressors) + 2 + (self.kind == "lognormal")
        return math.prod(self.shape) * (self.size - 1 if self.size else own)
