"""What the analyst knows of a graph before the data: tiers, and required and forbidden edges."""

import graphlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_PARENTS
from ihh_er.base.text import find_name
from ihh_er.graph.graph import Graph
from ihh_er.schema.spec import Spec
from ihh_er.search.bic import mask_of, members


@dataclass(frozen=True)
class Constraints:
    """For each column by number, sets of columns as bit masks."""

    names: Sequence[str]
    required: list[int]  # its parents in any graph
    barred: list[int]  # never its parents
    earlier: list[int]  # come before it in any ordering
    max_parents: int

    def graph(self, parents: Sequence[int]) -> Graph:
        """The graph in which each column has these parents."""
        named = ([self.names[i] for i in members(mask)] for mask in parents)
        return Graph(dict(zip(self.names, named, strict=True)))

    def bars(self, parent: str, child: str) -> bool:
        return bool(self.barred[self.names.index(child)] >> self.names.index(parent) & 1)

    def with_only_parent(self, parent: str, child: str) -> "Constraints | None":
        """These constraints with just that edge into the child, if they allow it."""
        a, b = self.names.index(parent), self.names.index(child)
        is_later = child in self.graph(self.earlier).ancestors(parent)
        if is_later or self.bars(parent, child) or self.required[b] or not self.max_parents:
            return None
        required, barred, earlier = (
            list(own) for own in (self.required, self.barred, self.earlier)
        )
        required[b], barred[b], earlier[b] = 1 << a, ~(1 << a), earlier[b] | 1 << a
        return Constraints(self.names, required, barred, earlier, self.max_parents)

    def additions(self, graph: Graph) -> Callable[[str, str], bool]:
        """A test of whether an edge may be added to the graph."""
        in_time = self.graph(self.earlier)
        both = Graph({name: graph.parents(name) + in_time.parents(name) for name in self.names})
        before = {name: both.ancestors(name) for name in self.names}
        return lambda parent, child: (
            not (
                self.bars(parent, child)
                or child in before[parent]
                or len(graph.parents(child)) >= self.max_parents
            )
        )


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
    for one, other in itertools.combinations(tiers, 2):
        if twice := {*one} & {*other}:
            raise InputError(f"{quoted(names[min(twice)])} is in two tiers. Keep it in one.")
    in_time = {
        (a, b) for pair in itertools.combinations(tiers, 2) for a, b in itertools.product(*pair)
    }

    def tails(edges: set[tuple[int, int]]) -> list[list[int]]:
        return [sorted(a for a, b in edges if b == child) for child in range(len(names))]

    try:
        graphlib.TopologicalSorter(dict(enumerate(tails(require | in_time)))).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(names[i] for i in error.args[1])
        raise InputError(
            f"The required edges and the tiers contradict each other: they go round in {cycle}. "
            "Drop one of them."
        ) from None
    most = MAX_PARENTS if spec.max_parents is None else min(spec.max_parents, MAX_PARENTS)
    for name, parents in zip(names, tails(require), strict=True):
        if len(parents) > most:
            raise InputError(
                f"{quoted(name)} is required to have {len(parents)} parents, and `max_parents` "
                f"is {most}. Raise it, or require fewer."
            )
    barred = forbid | {(b, a) for a, b in require | in_time}

    def masks(edges: set[tuple[int, int]]) -> list[int]:
        return list(map(mask_of, tails(edges)))

    return Constraints(names, masks(require), masks(barred), masks(require | in_time), most)
