"""A researcher's conclusions hold on the stand-in."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit


def test_weak_effects_are_kept_so_that_a_regression_agrees(drawn):
    rng, n = np.random.default_rng(0), 6_000
    age = rng.integers(90, size=n)
    flags = rng.random((n, 8)) < expit((age[:, None] - 60) / 25)
    logits = flags @ np.resize([0.15, -0.15], 8) - age / 100
    real = pd.DataFrame(flags.astype(int)).add_prefix("flag ").assign(age=age)
    real["absent"] = (rng.random(n) < expit(logits)).astype(int)

    def regression(rows):
        return sm.Logit(rows["absent"], sm.add_constant(rows.drop(columns="absent"))).fit(disp=0)

    of_real, of_stand_in = regression(real), regression(drawn(real, n=40_000)[1])
    assert (of_real.tvalues.abs().between(1.5, 3.5)).sum() >= 4  # too weak for a graph to keep
    assert ((of_stand_in.params - of_real.params).abs() < of_real.bse).all()


def share_between(rows, name, groups):
    return rows.groupby(groups)[name].transform("mean").var() / rows[name].var()


def test_rows_that_share_a_day_or_a_clinician_are_alike(drawn):
    rng, n = np.random.default_rng(0), 6_000
    day, clinician = rng.integers(200, size=n), rng.integers(60, size=n)
    real = pd.DataFrame(
        {
            "Date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "Clinician": [f"doctor {x}" for x in clinician],
            "Weather": rng.normal(12, 6, 200).round(1)[day],
            "Wait": rng.normal(60 + rng.normal(0, 10, 200)[day], 10).round(),
            "Minutes": rng.normal(30 + rng.normal(0, 5, 60)[clinician], 5).round(),
        }
    )
    _, rows = drawn(real)
    assert rows.groupby("Date")["Weather"].nunique().max() == 1
    for name, groups in (("Wait", "Date"), ("Minutes", "Clinician")):
        shares = [share_between(x, name, groups) for x in (real, rows)]
        assert shares[0] > 0.4
        assert shares[1] == pytest.approx(shares[0], abs=0.06)


def test_a_score_is_drawn_after_its_items_wherever_the_file_has_it(drawn):
    rng, n = np.random.default_rng(0), 2_000
    items = pd.DataFrame(rng.normal(size=(n, 4)).round(2)).add_prefix("item ")
    real = pd.concat(
        [(items.abs().sum(axis=1) + rng.normal(0, 0.2, n)).round(2).rename("score"), items], axis=1
    )
    model, rows = drawn(real)
    assert model.factorization().splitlines()[-1].strip().startswith("p(score | item")
    assert (rows["score"] - rows[items.columns].abs().sum(axis=1)).std() < 0.35


def test_a_ratio_that_is_often_rounded_to_a_whole_number_is_so_as_often(drawn):
    rng, n = np.random.default_rng(0), 400
    total, hdl = rng.normal(190, 30, n).round(), rng.lognormal(3.9, 0.25, n).round()
    ratio = np.where(rng.random(n) < 0.7, (total / hdl).round(), (total / hdl).round(2))
    _, rows = drawn(pd.DataFrame({"total": total, "hdl": hdl, "ratio": ratio}), n=4_000)
    assert (rows["ratio"] % 1 == 0).mean() == pytest.approx(np.mean(ratio % 1 == 0), abs=0.05)
    assert np.mean(abs(rows["ratio"] - rows["total"] / rows["hdl"]) <= 0.55) > 0.9
