import itertools

import numpy as np
import pytest

from ihh_er.graph.equivalence import reversible_edges
from tests.oracles import random_graph


@pytest.mark.parametrize("seed", range(30))
def test_an_edge_is_reversible_when_an_equivalent_graph_reverses_it(seed):
    graph = random_graph(np.random.default_rng(seed), 5, density=0.6)

    def colliders(edges):
        pairs = itertools.permutations(edges, 2)
        return {(a, b, c) for (a, b), (c, d) in pairs if b == d and not {(a, c), (c, a)} & edges}

    expected, original = set(), set(graph.edges)
    for order in itertools.permutations(graph.nodes):
        turned = {tuple(sorted(edge, key=order.index)) for edge in original}
        if colliders(turned) == colliders(original):
            expected |= original - turned
    assert reversible_edges(graph) == expected
