import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from tests import oracles


def yes_of(successes, trials, **options):
    frame = pd.DataFrame({"y": ["Yes"] * successes + ["No"] * (trials - successes)})
    net = ihh.fit(frame, "y", spec={"columns": {"y": {"labels": ["No", "Yes"]}}}, **options)
    return ihh.query(net, "y").loc["Yes"]


def test_one_table_row_gets_jeffreys_interval():
    assert yes_of(170, 487)[["lower", "upper"]].round(3).tolist() == [0.308, 0.392]
    assert yes_of(2, 2)[["lower", "upper"]].round(2).tolist() == [0.33, 1.0]


def test_maximum_likelihood_is_no_surer_than_the_default():
    assert yes_of(2, 2, prior=0).round(2).tolist() == [1, 0.33, 1]


def test_an_interval_is_the_posterior_pushed_through_the_question():
    frame = oracles.visits(0, 150)
    net, rng = ihh.fit(frame, "Condition -> Hospitalized", prior=1), np.random.default_rng(1)
    condition = rng.dirichlet(net.counts("Condition").iloc[0] + 0.2, 200_000)
    no, yes = net.counts("Hospitalized").to_numpy().T
    joint = condition * rng.beta(yes + 0.5, no + 0.5, condition.shape)
    expected = np.quantile(joint / joint.sum(1, keepdims=True), [0.1, 0.9], axis=0).T
    answer = ihh.query(net, "Condition", {"Hospitalized": "Yes"}, level=0.8)
    np.testing.assert_allclose(answer[["lower", "upper"]], expected, atol=0.005)
    assert answer.equals(ihh.query(net, "Condition", {"Hospitalized": "Yes"}, level=0.8))


def test_a_mean_gets_students_interval():
    x = np.random.default_rng(0).normal(-5, 2, 40)
    answer = ihh.query(oracles.fit_normal(pd.DataFrame({"x": x}), "x"), "x")
    expected = stats.t.interval(0.95, 39, x.mean(), stats.sem(x))
    np.testing.assert_allclose(answer.loc["mean", ["lower", "upper"]], expected, atol=0.05)
    expected = x.std(ddof=1) * np.sqrt(39 / stats.chi2.ppf([0.975, 0.025], 39))
    np.testing.assert_allclose(answer.loc["sd", ["lower", "upper"]], expected, rtol=0.03)


@pytest.mark.study
def test_intervals_cover_the_truth_as_often_as_they_say():
    rates, widths = oracles.coverage(ihh.fit(oracles.visits(seed, 500)) for seed in range(500))
    assert ((rates >= 0.92) & (rates <= 0.98)).all(), rates
    assert (widths < 1.1).all()


@pytest.mark.parametrize("prior", [0, 1e-6, 1])
def test_an_unseen_combination_gets_the_priors_answer_and_a_note(prior):
    frame = pd.DataFrame({"A": [0, 0, 1] * 9, "B": [0, 1, 0] * 9, "C": [0, 1, 1] * 9})
    net = ihh.fit(frame, "A, B -> C", spec={"roots": "independent"}, prior=prior)
    answer = ihh.query(net, "C", {"A": 1, "B": 1})
    assert answer.loc[1].tolist() == pytest.approx([0.5, 0, 1], abs=0.01)
    note = (
        'No data reached the row (A = 1, B = 1) of the table of "C", and this answer rests on it.'
    )
    for question in ({"given": {"A": 1, "B": 1}}, {"by": ["B", "A"]}, {"by": "A"}, {}):
        answer = ihh.query(net, "C", **question)
        assert answer.attrs["notes"] == [note]
        assert np.isfinite(answer).all(axis=None)
    assert ihh.query(net, "C", {"A": 0}).attrs["notes"] == []


def test_an_unseen_row_of_no_weight_earns_no_note(er_net):
    assert er_net.counts("Antibiotics").loc["Entangled Antennas", "Yes"].sum() == 0
    assert ihh.query(er_net, "Antibiotics").attrs["notes"] == []


def test_a_level_that_the_draws_cannot_resolve_is_refused(er_net):
    widths = [np.ptp(ihh.query(er_net, "Hospitalized", level=x).iloc[0, 1:]) for x in (0.99, 0.999)]
    assert widths[1] > 1.15 * widths[0]
    with pytest.raises(ihh.InputError, match=r"resolve a `level` of 0\.999 at most"):
        ihh.query(er_net, "Hospitalized", level=0.9999)
    exact = [
        np.ptp(ihh.query(er_net, "Day-of-Week", level=x).iloc[0, 1:]) for x in (0.9999, 0.999999)
    ]
    assert exact[1] > 1.15 * exact[0]


def test_a_rare_group_in_a_large_question_is_as_sure_as_its_rows():
    rng, n = np.random.default_rng(0), 4_000
    frame = pd.DataFrame(rng.integers(90, size=(n, 3)), columns=["a", "b", "c"])
    frame["Group"], frame["Died"] = np.where(np.arange(n) < 5, "Rare", "Usual"), rng.random(n) < 0.3
    frame["c"] = frame["c"] // 3
    net = ihh.fit(frame, "a, b, c, Group -> Died")
    answer = ihh.query(net, "Died", by="Group").xs(True, level=1)
    for group, rows in frame["Group"].value_counts().items():
        share, lower, upper = answer.loc[group]
        counted = stats.beta(share * rows + 0.5, (1 - share) * rows + 0.5).interval(0.95)
        assert upper - lower == pytest.approx(counted[1] - counted[0], rel=0.15)
