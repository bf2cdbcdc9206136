import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.api import WLS

import ihh_er as ihh
from ihh_er.reporting.network.findings import edge_strengths, findings
from tests.reporting.test_network import dataset_of, plot_of


def repeat_visits(seed):
    """60 people with 1 to 20 visits each. By symmetry half are admitted, and pulses average 80."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(60), rng.integers(1, 21, 60))
    frailty, sex = rng.normal(size=60)[person], rng.choice(["F", "M"], 60)[person]
    admitted = rng.random(len(person)) < special.expit(2.5 * frailty)
    pulse = (80 + 10 * frailty + rng.normal(0, 4, len(person))).round()
    return pd.DataFrame({"Patient ID": person, "sex": sex, "admitted": admitted, "pulse": pulse})


@pytest.mark.parametrize(
    "make",
    [
        lambda frame, spec: ihh.fit(frame, "sex -> admitted, pulse", spec=spec),
        lambda frame, spec: ihh.learn(frame, spec=spec),
    ],
)
@pytest.mark.study
def test_with_a_unit_intervals_cover_and_are_not_much_wider_than_need_be(make):
    truth, answers, counted = [0.5, 0.5, 80], [], []
    for frame in map(repeat_visits, range(60)):
        net, women = make(frame, {"unit": "Patient ID"}), frame[frame["sex"] == "F"]
        counted.append([frame["admitted"].mean(), women["admitted"].mean(), frame["pulse"].mean()])
        shares = (ihh.query(net, "admitted", given).loc[True] for given in ({}, {"sex": "F"}))
        answers.append([*shares, ihh.query(net, "pulse").loc["mean"]])
    _, lower, upper = np.transpose(answers, (2, 0, 1))
    assert (((lower < truth) & (truth < upper)).mean(0) >= 0.9).all()
    assert ((upper - lower).mean(0) < 1.3 * 3.92 * np.std(counted, 0)).all()


def test_without_a_unit_the_summary_says_that_an_identifier_repeats(er_net):
    frame = repeat_visits(0)
    plain, by_person = (
        ihh.fit(frame, "admitted", spec=spec) for spec in ({}, {"unit": "Patient ID"})
    )
    assert '"Patient ID" repeats' in str(plain)
    assert '"Patient ID" repeats' in str(ihh.learn(frame))
    assert 'allow for the rows of one "Patient ID" being alike' in str(by_person)
    assert "repeats" not in str(by_person) + str(er_net)
    pd.testing.assert_frame_equal(plain.table("admitted"), by_person.table("admitted"))


def test_a_unit_that_never_repeats_changes_nothing(er_frame, er_net):
    net = ihh.fit(er_frame, spec={"unit": "Patient ID"})
    assert ihh.query(net, "Antibiotics").equals(ihh.query(er_net, "Antibiotics"))


def test_the_design_effect_survives_saving_and_updating(tmp_path):
    ihh.save(
        ihh.fit(repeat_visits(0), "admitted", spec={"unit": "Patient ID"}), tmp_path / "m.json"
    )
    updated = ihh.update(ihh.load(tmp_path / "m.json"), repeat_visits(1))
    assert updated.design_effects["admitted"] > 4


def survey(seed):
    """60 hospitals with 5 to 59 visits each. Weights are skewed, and rise with age."""
    rng = np.random.default_rng(seed)
    hospital = np.repeat(np.arange(60), rng.integers(5, 60, 60))
    n, busy = len(hospital), rng.normal(size=60)[hospital]
    weight = rng.lognormal(0, 0.6, 60)[hospital] * rng.lognormal(0, 0.5, n)
    age = (50 + 4 * busy + 5 * np.log(weight) + rng.normal(0, 15, n)).round()
    columns = {"hospital": hospital, "w": 1_000 * weight, "age": age}
    columns["region"] = rng.choice(list("NSE"), 60)[hospital]
    columns["wait"] = (rng.gamma(2, 15, n) * np.exp(busy / 4) + 0.3 * age).round()
    columns["admitted"] = rng.random(n) < special.expit(busy / 2 + (age - 70) / 20)
    return pd.DataFrame(columns)


def linearized(frame, name, units):
    """The weighted mean and the width of its 95% interval, by Taylor's method and by WLS."""
    values, weights = frame[name].astype(float), frame["w"]
    mean = np.average(values, weights=weights)
    totals = (weights * (values - mean) / weights.sum()).groupby(units).sum()
    error = np.sqrt(len(totals) * totals.var())
    regression = WLS(values, np.ones(len(frame)), weights)
    robust = regression.fit(cov_type="cluster", cov_kwds={"groups": units})
    assert [mean, error] == pytest.approx([robust.params.item(), robust.bse.item()])
    return mean, 2 * 1.96 * error


