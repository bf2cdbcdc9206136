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
    "rows", [2_000, 20_001, *(pytest.param(x, marks=pytest.mark.study) for x in (130_000, 10**6))]
)
def test_planted_links_are_recovered_and_the_error_does_not_grow(rows, is_linked):
    error, by_chance = errors(rows, is_linked)
    assert (error < 0.015 + 3 * by_chance).all()
    assert error.mean() <= errors(2_000, is_linked)[0].mean()


@pytest.mark.parametrize("rows", [10_000, 110_000])
def test_a_label_of_thirty_rows_keeps_its_effect_among_many_others(rows, drawn):
    rng, rare = np.random.default_rng(0), ["bite", "sting", "burn", "fall"]
    reason = rng.choice([f"reason {x}" for x in "abcdefghijkl"], rows)
    reason[rng.choice(rows, 120, replace=False)] = np.repeat(rare, 30)
    real = pd.DataFrame({"age": rng.integers(90, size=rows), "reason": reason})
    for name in rare:
        real[f"after a {name}"] = rng.random(rows) < np.where(reason == name, 0.7, 0.05)
    stand_in = drawn(real, n=3 * rows)[1]
    for name in rare:
        shares = [x[f"after a {name}"][x["reason"] == name].mean() for x in (real, stand_in)]
        assert shares[1] == pytest.approx(shares[0], abs=0.15)


@pytest.mark.parametrize("rows", [1_000, pytest.param(130_000, marks=pytest.mark.study)])
def test_each_kind_of_rule_is_found_at_any_size_despite_typing_errors(rows, drawn):
    rng = np.random.default_rng(0)
    town, test = rng.integers(20, size=rows), rng.integers(4, size=rows)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(500_000, size=rows), "min")
    real = pd.DataFrame({"in": start, "town": [f"town {x}" for x in town]})
    real["out"] = start + pd.to_timedelta(rng.integers(5, 600, rows), "min")
    real["county"] = [f"county {x % 6}" for x in town]
    real[["wait", "care", "hdl", "ldl"]] = rng.gamma(8, 8, (rows, 4)).round()
    real["stay"], real["again"] = real["wait"] + real["care"], real["ldl"]
    real["total"] = real["hdl"] + real["ldl"] + rng.exponential(15, rows).round()
    real["heat"] = rng.normal(37.3, 0.8, rows).round(1)
    real["fever"] = np.where(real["heat"] >= 38, "yes", "no")
    real["sex"] = rng.choice(["F", "M"], rows)
    real["ward"] = np.where(real["sex"] == "F", *rng.choice(["a", "b", "c"], (2, rows)))
    real.loc[(real["sex"] == "M") & (real["ward"] == "c"), "ward"] = "b"
    real["test"] = np.array(["K", "Mg", "LDH", "CK"])[test]
    real["value"] = (np.array([4, 4.2, 900, 930])[test] * rng.lognormal(0, 0.1, rows)).round(1)
    for name in ("county", "stay", "again", "total", "fever"):
        errors = rng.choice(rows, rows // 4_000, replace=False)
        real.loc[errors, name] = real[name].to_numpy()[errors - 1]
    stand_in = drawn(real, n=20_000)[1]
    rules = [
        "out > `in`",
        "stay == wait + care",
        "again == ldl",
        "total >= hdl + ldl",
        "(fever == 'yes') == (heat >= 38)",
        "sex == 'F' or ward != 'c'",
        "(value < 10) == (test in ['K', 'Mg'])",
    ]
    assert [rule for rule in rules if not stand_in.eval(rule).all()] == []
    assert stand_in.groupby("town")["county"].nunique().max() == 1


@pytest.mark.study
@pytest.mark.parametrize("codes", [1_800, 4_200])
def test_a_log_of_thousands_of_codes_keeps_its_runs_and_each_code_s_scale(codes, drawn):
    rng, rows = np.random.default_rng(0), 25 * codes
    chapter = rng.integers(6, size=rows)[np.cumsum(rng.random(rows) < 0.2)]
    number = rng.integers(codes // 6, size=rows)
    real = pd.DataFrame(
        {
            "Patient ID": 10_000 + 100 * np.arange(rows) // rows,
            "Time": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(1, 9, rows).cumsum(), "m"),
            "Item": [f"{'KLMNPQ'[a]}{b:03}" for a, b in zip(chapter, number, strict=True)],
            "Value": rng.lognormal(2 * (number % 4), 0.1).round(2),
        }
    )

    def figures(log):
        log = log.sort_values(["Patient ID", "Time"], kind="stable")
        letter, scale = log["Item"].str[0], 2 * (log["Item"].str[1:].astype(int) % 4)
        return [letter.eq(letter.shift()).mean(), (np.log(log["Value"]) - scale).abs().lt(1).mean()]

    (runs, on_scale), (real_runs, _) = figures(drawn(real)[1]), figures(real)
    assert runs == pytest.approx(real_runs, abs=0.1)
    assert on_scale > 0.999
