"""`log_prob` of an export's people, against closed forms and against how often each is drawn."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh

KEY = jax.random.key(0)


def test_a_score_is_the_mass_that_the_true_distribution_gives_the_grid_point():
    def rows(seed, n):
        rng = np.random.default_rng(seed)
        x = rng.normal(50, 10, n).round(1)
        return pd.DataFrame({"x": x, "y": rng.normal(x / 2, 4).round()})

    held_out = rows(1, 2_000)
    scores = ihh.log_prob(ihh.learn_export(rows(0, 8_000)), held_out)
    x, y = held_out["x"], held_out["y"]
    truth = stats.norm.logpdf(x, 50, 10) + np.log(0.1) + stats.norm.logpdf(y, x / 2, 4)
    assert scores.index.tolist() == list(range(2_000))
    assert -0.04 < np.mean(scores - truth) < 0.01
    assert np.corrcoef(scores, truth)[0, 1] > 0.95


def visits(rng):
    person = np.arange(2_000).repeat(rng.integers(1, 3, 2_000))
    is_ill = (rng.random(len(person)) < np.where(rng.random(2_000) < 0.3, 0.8, 0.2)[person]) * 1
    pain = np.where(rng.random(len(person)) < 0.2, np.nan, rng.binomial(2, 0.2 + 0.5 * is_ill))
    ward = np.array(["East", "West"])[is_ill]
    return pd.DataFrame({"Patient ID": 10**6 + 7 * person, "Ward": ward, "Pain": pain})


def results(rng):
    """Each test has its own scale, so what is modelled is a normal score."""
    test = rng.integers(4, size=4_000)
    value = np.array([4, 5, 900, 902])[test] + rng.binomial(12, 0.5, 4_000) * 10.0 ** (test // 2)
    return pd.DataFrame({"Test": np.array(["K", "Mg", "LDH", "CK"])[test], "Value": value})


def stays(rng):
    """Times on weekdays, of which the second follows the first and is often a round one."""
    days = rng.choice(pd.bdate_range("2024-01-01", periods=8), 4_000)
    start = days + pd.to_timedelta(rng.integers(8, 12, 4_000), "h")
    return pd.DataFrame(
        {"In": start, "Out": start + pd.to_timedelta(rng.integers(1, 4, 4_000), "h")}
    )


@pytest.mark.parametrize("make", [visits, results, stays])
def test_each_person_is_drawn_as_often_as_their_score_says(make):
    model, n = ihh.learn_export(make(np.random.default_rng(0))), 40_000
    rows = ihh.synthesize(KEY, model, n)["rows"]
    scores = ihh.log_prob(model, rows)
    texts = rows.drop(columns="Patient ID", errors="ignore").astype(str).fillna("").sum(axis=1)
    stories = texts.groupby(rows.get("Patient ID", rows.index)).sum()
    of_stories = np.exp(scores).groupby(
        stories.to_numpy()[stories.index.get_indexer(scores.index.astype(int))]
    )
    shares, expected = of_stories.size() / n, of_stories.mean()
    assert len(shares) > 30
    assert expected.sum() == pytest.approx(1, abs=0.03)
    assert np.abs(shares - expected).sum() / 2 < 0.04


def test_people_are_named_by_their_key_and_an_odd_one_scores_low_but_finite(hospital):
    real, model, _ = hospital
    odd = real["visits"]["MRN"].iloc[0]
    visits = real["visits"].copy()
    visits.loc[visits["MRN"] == odd, "Complaint"] = "Never seen"
    scores, changed = (ihh.log_prob(model, real | {"visits": x}) for x in (real["visits"], visits))
    assert (scores.index.name, set(scores.index)) == ("MRN", set(real["patients"]["MRN"]))
    assert np.isfinite(changed).all()
    assert (changed - scores).idxmin() == odd