@pytest.mark.parametrize("unit", ["row", "hospital"])
@pytest.mark.parametrize("graph", ["wait; admitted", "age, region -> wait, admitted", None])
@pytest.mark.parametrize("seed", range(3))
def test_a_weighted_mean_and_its_interval_are_the_linearized_ones(seed, graph, unit):
    frame, spec = survey(seed), {"weight": "w", "unit": unit, "ignore": ["hospital"]}
    net = ihh.fit(frame, graph, spec=spec) if graph else ihh.learn(frame, spec=spec)
    for name, row in (("wait", "mean"), ("admitted", True)):
        mean, width = linearized(frame, name, frame.get(unit, frame.index))
        value, lower, upper = ihh.query(net, name).loc[row]
        assert value == pytest.approx(mean, abs=0.15 * width)
        assert upper - lower == pytest.approx(width, rel=0.15)


def test_a_surveys_model_is_saved_whole(tmp_path):
    net = ihh.fit(survey(0), "region -> admitted", spec={"weight": "w", "unit": "hospital"})
    ihh.save(net, tmp_path / "m.json")
    assert ihh.load(tmp_path / "m.json") == net


def test_whole_weights_give_the_estimates_of_repeated_rows():
    frame = survey(0).assign(w=lambda rows: np.ceil(rows["w"] / 1_000))
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    graph, spec = "region -> admitted, wait", {"columns": {"wait": {"kind": "normal"}}}
    weighted = ihh.fit(frame, graph, spec=spec | {"weight": "w"}, prior=0)
    plain = ihh.fit(repeated, graph, spec=spec, prior=0)
    for name in plain.columns:
        pd.testing.assert_frame_equal(weighted.table(name), plain.table(name))


def finding_of(net, frame):
    dataset = dataset_of(net, frame)
    return findings(net, dataset, edge_strengths(net, dataset))[0]


def test_the_report_shows_weighted_figures_and_a_light_group_is_as_sure_as_its_rows():
    frame = survey(0).assign(old=lambda rows: rows["age"] > 60)
    frame["w"] *= np.where(frame["old"], 0.1, 1)
    net = ihh.fit(frame, "old -> admitted", spec={"weight": "w"})
    for line in finding_of(net, frame).lines:
        rows = frame[frame["old"].astype(str) == line.label]
        mean, width = linearized(rows, "admitted", rows.index)
        assert line.model == pytest.approx(mean)
        assert line.upper - line.lower == pytest.approx(width, rel=0.15)
    shares = [line.data for line in plot_of(net, "old", frame).panels[0].lines]
    assert shares[-1] == pytest.approx(np.average(frame["old"], weights=frame["w"]))


def test_a_table_of_counts_is_not_expanded():
    counted = survey(0)[["age", "admitted"]].value_counts().reset_index()
    counted["count"] *= 50_000
    tracemalloc.start()
    try:
        spec = {"count": "count"}
        nets = ihh.fit(counted, "age; admitted", spec=spec), ihh.learn(counted, spec=spec)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < counted["count"].sum() / 2  # half a byte for each row
    for net in nets:
        mean = ihh.query(net, "age").loc["mean", "value"]
        assert mean == pytest.approx(np.average(counted["age"], weights=counted["count"]), abs=0.01)


def copies(seed, patients=150):
    """Five independent columns, and ten equal rows of each patient."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(0, 3, (patients, 5)), columns=list("abcde"))
    return pd.concat([frame.assign(patient=frame.index)] * 10)


@pytest.mark.parametrize("seed", range(3))
def test_equal_rows_of_one_unit_are_no_evidence_of_an_edge(seed):
    assert not ihh.learn(copies(seed), spec={"unit": "patient"}).graph.edges
    assert ihh.learn(copies(seed), spec={"unit": "row", "ignore": ["patient"]}).graph.edges


def test_a_tables_odds_ratios_and_the_reports_findings_are_as_wide_as_the_answers():
    rng = np.random.default_rng(0)
    sex, age = rng.choice(["F", "M"], 400, p=[0.6, 0.4]), rng.integers(18, 90, 400)
    died = rng.random(400) < np.where(sex == "M", 0.6, 0.3)
    frame = pd.concat([pd.DataFrame({"sex": sex, "age": age, "died": died}).reset_index()] * 10)
    net = ihh.fit(frame, "sex, age -> died", spec={"unit": "index"})
    compared = ihh.compare(net, "died", "sex", given={"age": np.median(age)})
    tabled = net.table("died").loc["sex", "M"], compared.loc["M", True, "odds ratio"]
    widths = [np.log(row["upper"] / row["lower"]) for row in tabled]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)
    assert widths[0] > 0.9 * 2 * 1.96 * np.sqrt((1 / pd.crosstab(sex, died)).to_numpy().sum())
    line, asked = finding_of(net, frame).highest, ihh.query(net, "died", {"sex": "M"}).loc[True]
    assert line.upper - line.lower == pytest.approx(asked["upper"] - asked["lower"], rel=0.15)


def test_a_repeating_patient_id_is_the_unit_unless_the_spec_says_row():
    frame = repeat_visits(0)
    by_default, by_person, by_row = (
        ihh.query(ihh.fit(frame, "admitted", spec=spec), "admitted").loc[True]
        for spec in ({}, {"unit": "Patient ID"}, {"unit": "row"})
    )
    assert by_default.equals(by_person)
    assert by_person["upper"] - by_person["lower"] > 2 * (by_row["upper"] - by_row["lower"])
