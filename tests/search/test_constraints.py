import pytest

import ihh_er as ihh
from tests import oracles

ER = ihh.er.network().graph


def test_tiers_give_the_er_graph(er_frame):
    assert ihh.learn_graph(er_frame.iloc[:, ::-1], tiers=list(ER.nodes)) == ER


@pytest.mark.parametrize("share", [0, 0.1])
def test_constraints_hold_against_the_data(er_frame, share):
    er_frame = oracles.blanked(er_frame, share)
    backward = ("Antibiotics", "Day-of-Week")
    graph = ihh.learn_graph(
        er_frame, require=[backward, "Hospitalized -> Condition"], forbid="Condition -> Antibiotics"
    )
    assert {backward, ("Hospitalized", "Condition")} <= set(graph.edges)
    assert ("Condition", "Antibiotics") not in graph.edges
    capped = ihh.learn_graph(er_frame, spec={"max_parents": 1})
    assert max(len(capped.parents(name)) for name in capped.nodes) == 1
    late = ihh.learn_graph(er_frame, tiers=["Antibiotics", "Day-of-Week"])
    assert "Day-of-Week" not in late.ancestors("Antibiotics")


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"require": "g -> h", "forbid": "g -> h"}, "both required and forbidden"),
        ({"require": "g -> h; h -> g"}, "contradict"),
        ({"require": "g -> x; x -> y", "tiers": ["y", "g"]}, "contradict"),
        ({"tiers": ["g", ["g", "h"]]}, "in two tiers"),
        ({"require": "g, h -> x", "max_parents": 1}, "`max_parents` is 1"),
        ({"require": "x -> g", "spec": oracles.NORMAL}, "is normal"),
        ({"tiers": ["gg"]}, "not a column"),
        ({"require": "g"}, "takes edges"),
    ],
)
def test_contradictory_constraints_are_refused(constraints, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.learn_graph(oracles.mixed_frame(0, 100), **constraints)


def test_constraints_hold_among_numbers():
    frame = oracles.ward_frame(0, 1_500)
    graph = ihh.learn_graph(frame, ["wait", "age"], "age -> site", "age -> pulse", max_parents=2)
    assert ("age", "site") in graph.edges
    assert ("age", "pulse") not in graph.edges
    assert "age" not in graph.ancestors("wait")
    assert max(len(graph.parents(name)) for name in graph.nodes) == 2
