"""A graph with typed columns: the shape of a network, before any numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_PARENTS, MAX_TABLE_CELLS
from ihh_er.families.node import Node
from ihh_er.graph.graph import Graph
from ihh_er.schema.column import Column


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
