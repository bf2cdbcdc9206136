"""A graph with typed columns: the shape of a network, before any numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ihh_er.structure.columns import Column, Kind
from ihh_er.structure.errors import InputError, quoted
from ihh_er.structure.graph import Graph
from ihh_er.structure.limits import MAX_PARENTS, MAX_TABLE_CELLS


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


@dataclass(frozen=True, eq=False)
class Skeleton:
    """Checked at construction, so that nothing is allocated for a network that cannot be."""

    graph: Graph
    columns: Mapping[str, Column]

    def __post_init__(self) -> None:
        for node in self.nodes.values():
            for parent in node.regressors:
                if node.size:
                    raise InputError(
                        f"{quoted(parent)} is continuous, so it cannot be a parent of the "
                        f"categorical {quoted(node.name)}. Cut it into bins in the spec:\n"
                        f"{bins_hint(parent)}\n"
                        'If its numbers are codes, write kind = "categorical" there instead.'
                    )
                if self.columns[parent].kind == "lognormal":
                    raise InputError(
                        f"{quoted(parent)} is lognormal, so it cannot be a parent of "
                        f'{quoted(node.name)}. Give it kind = "normal" or `bins` in the spec.'
                    )
        largest = max(self.nodes.values(), key=lambda node: node.cells)
        total = sum(node.cells for node in self.nodes.values())
        if total > MAX_TABLE_CELLS:
            raise InputError(
                f"The table of {quoted(largest.name)} given its {len(largest.parents)} parents "
                f"would have {largest.cells:,} cells, and the limit for all tables together is "
                f"{MAX_TABLE_CELLS:,}. Remove edges into it, or merge labels with `groups`."
            )
        busiest = max(self.nodes.values(), key=lambda node: len(node.parents))
        if len(busiest.parents) > MAX_PARENTS:
            raise InputError(
                f"{quoted(busiest.name)} has {len(busiest.parents)} parents, and the limit is "
                f"{MAX_PARENTS}. Remove edges into it."
            )

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """By name, parents first."""
        return {n: Node.of(n, self.graph.parents(n), self.columns) for n in self.graph.nodes}


def bins_hint(name: str, edges: str = "0, 50, 100") -> str:
    """The lines of a spec that cut a column into bins."""
    return f"    [columns.{quoted(name)}]\n    bins = [{edges}]  # choose your own edges"
