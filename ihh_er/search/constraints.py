"""What the analyst knows of a graph before the data: tiers, and required and forbidden edges."""

import graphlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_PARENTS
from ihh_er.base.text import find_name, matching_names
from ihh_er.graph.graph import Graph
from ihh_er.schema.spec import Spec
from ihh_er.search.bic import mask_of, members

_Edge = tuple[int, int]  # a parent and its child, by number


@dataclass(frozen=True)
class Constraints:
    """For each column by number, sets of columns as bit masks."""

    names: Sequence[str]
    required: list[int]  # its parents in any graph
    barred: list[int]  # never its parents
    earlier: list[int]  # come before it in any ordering
    max_parents: int

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    def graph(self, parents: Sequence[int]) -> Graph:
        """The graph in which each column has these parents."""
        named = ([self.names[i] for i in members(mask)] for mask in parents)
        return Graph(dict(zip(self.names, named, strict=True)))

    def bars(self, parent: str, child: str) -> bool:
        return bool(self.barred[self._numbers[child]] >> self._numbers[parent] & 1)

    def with_only_parent(self, parent: str, child: str) -> "Constraints | None":
        """These constraints with just that edge into the child, if they allow it."""
        a, b = self._numbers[parent], self._numbers[child]
        is_later = child in self.graph(self.earlier).ancestors(parent)
        if is_later or self.bars(parent, child) or self.required[b] or not self.max_parents:
            return None
        required, barred, earlier = list(self.required), list(self.barred), list(self.earlier)
        required[b], barred[b], earlier[b] = 1 << a, ~(1 << a), earlier[b] | 1 << a
        return Constraints(self.names, required, barred, earlier, self.max_parents)

    def with_order(self, graph: Graph, names: Sequence[str]) -> Graph:
        """With an edge to each column from all that must precede it. `names` breaks ties."""
        in_time = self.graph(self.earlier)
        return Graph({name: graph.parents(name) + in_time.parents(name) for name in names})

    def additions(self, graph: Graph) -> Callable[[str, str], bool]:
        """A test of whether an edge may be added to the graph."""
        both = self.with_order(graph, self.names)
        before = {name: both.ancestors(name) for name in self.names}

        def may_add(parent: str, child: str) -> bool:
            has_room = len(graph.parents(child)) < self.max_parents
            return has_room and not self.bars(parent, child) and child not in before[parent]

        return may_add


def constraints_of(spec: Spec, names: Sequence[str]) -> Constraints:
    """The spec's constraints on these columns. Raises if they contradict each other."""

    def number(name: str) -> int:
        return names.index(find_name(name, names, "the data that can be modelled"))

    require = {(number(a), number(b)) for a, b in spec.require}
    forbid = {(number(a), number(b)) for a, b in spec.forbid}
    tiers = [list(map(number, tier)) for tier in spec.tiers]
    if require & forbid:
        a, b = min(require & forbid)
        raise InputError(f"{names[a]} -> {names[b]} is both required and forbidden. Keep one.")
    ordered = require | _tier_edges(tiers, names)
    barred = forbid | {(b, a) for a, b in ordered}
    most = MAX_PARENTS if spec.max_parents is None else min(spec.max_parents, MAX_PARENTS)

    def masks(edges: set[_Edge]) -> list[int]:
        return [mask_of(a for a, b in edges if b == child) for child in range(len(names))]

    constraints = Constraints(names, masks(require), masks(barred), masks(ordered), most)
    _check(constraints)
    return constraints


def check_graph(graph: Graph, spec: Spec) -> None:
    """Raises if a given graph goes against what the spec says of a graph that is to be learned."""

    def same(name: str) -> str:
        return next(iter(matching_names(name, graph.nodes)), name)

    tiers = {same(name): i for i, tier in enumerate(spec.tiers) for name in tier}
    edges, most = set(graph.edges), math.inf if spec.max_parents is None else spec.max_parents
    faults: dict[str, set[Any]] = {
        "require": {(same(a), same(b)) for a, b in spec.require} - edges,
        "forbid": {(same(a), same(b)) for a, b in spec.forbid} & edges,
        "tiers": {(a, b) for a, b in edges if tiers.get(a, -1) > tiers.get(b, math.inf)},
        "max_parents": {(b,) for _, b in edges if len(graph.parents(b)) > most},
        "ignore": {(name,) for name in map(same, spec.ignore) if name in graph.nodes},
    }
    for key in (key for key in faults if faults[key]):
        where = quoted(" -> ".join(min(faults[key])))
        raise InputError(
            f"The graph goes against the spec's `{key}`, at {where}. Change one of them."
        )


def _tier_edges(tiers: list[list[int]], names: Sequence[str]) -> set[_Edge]:
    """From each column to every one in a later tier."""
    edges: set[_Edge] = set()
    for earlier, later in itertools.combinations(tiers, 2):
        if twice := {*earlier} & {*later}:
            raise InputError(f"{quoted(names[min(twice)])} is in two tiers. Keep it in one.")
        edges.update(itertools.product(earlier, later))
    return edges


def _check(constraints: Constraints) -> None:
    names, most = constraints.names, constraints.max_parents
    try:
        graphlib.TopologicalSorter(dict(enumerate(map(members, constraints.earlier)))).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(names[i] for i in error.args[1])
        raise InputError(
            f"The required edges and the tiers contradict each other: they go round in {cycle}. "
            "Drop one of them."
        ) from None
    for name, parents in zip(names, constraints.required, strict=True):
        if parents.bit_count() > most:
            raise InputError(
                f"{quoted(name)} is required to have {parents.bit_count()} parents, and "
                f"`max_parents` is {most}. Raise it, or require fewer."
            )
