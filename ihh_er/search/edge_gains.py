"""What single edges are worth: those that a graph has, and those that it misses."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ihh_er.base.arrays import Rows, length, without_blanks
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.node import Node
from ihh_er.graph.graph import Graph
from ihh_er.schema.column import Column
from ihh_er.search.bic import free_parameters, is_counted_edge, log_likelihood


class Worth(NamedTuple):
    parent: str
    child: str
    log_likelihood: float  # what the edge gains
    score: float  # the same, less the BIC penalty of its parameters
    either_way: bool = False  # the reverse edge would gain as much


class Appraiser:
    """Weighs edges on the rows that have all of the wider family, so no filled-in cell counts."""

    def __init__(self, columns: Mapping[str, Column], rows: Rows) -> None:
        self._columns, self._rows = columns, rows
        self._compare = functools.cache(self._compared)

    def worth(self, parent: str, child: str, graph: Graph) -> Worth:
        """Of the child's family in `graph` with the parent, over the same without it."""
        return self._compare(parent, child, tuple(sorted({*graph.parents(child)} - {parent})))

    def _compared(self, parent: str, child: str, others: tuple[str, ...]) -> Worth:
        narrow, wide = (Node.of(child, own, self._columns) for own in (others, (*others, parent)))
        rows = without_blanks(self._rows, wide.members)
        if not length(rows) or wide.cells > MAX_TABLE_CELLS:
            return Worth(parent, child, 0, 0)
        gain = log_likelihood(wide, rows) - log_likelihood(narrow, rows)
        penalty = (free_parameters(wide) - free_parameters(narrow)) * math.log(length(rows)) / 2
        return Worth(parent, child, gain, round(gain - penalty, 6))

    def missing(
        self, graph: Graph, allowed: Callable[[str, str], bool] = lambda parent, child: True
    ) -> list[Worth]:
        """The single edges that would raise the BIC, best first. A tie follows the columns."""
        above, missing = {name: graph.ancestors(name) for name in graph.nodes}, []
        for pair in itertools.combinations(self._columns, 2):
            ways = [
                self.worth(parent, child, graph)
                for parent, child in (pair, pair[::-1])
                if is_counted_edge(self._columns[parent], self._columns[child])
                and parent not in graph.parents(child)
                and child not in above[parent]
                and allowed(parent, child)
            ]
            if len(ways) == 2 and math.isclose(ways[0].score, ways[1].score, abs_tol=1e-4):
                ways = [ways[0]._replace(either_way=True)]
            missing += sorted(ways, key=lambda edge: edge.score)[-1:]
        return sorted((edge for edge in missing if edge.score > 0), key=lambda edge: -edge.score)
