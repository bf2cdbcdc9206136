import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests import oracles

ER = ihh.er.network().graph


def bic_of(frame):
    """A function from a graph to its BIC, by pandas."""

    @functools.cache
    def family(name, parents):
        cells = frame.groupby([*parents, name])[name].transform("size")
        rows = frame.groupby(list(parents))[name].transform("size") if parents else len(frame)
        free = (frame[name].nunique() - 1) * frame[list(parents)].nunique().prod()
        return np.log(cells / rows).sum() - free * np.log(len(frame)) / 2

    return family


def total(family, graph):
    return sum(family(name, tuple(sorted(graph.parents(name)))) for name in graph.nodes)


@pytest.mark.parametrize("seed", oracles.SEEDS)
def test_the_search_finds_the_best_of_all_graphs(seed):
    frame = oracles.draw(
        oracles.joint(oracles.random_network(seed)), np.random.default_rng(seed), 800
    )
    family = bic_of(frame)

    @functools.cache
    def best(names):  # some column comes last, and takes the best parents among the others
        return max(
            (
                best(rest := tuple(n for n in names if n != last))
                + max(
                    family(last, p)
                    for k in range(len(names))
                    for p in itertools.combinations(rest, k)
                )
                for last in names
            ),
            default=0,
        )

    assert total(family, ihh.learn_graph(frame)) == pytest.approx(best(tuple(sorted(frame))))


@pytest.mark.parametrize("seed", range(3))
def test_blanks_neither_hide_edges_nor_add_them(seed):
    frame = oracles.blanked(oracles.visits(seed, 8_000), 0.3)
    assert ihh.learn_graph(frame, tiers=list(ER.nodes), spec={"blanks": "fill"}) == ER


@pytest.mark.parametrize("share", [0, 0.1])
def test_a_mixed_graph_is_recovered(share):
    frame = oracles.blanked(oracles.mixed_frame(0, 3_000), share)
    spec = oracles.NORMAL | {"blanks": "fill"}
    assert ihh.learn_graph(frame, tiers=["g", "h"], spec=spec) == ihh.Graph(oracles.MIXED)


def test_no_edge_rests_on_filled_in_cells_alone():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=1_500)
    frame = pd.DataFrame({"site": site, "low": np.where(site, rng.random(1_500) < 0.1, None)})
    assert not ihh.learn_graph(frame, spec={"blanks": "fill"}).edges
    assert ihh.learn_graph(frame).edges == (("site", "low"),)


def test_rows_from_a_network_of_tables_give_back_its_graph_and_tables():
    frame = oracles.visits(0, 20_000).iloc[:, 1:]
    net = ihh.learn(frame, tiers=list(ER.nodes))
    assert (net.graph, {family.tag for family in net.families.values()}) == (ER, {"table"})
    for name in ER.nodes:
        pd.testing.assert_frame_equal(net.table(name), ihh.fit(frame, ER).table(name))


def test_a_graph_with_numbers_is_recovered():
    tiers = ["site", "age", "pulse", "admitted", "wait"]
    assert ihh.learn_graph(oracles.ward_frame(0, 3_000), tiers) == ihh.Graph(oracles.WARD)


def test_a_blank_that_matters_only_among_the_old_is_kept_as_a_parent():
    rng = np.random.default_rng(0)
    age = rng.integers(90, size=3_000)
    is_blank = rng.random(len(age)) < np.where(age > 60, 0.1, 0.01)
    stroke = rng.logistic(size=len(age)) < (age - 100) / 12 + 1.5 * is_blank
    bmi = np.where(is_blank, np.nan, rng.normal(27, 5, len(age)).round(1))
    frame = pd.DataFrame({"age": age, "bmi": bmi, "stroke": stroke})
    assert set(ihh.learn_graph(frame, list(frame)).parents("stroke")) == {"age", "bmi"}


def test_independent_numbers_get_no_edge():
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(1_000, 8)).round(2))
    assert ihh.learn_graph(frame).edges == ()


def test_the_columns_left_out_are_named(er_frame, caplog):
    net = ihh.learn(er_frame.assign(Nothing=None))
    assert "Left out: Patient ID (identifier), Nothing (empty)." in caplog.text
    assert "Left out: Patient ID (identifier), Nothing (empty)." in str(net)


def test_parents_chosen_on_a_part_of_the_rows_are_fitted_to_all():
    frame = oracles.ward_frame(0, 45_000)[["site", "age", "pulse"]]
    young = frame["pulse"][frame["age"] == 20]
    for net in (ihh.learn(frame, ["site", "age", "pulse"]), ihh.fit(frame, "site, age -> pulse")):
        answer = ihh.query(net, "pulse", {"age": 20}).loc["mean"]
        assert answer["value"] == pytest.approx(100 - 0.4 * 20 + 2, abs=0.7)
        assert answer["upper"] - answer["lower"] < 1.1 * 3.92 * young.sem()
        overall = ihh.query(net, "pulse", level=None)["value"]["mean"]
        assert overall == pytest.approx(frame["pulse"].mean(), abs=frame["pulse"].sem() / 2)


def test_too_many_columns_are_refused():
    with pytest.raises(ihh.InputError, match="250 at most"):
        ihh.learn_graph(pd.DataFrame(np.zeros((2, 251))))


def test_the_books_file_gives_the_er_graph(public):
    assert ihh.learn_graph(public / "IHH-ER.csv", tiers=[[name] for name in ER.nodes]) == ER


def test_alarm_is_learned_as_well_as_its_true_graph(public):
    net = ihh.load(public / "networks/alarm.bif")
    frame = pd.DataFrame(jax.device_get(ihh.sample(jax.random.key(0), net, 20_000)))
    family = bic_of(frame)
    assert total(family, ihh.learn_graph(frame)) > total(family, net.graph) - 100
