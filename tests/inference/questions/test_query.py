import re

import jax
import numpy as np
import pandas as pd
import pyagrum
import pytest

import ihh_er as ihh
from tests import oracles
from tests.oracles import SEEDS, agreeing, from_tables, joint, random_network


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_agree_with_brute_force(seed):
    net, rng = random_network(seed), np.random.default_rng(seed)
    done = net.graph.nodes[2]
    for do in [{}] * 15 + [{done: 0}] * 15:
        cells = joint(net, tuple(do.items()))
        names = [name for name in rng.permutation(net.graph.nodes).tolist() if name not in do]
        targets, by = names[: rng.integers(1, 3)], names[2 : rng.integers(2, 4)]
        row = oracles.draw(cells, rng, 1).iloc[0]
        seen = rng.permutation(names)[: rng.integers(4)].tolist()
        given = {name: [row[name], 0] if rng.random() < 0.4 else row[name] for name in seen}
        mass = agreeing(cells, given).groupby(by + targets)["p"].sum()
        expected = (mass / (mass.groupby(by).transform("sum") if by else mass.sum())).dropna()
        answer = ihh.query(net, targets, given, do, by)
        assert answer.index.tolist() == expected.index.tolist()
        np.testing.assert_allclose(answer["probability"], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_mixed_answers_agree_with_the_joint_normal(seed):
    net, rng = oracles.mixed_network(), np.random.default_rng(seed)
    row = oracles.mixed_frame(seed, 1).iloc[0]
    for target in net.nodes:
        given = {name: row[name] for name in net.nodes if name != target and rng.random() < 0.4}
        answer = ihh.query(net, target, given, level=None).iloc[:, 0]
        np.testing.assert_allclose(answer, oracles.mixed_answer(net, target, given), atol=1e-8)


def test_a_continuous_target_can_be_grouped_and_set():
    net = oracles.mixed_network()
    answer = ihh.query(net, "w", {"z": 1.0}, by=["h", "g"])
    assert list(answer.columns) == ["value", "lower", "upper"]
    expected = oracles.mixed_answer(net, "w", {"z": 1.0, "g": 0, "h": 2})
    np.testing.assert_allclose(answer.loc[[(2, 0, "mean"), (2, 0, "sd")], "value"], expected)
    np.testing.assert_allclose(
        ihh.query(net, "x", do={"y": 9.0})["value"], ihh.query(net, "x")["value"]
    )
    z = net.table("z").iloc[0]
    set_both = ihh.query(net, "z", do={"x": 0, "y": 2})["value"].tolist()
    assert set_both == pytest.approx([z["intercept"] + 2 * z["slope on y"], z["sd"]])


def test_seeing_is_not_doing():
    y = [[[1, 0], [1, 0]], [[0.7, 0.3], [0.1, 0.9]]]
    net = from_tables("Z -> X; X, Z -> Y", Z=[0.5, 0.5], X=[[0.8, 0.2], [0.2, 0.8]], Y=y)
    assert ihh.query(net, "Y", given={"X": 1}).loc[1, "probability"] == pytest.approx(0.78)
    assert ihh.query(net, "Y", do={"X": 1}).loc[1, "probability"] == pytest.approx(0.60)


def test_a_label_is_never_taken_as_a_position():
    net = ihh.fit(
        pd.DataFrame({"acuity": [1, 2, 3, 4, 5], "y": [0, 1, 0, 0, 0]}), "acuity -> y", prior=0
    )
    for two in (2, "2", 2.0, np.int64(2)):
        assert ihh.query(net, "y", {"acuity": two}).loc[1, "probability"] == 1
    with pytest.raises(ihh.InputError, match="0 is not one of its 5 labels"):
        ihh.query(net, "y", {"acuity": 0})


def test_a_number_is_evidence_for_its_bin():
    net = ihh.fit(
        oracles.mixed_frame(0, 200), "x -> g", spec={"columns": {"x": {"bins": [-99, 0, 99]}}}
    )
    assert ihh.query(net, "g", {"x": 0}).equals(ihh.query(net, "g", {"x": "[0, 99)"}))


def test_impossible_evidence_is_an_error_even_for_an_unrelated_target():
    net = from_tables("A -> B; C", A=[0.5, 0.5], B=np.eye(2), C=[0.5, 0.5])
    with pytest.raises(ihh.InputError, match="A = 0, B = 1 has probability 0"):
        ihh.query(net, "C", {"A": 0, "B": 1})
    assert ihh.log_prob(net, pd.DataFrame({"A": [0], "B": [1]})).tolist() == [-np.inf]


def test_hundreds_of_observed_columns_do_not_underflow():
    """The first 400 favour one label by 10^1200, and the next 401 undo that."""
    signs = {f"s{i}": [[0.999, 0.001], [0.001, 0.999]] for i in range(801)}
    net = from_tables({name: ["cause"] for name in signs}, cause=[0.5, 0.5], **signs)
    given = {name: int(i >= 400) for i, name in enumerate(signs)}
    assert ihh.query(net, "cause", given)["probability"].tolist() == pytest.approx([0.001, 0.999])
    expected = 400 * np.log(0.999 * 0.001) + np.log(0.5)
    assert ihh.log_prob(net, pd.DataFrame([given])).item() == pytest.approx(expected)


def test_a_long_chain_gives_marginals_and_refuses_its_joint():
    names, step = [f"v{i}" for i in range(100)], np.array([[0.99, 0.01], [0.02, 0.98]])
    net = from_tables(" -> ".join(names), v0=[1, 0], **dict.fromkeys(names[1:], step))
    expected = np.linalg.matrix_power(step, 99)[0]
    np.testing.assert_allclose(ihh.query(net, "v99")["probability"], expected)
    with pytest.raises(
        ihh.InputError, match=r"about 10\^30 cells, and the limit is .* fewer columns"
    ):
        ihh.query(net, names)


def all_pairs(roots):
    """A network in which every two roots have a child, and evidence on all of the children."""
    pairs = {f"p{i}_{j}": [f"r{i}", f"r{j}"] for i in range(roots) for j in range(i)}
    tables = dict.fromkeys(pairs, np.full((10, 10, 2), 0.5))
    tables |= {f"r{i}": [0.1] * 10 for i in range(roots)}
    return from_tables(pairs, **tables), dict.fromkeys(pairs, 0)


def test_a_refusal_names_the_evidence_that_makes_the_question_answerable():
    net, given = all_pairs(12)
    with pytest.raises(ihh.InputError, match="cells, and the limit is 50,000,000") as refusal:
        ihh.query(net, "r0", given)
    advised = dict.fromkeys(re.findall(r'"(\w+)"', str(refusal.value)), 0)
    assert len(advised) == 5  # leaves a table over 7 roots
    np.testing.assert_allclose(ihh.query(net, "r0", given | advised)["probability"], 0.1)


def test_where_no_few_columns_would_do_a_refusal_advises_less_evidence():
    net, given = all_pairs(30)
    with pytest.raises(ihh.InputError, match="Leave out some"):
        ihh.query(net, "r0", given)
    np.testing.assert_allclose(ihh.query(net, "r0", {"p1_0": 0})["probability"], 0.1)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"target": "gg"}, "not a column"),
        ({"target": ["g", "g"]}, "no column twice"),
        ({"target": ["g", "x"]}, "is continuous"),
        ({"target": "g", "by": "x"}, "is continuous"),
        ({"target": "g", "level": 95}, "such as 0.95"),
        ({"target": "g", "given": {"h": {0: 0.9, 1: 0.1}}}, "cannot give them weights"),
        ({"target": "g", "given": {"h": []}}, "one value"),
        ({"target": "g", "do": {"h": [0, 1]}}, "one value"),
        ({"target": "g", "given": {"x": "high"}}, "not a number"),
        ({"target": "g", "given": {"h": 0}, "do": {"h": 1}}, "fixed twice"),
        ({"target": "g", "do": {"g": 1}}, "asked about and fixed"),
        ({"target": "g", "given": "h=1"}, "are dicts"),
    ],
)
def test_a_malformed_question_is_refused(question, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.query(oracles.mixed_network(), **question)


def test_changing_an_answer_does_not_change_the_next(er_net):
    answer = ihh.query(er_net, "Condition")
    answer.index.name = answer.columns.name = "changed"
    again = ihh.query(er_net, "Condition")
    assert (again.index.name, again.columns.name) == ("Condition", None)


def test_the_books_file_has_its_known_answers(public):
    net = ihh.fit(public / "IHH-ER.csv", prior=0)
    weekend = ihh.query(net, "Hospitalized", {"Day-of-Week": ["Saturday", "Sunday"]})
    assert weekend.loc["Yes", "probability"] == pytest.approx(0.319260, abs=1e-6)
    both = ihh.query(net, ["Condition", "Hospitalized"], {"Day-of-Week": "Saturday"})
    assert both["probability"]["Allergic Reaction", "Yes"] == pytest.approx(0.129035, abs=1e-6)


def test_asia_has_its_known_answer_and_no_interval(public):
    answer = ihh.query(
        ihh.load(public / "networks/asia.bif"), "lung", {"xray": "yes", "dysp": "yes"}
    )
    assert answer.loc["yes", "probability"] == pytest.approx(0.621253, abs=1e-6)
    assert answer[["lower", "upper"]].isna().all(axis=None)


@pytest.mark.parametrize("name", ["asia", "child", "alarm", "hepar2", "andes"])
def test_a_hundred_questions_agree_with_pyagrum(public, tmp_path, name):
    path = public / "networks" / f"{name}.bif"
    net, rng = ihh.load(path), np.random.default_rng(0)
    if name == "child":  # pyAgrum's BIF reader refuses labels such as <5
        ihh.save(net, path := tmp_path / "child.bifxml")
    theirs = pyagrum.loadBN(str(path))
    for _, row in ihh.decode(net, ihh.sample(jax.random.key(0), net, 100)).iterrows():
        target, *seen = rng.permutation(net.graph.nodes)[: rng.integers(1, 8)].tolist()
        given = {column: str(row[column]) for column in seen}
        engine = pyagrum.VariableElimination(theirs)
        engine.setEvidence(given)
        answer = ihh.query(net, target, given)["probability"]
        np.testing.assert_allclose(answer, engine.posterior(target).toarray(), rtol=0, atol=1e-6)
