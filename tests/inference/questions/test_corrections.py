"""An interval allows for an effect that the model shrank or left out."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from benchmarks import accuracy, hard_questions
from tests import oracles

GRAPH = "age -> sex; age, sex -> reason"


def reasons(seed, n=18_000):
    return hard_questions.reasons(np.random.default_rng(seed), n)


@pytest.fixture(scope="module")
def rows():
    return reasons(1)


@pytest.fixture(scope="module")
def population():
    return reasons(2, 400_000)


@pytest.fixture(scope="module")
def net(rows):
    return ihh.fit(rows, GRAPH)


def holds(answer, values):
    values = values.reindex(answer.index)
    return (answer["lower"] <= values) & (values <= answer["upper"])


def means_by_reason(net, rows, name, **question):
    """For the reasons with 10 to 50 rows, with the interval's width over Student's."""
    groups = rows.groupby("reason")[name].agg(["sem", "count"]).query("10 <= count <= 50")
    answer = ihh.query(net, name, by="reason", **question).xs("mean", level=1).loc[groups.index]
    students = 2 * groups["sem"] * stats.t.ppf(0.975, groups["count"] - 1)
    return answer.assign(width=(answer["upper"] - answer["lower"]) / students)


@pytest.mark.parametrize(
    "graph", [GRAPH, "reason -> age", "sex -> age -> wait -> reason", None], ids=str
)
def test_the_mean_given_one_of_hundreds_of_uncommon_labels_is_covered(rows, population, graph):
    answer = means_by_reason(ihh.fit(rows, graph) if graph else ihh.learn(rows), rows, "age")
    assert holds(answer, rows.groupby("reason")["age"].mean()).all()
    assert holds(answer, population.groupby("reason")["age"].mean()).mean() > 0.93
    assert answer["width"].median() < 1.1


def test_it_is_covered_in_a_subgroup_too(net, rows, population):
    women, all_women = (x[x["sex"] == "F"] for x in (rows, population))
    answer = means_by_reason(net, women, "age", given={"sex": "F"})
    assert holds(answer, all_women.groupby("reason")["age"].mean()).mean() > 0.9
    assert answer["width"].median() < 1.1


def test_it_is_covered_where_blanks_are_filled_and_rows_repeat(population):
    rows = reasons(3, 9_000)
    rows["age"] = rows["age"].mask(np.arange(len(rows)) % 50 == 0)
    twice = pd.concat([rows, rows]).rename_axis("patient").reset_index()
    net = ihh.fit(twice, "age -> reason", spec={"unit": "patient", "blanks": "fill"})
    answer = means_by_reason(net, rows, "age")
    assert holds(answer, population.groupby("reason")["age"].mean()).mean() > 0.93
    assert 0.85 < answer["width"].median() < 1.2


def test_every_form_of_question_reaches_what_the_rows_say_of_an_uncommon_label(net, rows):
    groups = rows.groupby("reason")["age"].agg(["mean", "size"]).query("20 <= size <= 30")
    reason, commonest = groups["mean"].sub(52).abs().idxmin(), rows["reason"].mode()[0]
    given, bins = {"reason": reason}, {"age": [0, 50, 100]}
    answers = [
        ihh.query(net, "age", given, quantiles=[0.5], data=rows).drop("sd"),
        ihh.query(net, "age", given, bins=bins, data=rows),
        ihh.query(net, "age", given | {"age": ">=40"}, data=rows).drop("sd"),
        ihh.query(net, "reason", {"age": ">=50"}, data=rows).loc[[reason]],
        ihh.query(net, "reason", by="age", bins=bins, data=rows).xs(reason, level=1),
        ihh.query(net, ["reason", "age"], bins=bins, data=rows).loc[reason],
        ihh.compare(net, "age", "reason", commonest, data=rows).loc[reason],
    ]
    for answer in answers:
        assert holds(answer, answer["observed"]).all(), answer


def test_a_label_with_too_few_rows_to_be_counted_alone_is_no_surer_than_they_are():
    rows = reasons(4, 2_000)
    net, sizes = ihh.fit(rows, GRAPH), rows["reason"].value_counts()
    answer = ihh.query(net, "age", by="reason").xs("mean", level=1).loc[sizes.index[sizes < 5]]
    assert holds(answer, reasons(5, 200_000).groupby("reason")["age"].mean()).mean() > 0.9
    for table in json.loads(oracles.saved_text(net))["pair_tables"]:
        assert np.sum(table["counts"], 1).min() >= 5


def test_setting_a_label_does_not_widen_the_interval_of_its_cause(net, rows):
    answer = ihh.query(net, "age", do={"reason": rows["reason"].value_counts().index[300]})
    assert np.ptp(answer.loc["mean"]) == pytest.approx(3.92 * rows["age"].sem(), rel=0.1)


def test_an_update_counts_the_new_rows_and_their_new_labels(rows, tmp_path):
    is_later = (rows.index >= 9_000) | rows["reason"].isin([f"reason {i}" for i in range(20)])
    net = ihh.update(ihh.fit(rows[~is_later], "reason -> age"), rows[is_later])
    ihh.save(net, tmp_path / "model.json")
    assert ihh.load(tmp_path / "model.json") == net
    answer = means_by_reason(net, rows, "age")
    assert holds(answer, rows.groupby("reason")["age"].mean()).mean() > 0.97
    assert answer["width"].median() < 1.1


@pytest.mark.parametrize("graph", ["group, two_months, six_months, physiology -> coma", None])
def test_a_tail_given_a_label_among_tight_links_holds_what_the_rows_say(graph):
    rows = hard_questions.prognoses(np.random.default_rng(1), 4_500).drop(columns="apache")
    net = ihh.fit(rows, graph) if graph else ihh.learn(rows)
    for cut in (9, 61):
        answer = ihh.query(net, "coma", by="group", bins={"coma": [0, cut, 101]}, data=rows)
        answer = answer[answer["observed"].between(0.01, 0.99)]
        counted = 3.92 * np.sqrt(answer["observed"] * (1 - answer["observed"]) / answer["rows"])
        assert holds(answer, answer["observed"]).all()
        assert ((answer["upper"] - answer["lower"]) / counted).median() < 1.3


def test_a_learned_interval_allows_for_a_link_that_the_graph_lacks():
    rng, n = np.random.default_rng(0), 2_000
    site = rng.choice(["A", "B"], n)
    rows = pd.DataFrame({"site": site, "died": rng.random(n) < np.where(site == "A", 0.1, 0.4)})
    net = ihh.learn(rows, forbid="site -> died; died -> site")
    _, lower, upper = ihh.query(net, "died", {"site": "A"}).loc[True]
    at_a = rows["died"][site == "A"]
    counted = stats.beta(at_a.sum() + 0.5, (~at_a).sum() + 0.5)
    assert lower == pytest.approx(counted.ppf(0.025), rel=1e-4)
    assert upper == pytest.approx(rows["died"].mean(), abs=0.001)


@pytest.mark.study
def test_both_hard_kinds_of_question_are_covered_and_about_as_wide_as_a_count():
    answers = accuracy.hard_answers(files=1).groupby(["kind", "way"])
    assert (answers["covered"].mean() >= 0.9).all()
    assert (answers["width"].median() < 1.25).all()


@pytest.mark.study
def test_the_interval_for_a_mild_score_in_a_coma_holds_the_real_rows_share():
    if not (folder := os.environ.get("IHH_ER_TABLES")):
        pytest.skip("IHH_ER_TABLES does not name a folder of real tables")
    rows = pd.read_csv(Path(folder, "support2.train.csv"))
    answer = ihh.query(ihh.learn(rows), "scoma", {"dzgroup": "Coma"}, bins={"scoma": [0, 41, 101]})
    _, lower, upper = answer.iloc[0]
    assert lower < (rows["scoma"][rows["dzgroup"] == "Coma"] < 41).mean() < upper
