"""The single edges that a network lacks and the data supports."""

import math
from typing import cast

from ihh_er.base.arrays import Rows, length
from ihh_er.families.determined import Determined
from ihh_er.families.protocol import Discrete
from ihh_er.fitting import held_rows
from ihh_er.fitting.residuals import Residuals
from ihh_er.network.network import Network
from ihh_er.search.bic import is_counted_edge
from ihh_er.search.column_order import PER_ROW
from ihh_er.search.edge_gains import Appraiser, Worth
from ihh_er.search.score_test import ScoreTest


def missing_links(net: Network, rows: Rows) -> list[Worth]:
    """Best first: by BIC for an edge that leaves a table, and by a score test for any other.

    `rows` holds states. An edge into a regression has to beat the number that were tried.
    """

    def is_counted(parent: str, child: str) -> bool:
        columns = net.columns[parent], net.columns[child]
        return is_counted_edge(*columns) and not net.nodes[child].is_regression

    found = Appraiser(net.columns, rows).missing(net.graph, is_counted)
    fixed = net.columns_with(Determined)
    features = held_rows.features_of(net.columns, held_rows.state_counts(net.columns, rows))
    candidates: dict[str, list[str]] = {child: [] for child in features}
    for parent in features:
        taken = {*net.graph.ancestors(parent), *net.graph.children(parent)}
        for child in features:
            if child not in taken | fixed and not is_counted(parent, child):
                candidates[child].append(parent)
    if tried := sum(map(len, candidates.values())):
        test = ScoreTest(features, rows)
        for child in filter(candidates.get, candidates):
            node, family = net.nodes[child], cast(Discrete, net.families[child])
            residuals = Residuals.under(family, node, features[child], rows)
            for parent, evidence in test.evidence(
                residuals, node.parents, candidates[child]
            ).items():
                found.append(
                    Worth(
                        parent,
                        child,
                        evidence,
                        evidence - max(math.log(2 * tried), PER_ROW * length(rows)),
                    )
                )
    best = {frozenset(edge[:2]): edge for edge in sorted(found, key=lambda edge: edge.score)}
    return sorted((edge for edge in best.values() if edge.score > 0), key=lambda edge: -edge.score)
