"""Answers that a release could get wrong with a tight interval, each over several files."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from benchmarks import hospital
from benchmarks.asking import random_question
from benchmarks.code_books import CODE_BOOKS
from tests.privacy.recorder import record

YES_NO, AGE = {"labels": [False, True]}, {"range": [0, 110], "step": 1}
FILES = range(12)


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    record(monkeypatch, seed=0)


def released(frame, columns, graph=None, **keys):
    spec = {"unit": "row", "columns": columns, **keys} | ({"graph": graph} if graph else {})
    return ihh.release(frame, 1.0, spec, learn=not graph)


def stays(rng, people=30_000):
    """Most people come once, and a few very often. Stays that others follow are readmissions."""
    sizes = rng.geometric(rng.beta(7, 2.5, people))
    who = np.repeat(np.arange(people), sizes)
    returns = np.append(who[1:] == who[:-1], False)
    frame = pd.DataFrame({"who": who, "Age": rng.integers(18, 90, people)[who]})
    return frame.assign(Readmitted=returns & (rng.random(len(who)) < 0.35))


@pytest.mark.study
@pytest.mark.parametrize("graph", [None, "Age -> Readmitted"])
def test_frequent_visitors_count_when_the_spec_sets_no_bound(graph):
    held, errors = [], []
    for seed in FILES:
        frame = stays(np.random.default_rng(seed))
        net = released(frame, {"Age": AGE, "Readmitted": YES_NO}, graph, unit="who")
        value, lower, upper = ihh.query(net, "Readmitted").loc[True]
        truth, of_firsts = frame["Readmitted"].mean(), frame.groupby("who").first()["Readmitted"]
        held.append(lower < truth < upper < lower + 0.025)
        errors.append([value - truth, of_firsts.mean() - truth])
        assert net.rows == pytest.approx(len(frame), rel=0.05)
    assert sum(held) >= 10
    bias, bias_of_firsts = np.abs(np.mean(errors, 0))
    assert bias < bias_of_firsts / 3


@pytest.mark.study
@pytest.mark.parametrize("graph", [None, "Sex -> Cost"])
def test_the_interval_of_a_skewed_mean_holds_it(graph):
    columns, held = {"Sex": YES_NO, "Cost": {"range": [0, 1e7], "step": 0.01}}, []
    for seed in FILES:
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {"Sex": rng.random(10_000) < 0.5, "Cost": rng.lognormal(7, 1.5, 10_000)}
        )
        _, lower, upper = ihh.query(released(frame, columns, graph), "Cost").loc["mean"]
        held.append(lower < frame["Cost"].mean() < upper < 2 * lower)
    assert sum(held) >= 10


@pytest.mark.study
@pytest.mark.parametrize("graph", [None, "Age, Potassium -> Admitted"])
def test_the_interval_past_a_rare_threshold_holds_its_risk(graph):
    columns = {"Age": AGE, "Potassium": {"range": [1, 10], "step": 0.1}, "Admitted": YES_NO}
    held = []
    for seed in FILES:
        rng, n = np.random.default_rng(seed), 20_000
        frame = pd.DataFrame({"Age": rng.integers(18, 90, n), "Potassium": rng.normal(4.2, 0.6, n)})
        frame = frame.round(1)
        frame["Admitted"] = rng.random(n) < np.where(frame["Potassium"] >= 5.7, 0.95, 0.2)
        net = released(frame, columns, graph)
        _, lower, upper = ihh.query(net, "Admitted", {"Potassium": ">=5.7"}).loc[True]
        held.append(lower < 0.95 < upper)
    assert sum(held) >= 10


@pytest.mark.study
def test_an_effect_in_one_subgroup_is_within_the_interval():
    columns, held = {"Age": AGE} | dict.fromkeys(["Renal", "Drug", "Bleed"], YES_NO), []
    for seed in FILES:
        rng, n = np.random.default_rng(seed), 20_000
        frame = pd.DataFrame(rng.random((n, 2)) < [0.2, 0.4], columns=["Renal", "Drug"])
        risk = np.where(frame["Drug"], np.where(frame["Renal"], 0.1, 0.26), 0.2)
        frame = frame.assign(Age=rng.integers(18, 90, n), Bleed=rng.random(n) < risk)
        answer = ihh.compare(released(frame, columns), "Bleed", "Drug", given={"Renal": True})
        _, lower, upper = answer.loc[(True, True, "ratio")]
        held.append(lower < 0.5 < upper)
    assert sum(held) >= 10


def test_a_value_past_its_range_counts_at_the_nearer_end():
    cost = np.random.default_rng(0).lognormal(7, 1.5, 10_000)
    net = released(pd.DataFrame({"Cost": cost}), {"Cost": {"range": [0, 10_000], "step": 1}})
    _, lower, upper = ihh.query(net, "Cost").loc["mean"]
    assert cost[cost <= 10_000].mean() < lower < cost.clip(0, 10_000).mean() < upper
    assert not net.columns["Cost"].has_blank_state


@pytest.mark.study
def test_intervals_on_a_few_thousand_rows_cover_as_often_as_they_say():
    spec, asked = {"unit": "row", "columns": CODE_BOOKS["visits"]}, []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        everyone = hospital.visits(rng, 40_000)
        net = ihh.release(everyone[:3_000], 1.0, spec, learn=True)
        while len(asked) < 80 * (seed + 1):
            asked += filter(None, [random_question(net, everyone, everyone.index[:3_000], rng)])
    covered, width, raw = np.transpose(asked)
    assert 0.93 <= covered.mean() <= 0.98
    assert np.median(width / raw) < 3
