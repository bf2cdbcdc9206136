"""The dependences in the data that a graph misses, each with the edge that would mend it."""

from collections.abc import Sequence
from typing import NamedTuple

from ihh_er.learning.completion import complete
from ihh_er.learning.scores import Scores, mask_of
from ihh_er.network.arrays import Rows
from ihh_er.network.network import Network
from ihh_er.network.skeleton import Skeleton


class Gap(NamedTuple):
    parent: str
    child: str
    log_likelihood: float  # what the edge would gain
    score: float  # the same, less the BIC penalty of its parameters
    either_way: bool  # the reverse edge would gain as much


def missing_edges(net: Network, rows: Rows, order: Sequence[str]) -> list[Gap]:
    """The single edges that would raise the BIC, best first. A tie follows `order`."""
    graph, columns = net.graph, {name: net.columns[name] for name in order}
    scores = Scores(columns, rows, complete(Skeleton(graph, columns), rows))
    above = {name: graph.ancestors(name) for name in order}
    gains: dict[tuple[int, int], tuple[float, int]] = {}
    for child, name in enumerate(order):
        parents = mask_of(map(order.index, graph.parents(name)))
        others = [
            x
            for x, other in enumerate(order)
            if scores.can_parent(x, child) and not parents >> x & 1 and name not in above[other]
        ]
        for x, score in scores.with_each(child, parents, others).items():
            gains[x, child] = round(score - scores.family(child, parents), 4), parents
    gaps = []
    for (x, child), (gain, parents) in gains.items():
        reverse = gains.get((child, x), (0, 0))[0]
        if gain > 0 and (gain, child) > (reverse, x):
            fits = [
                scores.log_likelihood(scores.node(child, p)) for p in (parents | 1 << x, parents)
            ]
            gaps.append(Gap(order[x], order[child], fits[0] - fits[1], gain, gain == reverse))
    return sorted(gaps, key=lambda gap: -gap.score)
