"""A stand-in keeps its links at any size, on both sides of each subsample that learning takes."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

DRAWN = 200_000  # rows, which know the share of the rarest group below to about 0.015


def planted(rows, is_linked):
    """Visits with links that a straight line would miss, sorted by date as exports are."""
    rng, each = np.random.default_rng(rows), 4 if is_linked else 1
    owner = rng.permutation(np.arange(rows) // each)

    def chance(probability):
        return np.where(rng.random(rows) < probability, "yes", "no")

    people = pd.DataFrame({"age": rng.integers(0, 90, owner.max() + 1)})
    people["sex"] = rng.choice(["F", "M"], len(people))
    age, sex = people["age"].to_numpy()[owner], people["sex"].to_numpy()[owner]
    date = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 730, rows)), "D")
    visits = pd.DataFrame({"date": date, "smokes": chance(0.5)})
    visits["flu"] = chance(np.where(date.month.isin([12, 1, 2]), 0.4, 0.03))
    visits["risk"] = (((age - 45) / 20) ** 2 + rng.normal(0, 0.5, rows)).round(2)
    visits["treated"] = chance(np.where((sex == "F") == (visits["smokes"] == "yes"), 0.8, 0.2))
    shares = [0.01, *[0.99 / 11] * 11]
    visits["reason"] = rng.choice(["bite", *(f"reason {x}" for x in "abcdefghijk")], rows, p=shares)
    visits["vaccinated"] = chance(np.where(visits["reason"] == "bite", 0.9, 0.05))
    visits["upper"] = rng.normal(125, 14, rows).round()
    visits["lower"] = np.minimum(rng.normal(88, 14, rows).round(), visits["upper"] - 1)
    if not is_linked:
        return {"visits": visits.assign(age=age, sex=sex)}
    people.insert(0, "patient_id", 10**7 + rng.permutation(len(people)) * 7)
    return {"people": people, "visits": visits.assign(patient_id=people["patient_id"].array[owner])}


def joined(tables):
    return tables["visits"].merge(tables["people"]) if "people" in tables else tables["visits"]


def figures(rows):
    """Each with its standard error. Losing a link moves one of them by 0.1 or more."""
    month, is_alike = pd.to_datetime(rows["date"]).dt.month, rows.eval("sex == 'F'")
    is_alike = is_alike == (rows["smokes"] == "yes")
    groups = {
        "flu in winter": (rows["flu"] == "yes")[month.isin([12, 1, 2])],
        "flu in July": (rows["flu"] == "yes")[month == 7],
        "risk of the young": rows["risk"][rows["age"] < 15] / 4,
        "risk in midlife": rows["risk"][rows["age"].between(35, 55)] / 4,
        "treated if alike": (rows["treated"] == "yes")[is_alike],
        "treated if not": (rows["treated"] == "yes")[~is_alike],
        "vaccinated after a bite": (rows["vaccinated"] == "yes")[rows["reason"] == "bite"],
    }
    return pd.DataFrame({name: x.astype(float).agg(["mean", "sem"]) for name, x in groups.items()})


@functools.cache
def errors(rows, is_linked):
    real = planted(rows, is_linked)
    model = ihh.learn_export(real)
    drawn = joined(ihh.synthesize(jax.random.key(0), model, DRAWN // (4 if is_linked else 1)))
    assert (drawn["lower"] < drawn["upper"]).all()
    ours, theirs = figures(drawn), figures(joined(real))
    return (ours - theirs).loc["mean"].abs(), np.hypot(ours, theirs).loc["sem"]


@pytest.mark.parametrize("is_linked", [False, True], ids=["flat file", "child table"])
@pytest.mark.parametrize(
    "rows", [2_000, 20_001, 130_000, pytest.param(1_000_000, marks=pytest.mark.study)]
)
def test_planted_links_are_recovered_and_the_error_does_not_grow(rows, is_linked):
    error, by_chance = errors(rows, is_linked)
    assert (error < 0.015 + 3 * by_chance).all()
    assert error.mean() <= errors(2_000, is_linked)[0].mean()
