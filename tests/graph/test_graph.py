import itertools
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest

from ihh_er import Graph, InputError
from tests.oracles import SEEDS, random_graph


def as_networkx(graph):
    result = nx.DiGraph(graph.edges)
    result.add_nodes_from(graph.nodes)
    return result


def test_the_notation_takes_chains_groups_spaces_and_hyphens():
    graph = Graph("Day-of-Week -> Chief complaint -> C, D\n C,D->E ; F;")
    assert graph.nodes == ("Day-of-Week", "Chief complaint", "C", "D", "E", "F")
    assert graph.parents("E") == ("C", "D")
    assert graph.parents("chief_complaint") == ("Day-of-Week",)
    assert len(graph.edges) == 5


@pytest.mark.parametrize("name", ["a, b", "x;y", "p->q", 'say "hi"', "5' 10\"", "a\nb", "é\\", "→"])
def test_any_name_survives_the_notation(name):
    graph = Graph({"child": [name, "other"], "alone": []})
    assert Graph(str(graph)) == graph
    assert name in Graph(str(graph)).nodes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A -> B -> C -> A; C -> D", "cycle: A -> B -> C -> A"),
        ("A -> A", "cycle: A -> A"),
        ("A -> ", "lacks a name"),
        ("A, -> B", "lacks a name"),
        ("A <- B", "from parent to child"),
        ("", "0 nodes"),
    ],
)
def test_a_bad_graph_is_refused_with_its_fault(text, message):
    with pytest.raises(InputError, match=message):
        Graph(text)


@pytest.mark.parametrize("seed", SEEDS)
def test_sampling_orders_are_all_the_topological_sorts(seed):
    graph = random_graph(np.random.default_rng(seed), 6)
    expected = map(tuple, nx.all_topological_sorts(as_networkx(graph)))
    assert sorted(graph.sampling_orders()) == sorted(expected)


def test_too_many_sampling_orders_are_refused():
    with pytest.raises(InputError, match="more than 100,000"):
        Graph("; ".join(f"v{i}" for i in range(30))).sampling_orders()


@pytest.mark.parametrize("seed", SEEDS)
def test_independence_is_d_separation(seed):
    graph = random_graph(np.random.default_rng(seed), 6)
    oracle = as_networkx(graph)
    for a, b in itertools.combinations(graph.nodes, 2):
        rest = [node for node in graph.nodes if node not in (a, b)]
        for given in (c for k in range(3) for c in itertools.combinations(rest, k)):
            assert graph.independent(a, b, given) == nx.is_d_separator(oracle, a, b, set(given))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_drawing_has_every_node_and_no_boxes_overlap(seed):
    graph = random_graph(np.random.default_rng(seed), 15, density=0.2)
    picture = ElementTree.fromstring(graph._repr_svg_())
    assert sorted(text.text for text in picture.findall("{*}text")) == sorted(graph.nodes)
    boxes = [[float(r.get(k)) for k in ("y", "x", "width")] for r in picture.findall("{*}rect")]
    for (y, x, width), (next_y, next_x, _) in itertools.pairwise(sorted(boxes)):
        assert next_y > y or next_x > x + width


def test_the_drawing_keeps_markup_as_text():
    picture = ElementTree.fromstring(Graph("<script> -> $x$ & y")._repr_svg_())
    assert [text.text for text in picture.findall("{*}text")] == ["<script>", "$x$ & y"]
