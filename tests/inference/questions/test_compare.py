import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ihh_er as ihh
from ihh_er.inference.elimination import problem
from tests import oracles


def two_sites(seed=1, n=4_000):
    """Site B has older patients, and age explains the whole gap."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 90, n)
    site = np.where(rng.random(n) < special.expit((age - 55) / 15), "B", "A")
    admitted = np.where(rng.random(n) < special.expit((age - 70) / 12), "Yes", "No")
    stay = rng.gamma(2, 1 + age / 20).round(1)
    return pd.DataFrame({"age": age, "site": site, "admitted": admitted, "stay": stay})


FULL = "age -> site; age, site -> admitted, stay"


def test_two_shares_are_compared_as_their_beta_posteriors_are():
    frame = pd.DataFrame(
        {"g": ["a"] * 200 + ["b"] * 100, "y": [1] * 40 + [0] * 160 + [1] * 45 + [0] * 55}
    )
    a, b = stats.beta(40.5, 160.5).rvs(10**5, 0), stats.beta(45.5, 55.5).rvs(10**5, 1)
    expected = [
        np.quantile(x, [0.5, 0.025, 0.975]) for x in (b - a, b / a, b / a * (1 - a) / (1 - b))
    ]
    answer = ihh.compare(ihh.fit(frame, "g -> y"), "y", by="g")
    assert answer.index.names == ["g", "y", "measure"]
    assert answer.loc["b", 1].index.tolist() == ["difference", "ratio", "odds ratio"]
    np.testing.assert_allclose(answer.loc["b", 1], expected, rtol=0.025)
    reverse = ihh.compare(ihh.fit(frame, "g -> y"), "y", by="g", against="B")
    assert reverse.loc[("a", 1, "ratio"), "value"] == pytest.approx(
        1 / answer.loc[("b", 1, "ratio"), "value"]
    )


def test_means_are_compared_as_by_welchs_interval():
    frame = two_sites()
    a, b = (own["stay"] for _, own in frame.groupby("site"))
    answer = ihh.compare(ihh.fit(frame, "site -> stay"), "stay", by="site").loc["B", "mean"]
    expected = b.mean() - a.mean(), *stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    np.testing.assert_allclose(answer.loc["difference"], expected, atol=0.04)
    assert answer["value"].to_dict().keys() == {"difference", "ratio"}


@pytest.mark.parametrize("target", [("admitted", "Yes"), ("stay", "mean")])
@pytest.mark.parametrize("how", ["fit", "learn", "sampled"])
def test_a_gap_that_age_explains_is_gone_at_an_equal_mix_of_ages(how, target, monkeypatch):
    net = ihh.learn(two_sites()) if how == "learn" else ihh.fit(two_sites(), FULL)
    if how == "sampled":
        monkeypatch.setattr(problem.Problem, "is_exact", lambda self, budget=0: False)
    crude, adjusted = (
        ihh.compare(net, target[0], by="site", adjust=adjust).loc["B", target[1], "difference"]
        for adjust in (None, "age")
    )
    assert adjusted["lower"] < 0 < adjusted["upper"] < crude["lower"]
    assert adjusted["upper"] - adjusted["lower"] < 1.8 * (crude["upper"] - crude["lower"])


def test_adjusting_is_direct_standardization(er_net):
    joint = ihh.query(er_net, ["Condition", "Hospitalized", "Antibiotics"])["probability"].unstack()
    rates = (joint["Yes"] / joint.sum(axis=1)).unstack()
    standardized = ihh.query(er_net, "Condition")["probability"] @ rates
    answer = ihh.compare(er_net, "Antibiotics", by="Hospitalized", adjust="Condition")
    assert answer.loc[("Yes", "Yes", "difference"), "value"] == pytest.approx(
        standardized.diff()["Yes"]
    )


def test_a_normal_target_can_be_adjusted():
    net = oracles.mixed_network()
    means = ihh.query(net, "y", by=["g", "h"]).xs("mean", level="y")["value"].unstack("g")
    expected = (ihh.query(net, "h")["probability"] @ means).diff()[1]
    assert ihh.compare(net, "y", by="g", adjust="h").iloc[0]["value"] == pytest.approx(expected)


def test_the_command_compares_bins(run):
    ihh.save(net := ihh.fit(two_sites(), FULL), "m.json")
    arguments = (
        "compare",
        "m.json",
        "admitted",
        "--by",
        "age",
        "--bins",
        "age=0,65,inf",
        "--given",
        "stay>2",
    )
    expected = ihh.compare(
        net, "admitted", "age", bins={"age": [0, 65, np.inf]}, given={"stay": ">2"}
    )
    parsed = json.loads(run(*arguments, "--json").out)
    assert [row["value"] for row in parsed["answer"]] == expected["value"].tolist()
    assert 'set against "[65, inf)"' in run(*arguments, "--against", "[65, inf)").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "age"}, "cut it into bins"),
        ({"by": "site", "against": "C"}, "not one of its 2 labels"),
        ({"by": "site", "adjust": "site"}, "no column twice"),
        ({"by": "site", "given": {"site": "A"}}, "nothing to compare"),
        ({"by": ["site", "age"], "bins": {"age": [0, 50, 99]}}, "one column as `by`"),
    ],
)
def test_a_malformed_comparison_is_refused(arguments, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.compare(ihh.fit(two_sites(n=300), FULL), "admitted", **arguments)


def test_the_gap_between_the_ktas_sites(public):
    frame = pd.read_csv(public / "ktas.csv", sep=";", encoding="cp1254", na_values="??")
    frame["Admitted"] = frame["Disposition"].isin([2, 3])
    answer = ihh.compare(ihh.fit(frame, "Group -> Admitted"), "Admitted", by="Group")
    np.testing.assert_allclose(answer.loc[2, True, "difference"], [0.212, 0.162, 0.262], atol=0.005)
    names = ["Age", "SBP", "HR", "RR", "BT", "KTAS_RN", "Arrival mode", "Group", "Sex", "Admitted"]
    _, lower, upper = ihh.query(ihh.learn(frame[names]), "Admitted", {"BT": ">=37.5"}).loc[True]
    assert lower < 0.5 < upper < lower + 0.25
