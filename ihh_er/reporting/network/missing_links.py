"""The single edges that a network lacks and the data supports."""

import math
from collections.abc import Iterator, Mapping

from ihh_er.families.protocol import Counted
from ihh_er.fitting import design_effects
from ihh_er.network.network import Network
from ihh_er.regression.features import Features, features_of
from ihh_er.regression.fit import Task
from ihh_er.regression.score_test import Scores, ScoreTest
from ihh_er.search.bic import is_counted_edge
from ihh_er.search.edge_gains import EdgeGain, EdgeScorer
from ihh_er.search.links import PER_ROW
from ihh_er.tables.dataset import Dataset


def missing_links(net: Network, dataset: Dataset) -> list[EdgeGain]:
    """Best first: by BIC for an edge that leaves a table, and by a score test for any other."""
    features = features_of(net.columns, dataset.cases)
    effects = design_effects.of_means(dataset, features)
    scorer = EdgeScorer(net.columns, dataset.cases, effects)
    edges = scorer.missing(
        net.full_graph, lambda parent, child: _leaves_a_table(net, parent, child)
    )
    edges += _into_regressions(net, dataset, features, effects)
    best = {frozenset(edge[:2]): edge for edge in sorted(edges, key=lambda edge: edge.score)}
    return sorted((edge for edge in best.values() if edge.score > 0), key=lambda edge: -edge.score)


def _leaves_a_table(net: Network, parent: str, child: str) -> bool:
    is_counted = isinstance(net.families[child], Counted) or not net.uncertainty.has_intervals
    return is_counted and is_counted_edge(net.columns[parent], net.columns[child])


def _into_regressions(
    net: Network, dataset: Dataset, features: Mapping[str, Features], effects: Mapping[str, float]
) -> Iterator[EdgeGain]:
    """Such an edge has to beat the number that were tried."""
    candidates: dict[str, list[str]] = {x: [] for x in features if net.discrete(x).image is None}
    for parent in features:
        taken = {*net.full_graph.ancestors(parent), *net.full_graph.children(parent)}
        for child, parents in candidates.items():
            if child not in taken and not _leaves_a_table(net, parent, child):
                parents.append(parent)
    tried = sum(map(len, candidates.values()))
    if not tried:
        return
    test, cases = ScoreTest(features, dataset.cases), dataset.cases
    threshold = max(math.log(2 * tried), PER_ROW * cases.total)
    for child in filter(candidates.get, candidates):
        node, task = net.nodes[child], Task(child, features, cases, effects.get(child, 1))
        residuals = net.discrete(child).residuals(node, task)
        scores = Scores(test, residuals, node.parents, candidates[child])
        for parent, log_factor in scores.log_factors(candidates[child]).items():
            yield EdgeGain(parent, child, log_factor, log_factor - threshold)
