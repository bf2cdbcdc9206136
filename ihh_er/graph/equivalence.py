"""Which of a graph's edges could point the other way and fit any data just as well."""

from collections.abc import Collection

from ihh_er.graph.graph import Edge, Graph


def reversible_edges(graph: Graph, fixed: Collection[Edge] = ()) -> set[Edge]:
    """The edges left undirected in the graph's Markov equivalence class.

    The edges into a collider of non-adjacent parents are fixed, as are those in `fixed`, and
    Meek's first three rules fix what follows from them.

    >>> sorted(reversible_edges(Graph("A -> B; B, C -> D; D -> E")))
    [('A', 'B')]
    """
    adjacent = {node: {*graph.parents(node), *graph.children(node)} for node in graph.nodes}
    loose = {(a, b) for a, b in graph.edges if set(graph.parents(b)) <= adjacent[a] | {a}}
    loose.difference_update(fixed)

    def fixed_parents(node: str) -> set[str]:
        return {parent for parent in graph.parents(node) if (parent, node) not in loose}

    def forced(a: str, b: str) -> bool:
        beside = [c for c in fixed_parents(b) if (a, c) in loose or (c, a) in loose]
        return (
            any(c not in adjacent[b] for c in fixed_parents(a))
            or any(a in fixed_parents(c) for c in fixed_parents(b))
            or any(c != d and d not in adjacent[c] for c in beside for d in beside)
        )

    while newly_fixed := {edge for edge in loose if forced(*edge)}:
        loose -= newly_fixed
    return loose
