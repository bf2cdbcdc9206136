"""What single edges are worth: those that a graph has, and those that it misses."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ihh_er.base.cases import Cases
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.node import Node
from ihh_er.graph.equivalence import reversible_edges
from ihh_er.graph.graph import Edge, Graph
from ihh_er.network.skeleton import can_parent
from ihh_er.schema.column import Column
from ihh_er.search.bic import bic, free_parameters, is_counted_edge, log_likelihood
from ihh_er.search.constraints import Constraints


class Support(NamedTuple):
    """What an edge rests on."""

    parent: str
    child: str
    score: float  # its log Bayes factor: for a table, the BIC that the graph would lose without it
    oriented_by: str | None  # "data", "constraints", or None if it could point either way


class EdgeGain(NamedTuple):
    parent: str
    child: str
    log_likelihood: float  # what the edge gains
    score: float  # the same, less the BIC penalty of its parameters
    either_way: bool = False  # the reverse edge would gain as much


class EdgeScorer:
    """Weighs edges on the rows that have all of the wider family, so no filled-in cell counts."""

    def __init__(
        self, columns: Mapping[str, Column], cases: Cases, design_effects: Mapping[str, float]
    ) -> None:
        self.columns, self._cases, self._effects = columns, cases, design_effects
        self._cached_gain = functools.cache(self._gain)

    def gain(self, parent: str, child: str, graph: Graph) -> EdgeGain:
        """Of the child's family in `graph` with the parent, over the same without it."""
        others = tuple(sorted({*graph.parents(child)} - {parent}))
        return self._cached_gain(parent, child, others)

    def _gain(self, parent: str, child: str, others: tuple[str, ...]) -> EdgeGain:
        narrow, wide = (Node.of(child, x, self.columns) for x in (others, (*others, parent)))
        cases = self._cases.complete(wide.members)
        if not len(cases) or wide.cells > MAX_TABLE_CELLS:
            return EdgeGain(parent, child, 0, 0)
        gain = log_likelihood(wide, cases) - log_likelihood(narrow, cases)
        added = free_parameters(wide) - free_parameters(narrow)
        score = bic(gain, added, cases.total, self._effects.get(child, 1))
        return EdgeGain(parent, child, gain, round(score, 6))

    def missing(self, graph: Graph, allowed: Callable[[str, str], bool]) -> list[EdgeGain]:
        """The single edges that would raise the BIC, best first. A tie follows the columns."""
        ancestors, missing = {name: graph.ancestors(name) for name in graph.nodes}, []
        for pair in itertools.combinations(self.columns, 2):
            ways = [
                self.gain(parent, child, graph)
                for parent, child in (pair, pair[::-1])
                if is_counted_edge(self.columns[parent], self.columns[child])
                and parent not in graph.parents(child)
                and child not in ancestors[parent]
                and allowed(parent, child)
            ]
            if len(ways) == 2 and math.isclose(ways[0].score, ways[1].score, abs_tol=1e-4):
                ways = [ways[0]._replace(either_way=True)]
            missing += sorted(ways, key=lambda edge: edge.score)[-1:]
        return sorted((edge for edge in missing if edge.score > 0), key=lambda edge: -edge.score)


def supports(
    graph: Graph, log_factors: Mapping[Edge, float], scorer: EdgeScorer, constraints: Constraints
) -> list[Support]:
    """For each edge, strongest first. `log_factors` has those into regressions."""
    columns = scorer.columns
    one_way = [
        (a, b)
        for a, b in graph.edges
        if constraints.bars(b, a) or not can_parent(columns[b], columns[a])
    ]
    open_to_data, still_open = reversible_edges(graph), reversible_edges(graph, one_way)

    def support(edge: Edge) -> Support:
        if edge in log_factors:  # the order of the columns set it, and was not searched
            return Support(*edge, log_factors[edge], "constraints" if edge in one_way else None)
        by = None if edge in still_open else "constraints" if edge in open_to_data else "data"
        return Support(*edge, scorer.gain(*edge, graph).score, by)

    return sorted(map(support, graph.edges), key=lambda edge: -edge.score)
