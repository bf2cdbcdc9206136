"""A directed acyclic graph over column names, and what it says about independence."""

import graphlib
import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence

from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_NODES, MAX_SAMPLING_ORDERS
from ihh_er.base.text import find_name
from ihh_er.graph import notation
from ihh_er.graph.svg import svg

Edge = tuple[str, str]
Names = str | Iterable[str] | None


class Graph:
    """An immutable directed acyclic graph, from its notation or from each node's parents.

    Two graphs are equal when they have the same nodes and edges.

    >>> graph = Graph("A -> B; A, B -> C; D")
    >>> graph.factorization()
    'p(A) p(B | A) p(C | A, B) p(D)'
    >>> graph == Graph({"D": [], "C": ["B", "A"], "B": ["A"]})
    True
    """

    _parents: dict[str, tuple[str, ...]]

    def __init__(self, structure: "str | Mapping[str, Sequence[str]] | Graph") -> None:
        if isinstance(structure, Graph):
            structure = structure._parents
        elif isinstance(structure, str):
            structure = notation.parse(structure)
        elif not isinstance(structure, Mapping):
            raise InputError(f'A graph is text such as "A -> B; A, B -> C", not {structure!r}.')
        parents = {node: tuple(dict.fromkeys(as_names(structure[node]))) for node in structure}
        parents |= {node: () for node in itertools.chain(*parents.values()) if node not in parents}
        if not 0 < len(parents) <= MAX_NODES:
            raise InputError(
                f"The graph has {len(parents):,} nodes, and it needs between 1 and {MAX_NODES:,}."
            )
        self._parents = {node: parents[node] for node in _topological(parents)}
        self._children: dict[str, tuple[str, ...]] = dict.fromkeys(self._parents, ())
        for parent, child in self.edges:
            self._children[parent] += (child,)

    @property
    def nodes(self) -> tuple[str, ...]:
        """Parents before children, and otherwise in order of first mention."""
        return tuple(self._parents)

    @property
    def edges(self) -> tuple[Edge, ...]:
        """Pairs of (parent, child)."""
        return tuple(
            (parent, node) for node, parents in self._parents.items() for parent in parents
        )

    @property
    def roots(self) -> tuple[str, ...]:
        """The nodes without parents."""
        return tuple(node for node, parents in self._parents.items() if not parents)

    def with_edges(self, edges: Iterable[Edge]) -> "Graph":
        parents = dict(self._parents)
        for parent, child in edges:
            parents[child] += (parent,)
        return Graph(parents)

    def find(self, name: str) -> str:
        """The node that `name` means, whatever its letter case and spacing."""
        is_exact = isinstance(name, str) and name in self._parents
        return name if is_exact else find_name(name, self._parents)

    def parents(self, node: str) -> tuple[str, ...]:
        return self._parents[self.find(node)]

    def children(self, node: str) -> tuple[str, ...]:
        return self._children[self.find(node)]

    def ancestors(self, nodes: Names) -> set[str]:
        """`nodes` and every node with a directed path to one of them."""
        return ancestral(self._parents, map(self.find, as_names(nodes)))

    def factorization(self) -> str:
        """The joint distribution as a product of one conditional per node."""
        return " ".join(
            f"p({node} | {', '.join(parents)})" if parents else f"p({node})"
            for node, parents in self._parents.items()
        )

    def sampling_orders(self) -> list[tuple[str, ...]]:
        """Every order in which the nodes can be drawn, each after its parents.

        >>> Graph("A -> B, C").sampling_orders()
        [('A', 'B', 'C'), ('A', 'C', 'B')]
        """
        begun: list[tuple[tuple[str, ...], tuple[str, ...]]] = [((), self.roots)]
        for _ in self._parents:
            if sum(len(ready) for _, ready in begun) > MAX_SAMPLING_ORDERS:
                raise InputError(
                    f"The graph has more than {MAX_SAMPLING_ORDERS:,} sampling orders, too many "
                    "to list. `graph.nodes` is one of them."
                )
            begun = [
                ((*order, node), ready[:i] + ready[i + 1 :] + self._freed(order, node))
                for order, ready in begun
                for i, node in enumerate(ready)
            ]
        return [order for order, _ in begun]

    def _freed(self, drawn: tuple[str, ...], node: str) -> tuple[str, ...]:
        """The children that were waiting for `node` alone."""
        return tuple(
            child
            for child in self._children[node]
            if all(parent == node or parent in drawn for parent in self._parents[child])
        )

    def independent(self, a: Names, b: Names, given: Names = ()) -> bool:
        """Whether `given` d-separates `a` from `b`.

        It does when it cuts every path between them in the moral graph of their ancestors.

        >>> collider = Graph("A, B -> C")
        >>> collider.independent("A", "B"), collider.independent("A", "B", given=["C"])
        (True, False)
        """
        start, end, cut = ({self.find(n) for n in as_names(names)} for names in (a, b, given))
        neighbours: dict[str, set[str]] = {node: set() for node in self._parents}
        for node in self.ancestors(start | end | cut):
            family = {node, *self._parents[node]} - cut
            for member in family:
                neighbours[member] |= family
        return not ancestral(neighbours, start - cut) & end

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[frozenset[str], frozenset[Edge]]:
        return frozenset(self.nodes), frozenset(self.edges)

    def __str__(self) -> str:
        return notation.unparse(self._parents)

    def __repr__(self) -> str:
        return f"Graph({str(self)!r})"

    def _repr_svg_(self) -> str:
        return svg(self._parents)


def ancestral(parents: Mapping[str, Iterable[str]], nodes: Iterable[str]) -> set[str]:
    """`nodes` and all that can be reached from them by following `parents`."""
    reached = set(nodes)
    stack = list(reached)
    while stack:
        fresh = set(parents[stack.pop()]) - reached
        reached |= fresh
        stack.extend(fresh)
    return reached


def as_names(names: Names) -> list[str]:
    """One name, several or none, as a list."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(names)
    return [] if names is None else [names]


def _topological(parents: Mapping[str, Sequence[str]]) -> list[str]:
    sorter = graphlib.TopologicalSorter(parents)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise InputError(
            f"The graph has a cycle: {cycle}. Remove or reverse one of these edges."
        ) from None
    mention = {node: i for i, node in enumerate(parents)}
    ready: list[tuple[int, str]] = []
    order = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, (mention[node], node))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order
