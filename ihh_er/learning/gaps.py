"""The dependences in the data that a graph misses, each with the edge that would mend it."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ihh_er.learning.scores import can_parent, log_likelihood
from ihh_er.network.arrays import Rows, length, without_blanks
from ihh_er.network.network import Network
from ihh_er.network.skeleton import Node
from ihh_er.structure.limits import MAX_TABLE_CELLS


class Gap(NamedTuple):
    parent: str
    child: str
    log_likelihood: float  # what the edge would gain
    score: float  # the same, less the BIC penalty of its parameters
    either_way: bool = False  # the reverse edge would gain as much


def missing_edges(net: Network, rows: Rows, order: Sequence[str]) -> list[Gap]:
    """The single edges that would raise the BIC, best first. A tie points along `order`."""
    above = {name: net.graph.ancestors(name) for name in order}
    gaps = []
    for pair in itertools.combinations(order, 2):
        ways = [
            gap
            for parent, child in (pair, pair[::-1])
            if child not in above[parent] and (gap := _gain(net, rows, parent, child))
        ]
        if len(ways) == 2 and math.isclose(ways[0].score, ways[1].score, rel_tol=1e-6):
            gaps.append(ways[0]._replace(either_way=True))
        elif ways:
            gaps.append(max(ways, key=lambda gap: gap.score))
    return sorted(gaps, key=lambda gap: -gap.score)


def _gain(net: Network, rows: Rows, parent: str, child: str) -> Gap | None:
    """Compares the family with and without `parent`, on the rows that have all of the wider one."""
    node = net.nodes[child]
    if parent in node.parents or not can_parent(net.columns[parent], net.columns[child]):
        return None
    wider = Node.of(child, (*node.parents, parent), net.columns)
    rows, added = without_blanks(rows, wider.family), wider.free_parameters - node.free_parameters
    if not 0 < added < length(rows) or wider.cells > MAX_TABLE_CELLS:
        return None
    gain = log_likelihood(wider, rows) - log_likelihood(node, rows)
    score = gain - added * math.log(length(rows)) / 2
    return Gap(parent, child, gain, score) if score > 0 else None
