"""A graph with typed columns: the shape of a network, before any numbers."""

from collections.abc import Collection, Mapping

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_PARENTS, MAX_TABLE_CELLS
from ihh_er.families.node import Node
from ihh_er.graph.graph import Graph
from ihh_er.schema.column import Column


def can_parent(parent: Column, child: Column) -> bool:
    """Whether the kinds of two columns allow the edge."""
    fits = parent.has_states or (parent.kind == "normal" and not child.has_states)
    return fits and parent.name != child.name


def check_edges(graph: Graph, columns: Mapping[str, Column]) -> None:
    """Raises for a graph that the columns' kinds do not allow, or that has too many parents."""
    for parent, child in graph.edges:
        if not can_parent(columns[parent], columns[child]):
            raise InputError(
                f"{quoted(parent)} is {columns[parent].kind}, so it cannot be a parent of "
                f'{quoted(child)}. Remove its `kind` from the spec: the default, "number", can be '
                "a parent of anything."
            )
    busiest = max(graph.nodes, key=lambda name: len(graph.parents(name)))
    if len(graph.parents(busiest)) > MAX_PARENTS:
        raise InputError(
            f"{quoted(busiest)} has {len(graph.parents(busiest))} parents, and the limit is "
            f"{MAX_PARENTS}. Remove edges into it."
        )


def nodes_of(graph: Graph, columns: Mapping[str, Column]) -> dict[str, Node]:
    """By name, parents first. Raises for a graph that the columns cannot have."""
    check_edges(graph, columns)
    return {name: Node.of(name, graph.parents(name), columns) for name in graph.nodes}


def check_table_sizes(tables: Collection[Node]) -> None:
    """Raises if these are too large to be tables, before anything is allocated for them."""
    if sum(node.cells for node in tables) > MAX_TABLE_CELLS:
        largest = max(tables, key=lambda node: node.cells)
        raise InputError(
            f"The table of {quoted(largest.name)} given its {len(largest.parents)} parents "
            f"would have {largest.cells:,} cells, and the limit for all tables together is "
            f"{MAX_TABLE_CELLS:,}. Remove edges into it, or merge labels with `groups`."
        )
