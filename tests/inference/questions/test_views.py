"""Quantiles, bins and ranges, against the data and against rows drawn from the same model."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.inference.elimination import problem
from tests import oracles

INF = np.inf


@pytest.fixture(scope="module")
def drawn():
    return oracles.synthetic(oracles.ward_network(), 400_000)


@pytest.fixture(params=["exact", "sampled"])
def net(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr(problem.Problem, "is_exact", lambda self, budget=0: False)
    return oracles.ward_network()


def test_quantiles_are_those_of_the_models_rows(net, drawn):
    answer = ihh.query(net, "wait", by="admitted", quantiles=[0.05, 0.5, 0.9])
    assert answer.loc["No"].index.tolist() == ["mean", "sd", "5%", "50%", "90%"]
    for admitted, waits in drawn.groupby("admitted")["wait"]:
        np.testing.assert_allclose(
            answer.loc[admitted, "value"][2:], waits.quantile([0.05, 0.5, 0.9]), rtol=0.02
        )


def test_a_quantiles_interval_is_as_wide_as_the_bootstraps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.lognormal(3, 1, 2_000).round(1)})
    expected = np.quantile(
        np.quantile(rng.choice(frame["x"], (500, 2_000)), 0.9, axis=1), [0.025, 0.975]
    )
    for net in (ihh.fit(frame, "x"), ihh.learn(frame)):
        answer = ihh.query(net, "x", quantiles=[0.9]).loc["90%"]
        np.testing.assert_allclose(answer[["lower", "upper"]], expected, rtol=0.03)


def test_bins_on_a_target_need_not_cover_it(net, drawn):
    answer = ihh.query(net, "wait", bins={"wait": [10.05, 30, INF]})["probability"]
    expected = pd.cut(drawn["wait"].dropna(), [-1, 10.05, 30, INF], right=False).value_counts(
        normalize=True, sort=False
    )
    assert answer.index.tolist() == ["[10.05, 30)", "[30, inf)"]
    np.testing.assert_allclose(answer, expected[1:], atol=0.006)


def test_bins_make_groups_and_joint_targets(net, drawn):
    bins, band = {"pulse": [0, 71, 95]}, pd.cut(drawn["pulse"], [0, 71, 95], right=False)
    answer = ihh.query(net, "age", by="pulse", bins=bins).xs("mean", level="age")["value"]
    np.testing.assert_allclose(answer, drawn.groupby(band)["age"].mean(), rtol=0.01)
    joint = ihh.query(net, ["pulse", "site"], bins=bins)["probability"]
    np.testing.assert_allclose(joint, drawn.groupby([band, "site"]).size() / len(drawn), atol=0.008)


@pytest.mark.parametrize(
    ("text", "test"),
    [
        (">=20.1", lambda x: x >= 20.1),
        ("> 0", lambda x: x > 0),
        ("≤0", lambda x: x <= 0),
        ("[7.3, 31.2)", lambda x: (x >= 7.3) & (x < 31.2)),
        ("(7.3,31.2]", lambda x: (x > 7.3) & (x <= 31.2)),
    ],
)
def test_a_range_is_evidence(net, drawn, text, test):
    inside = drawn[test(drawn["wait"])]
    answer = ihh.query(net, "admitted", {"wait": text})["probability"]["Yes"]
    assert answer == pytest.approx((inside["admitted"] == "Yes").mean(), abs=0.012)
    mean = ihh.query(net, "wait", {"wait": text}).loc["mean", "value"]
    assert mean == pytest.approx(inside["wait"].mean(), rel=0.03)
    waits = oracles.synthetic(net, given={"wait": text})["wait"]
    assert test(waits).all()
    assert waits.mean() == pytest.approx(mean, rel=0.04)


def test_labels_that_are_numbers_take_ranges_bins_and_quantiles():
    frame = pd.DataFrame({"rate": [12, 16, 16, 20, 28] * 40, "y": [0, 0, 1, 1, 1] * 40})
    net = ihh.fit(frame, "rate -> y", prior=0)
    assert ihh.query(net, "y", {"rate": ">16"}).equals(ihh.query(net, "y", {"rate": [20, 28]}))
    by_band = ihh.query(net, "y", by="rate", bins={"rate": [0, 20, 99]}).xs(1, level="y")
    assert by_band["probability"].tolist() == pytest.approx([1 / 3, 1])
    assert ihh.query(net, "rate", quantiles=[0.5])["value"][
        ["mean", "50%"]
    ].tolist() == pytest.approx([18.4, 16])


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"target": "wait", "quantiles": [50]}, "between 0 and 1"),
        ({"target": "site", "quantiles": [0.5]}, "Name its labels"),
        ({"target": "wait", "quantiles": [0.5], "bins": {"wait": [0, 9]}}, "cannot both"),
        ({"target": "wait", "bins": {"wait": [9, 0]}}, "rising edges"),
        ({"target": "wait", "bins": {"age": [0, 9]}}, "not a target or in `by`"),
        ({"target": "wait", "given": {"age": ">900"}}, 'No value of "age" is in ">900"'),
        ({"target": "wait", "do": {"age": ">9"}}, "one value"),
    ],
)
def test_a_malformed_question_about_a_number_is_refused(question, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.query(oracles.ward_network(), **question)


def test_the_command_takes_quantiles_bins_and_ranges(run):
    ihh.save(net := oracles.ward_network(), "m.json")
    printed = run(
        "query",
        "m.json",
        "wait",
        "--quantiles",
        "0.5,0.9",
        "--given",
        "age=[40, 65)",
        "--given",
        "pulse>=80",
    )
    expected = ihh.query(net, "wait", {"age": "[40, 65)", "pulse": ">=80"}, quantiles=[0.5, 0.9])
    assert f"{expected.loc['90%', 'value']:.6f}" in printed.out
    assert "[61, inf)" in run("query", "m.json", "wait", "--bins", "wait=0,61,inf").out


def test_the_waits_by_triage_level(public):
    net = ihh.fit(public / "nhamcs-waits.csv", "IMMEDR -> WAITTIME", spec={"missing": [-8, -9]})
    answer = ihh.query(net, "WAITTIME", {"IMMEDR": 3}, quantiles=[0.5, 0.9])["value"]
    assert (answer["50%"], answer["90%"]) == (pytest.approx(22, abs=1.5), pytest.approx(111, abs=4))
    over = ihh.query(net, "WAITTIME", {"IMMEDR": 1}, bins={"WAITTIME": [0, 61, INF]})
    assert over.loc["[61, inf)", "probability"] == pytest.approx(0.094, abs=0.015)
