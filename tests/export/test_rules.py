"""Rules that hold in every real row are found, named and kept. Each is checked with pandas."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.export.gate import Gate
from ihh_er.export.rules.terms import matches_any
from ihh_er.export.rules.zeros import Zeros

N = 2_000


def total(rng):
    wait, care = rng.lognormal(3.4, 0.8, N).round(), rng.lognormal(4.4, 0.7, N).round()
    return {"wait": wait, "care": care, "stay": wait + care}


def copied_number(rng):
    weight = rng.normal(80, 15, N).round(1)
    return {"weight": weight, "dosing_weight": weight}


def below(rng):
    age = rng.integers(18, 90, N)
    return {"age": age, "at_diagnosis": age - np.minimum(rng.geometric(0.1, N) - 1, age)}


def cholesterol(rng):
    hdl, ldl = rng.normal(50, 12, N).round(), rng.normal(120, 30, N).round()
    rest = np.where(rng.random(N) < 0.64, 0, rng.geometric(0.08, N))
    return {"total": hdl + ldl + rest, "hdl": hdl, "ldl": ldl}


def bmi(rng):
    height = rng.normal(170, 9, N).round(1)
    weight = (rng.lognormal(3.25, 0.18, N) * (height / 100) ** 2).round(1)
    return {"bmi": (weight / (height / 100) ** 2).round(1), "weight": weight, "height": height}


def two_ages(rng):
    months = rng.integers(0, 80 * 12, N)
    return {"years": months // 12, "months": months}


def one_hot(rng):
    mode = rng.choice(6, N, p=[0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
    return {f"mode_{i}": (mode == i).astype(int) for i in range(6)} | {
        "age": rng.integers(90, size=N)
    }


def departments(rng):
    department = rng.integers(10, size=N)
    procedure = (department + rng.choice(3, N, p=[0.6, 0.3, 0.1])) % 10
    return {"dept": [f"D{x}" for x in department], "proc": [f"P{x}" for x in procedure]}


def chiefdoms(rng):
    chiefdom = rng.geometric(0.04, N) % 60
    return {
        "district": [f"D{x % 9}" for x in chiefdom],
        "chiefdom": [f"Chiefdom {x}" for x in chiefdom],
    }


def the_dead(rng):
    age = rng.integers(20, 95, N)
    has_died = rng.random(N) < age / 600
    readmitted = np.where(~has_died & (rng.random(N) < 0.3), "yes", "no")
    return {"readmitted": readmitted, "age": age, "outcome": np.where(has_died, "died", "home")}


def threshold(rng):
    temperature = rng.normal(37.4, 0.9, N).round(1)
    return {"fever": np.where(temperature >= 38, "Y", "N"), "temperature": temperature}


def age_bands(rng):
    age = rng.integers(90, size=N)
    return {"band": [f"{x} to {x + 4}" for x in age // 5 * 5], "age": age}


def night_shift(rng):
    arrival = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(500_000, size=N), "min")
    return {"shift": np.where((arrival.hour + 4) % 24 < 12, "night", "day"), "arrival": arrival}


def panel(rng):
    results = rng.normal([140, 4, 100], [3, 0.4, 4], (N, 3)).round(1)
    results[rng.random(N) < 0.4] = np.nan
    return dict(zip(["Na", "K", "Cl"], results.T, strict=True))


def hours(rng):
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(500_000, size=N), "min")
    end = start + pd.to_timedelta(rng.lognormal(5.3, 0.7, N).round(), "min")
    return {"hours": np.round((end - start) / pd.Timedelta(hours=1), 1), "start": start, "end": end}


def logarithm(rng):
    crp = rng.lognormal(3.5, 1, N).round(1)
    return {"log_crp": np.log(crp).round(4), "crp": crp}


def difference(rng):
    diastolic = rng.normal(78, 11, N).round()
    systolic = (diastolic + rng.lognormal(3.8, 0.3, N)).round()
    return {"sbp": systolic, "pulse_pressure": systolic - diastolic, "dbp": diastolic}


def has_a_pair_of_its_own(rows):
    return (rows["proc"].str[1:].astype(int) - rows["dept"].str[1:].astype(int)) % 10 < 3


def lies_in_its_district(rows):
    is_named = rows["chiefdom"].str.startswith("Chiefdom")
    number = rows["chiefdom"].where(is_named, "Chiefdom 0").str[9:].astype(int)
    return ~is_named | (rows["district"] == "D" + (number % 9).astype(str))


RULES = [
    (total, "stay == wait + care", "stay = wait + care"),
    (copied_number, "weight == dosing_weight", "dosing_weight = weight"),
    (below, "at_diagnosis <= age", "never at_diagnosis > age"),
    (cholesterol, "hdl + ldl <= total", "never total < hdl + ldl"),
    (bmi, "abs(bmi - weight / (height / 100) ** 2) <= 0.0501", "weight"),
    (two_ages, "years == months // 12", "years = months / 12, rounded down"),
    (one_hot, " + ".join(f"mode_{i}" for i in range(6)) + " == 1", "= 1 - mode_"),
    (departments, has_a_pair_of_its_own, "70 pairs of"),
    (chiefdoms, lies_in_its_district, "chiefdom"),
    (the_dead, "outcome != 'died' or readmitted == 'no'", '"died"'),
    (
        threshold,
        "(fever == 'Y') == (temperature >= 38)",
        'fever goes by temperature: "N", then "Y" from 38',
    ),
    (age_bands, lambda x: x["band"].str[:2].astype(int) == x["age"] // 5 * 5, "18 bands of age"),
    (night_shift, lambda x: (x["shift"] == "day") == x["arrival"].dt.hour.between(8, 19), "08:00"),
    (panel, "(Na == Na) == (K == K) and (K == K) == (Cl == Cl)", "are blank together"),
    (
        hours,
        lambda x: abs(x["hours"] - (x["end"] - x["start"]).dt.total_seconds() / 3600) < 0.0501,
        "hours = the hours from start to end, rounded to 0.1",
    ),
    (logarithm, "abs(log_crp - log(crp)) < 0.0001", "log_crp = the logarithm of crp"),
    (difference, "pulse_pressure == sbp - dbp", "sbp = pulse_pressure + dbp"),
]


def holds(rule, rows):
    return rows.eval(rule) if isinstance(rule, str) else rule(rows)


@pytest.mark.parametrize(("make", "rule", "words"), RULES, ids=[x[0].__name__ for x in RULES])
def test_a_rule_is_named_and_no_synthetic_row_breaks_it(make, rule, words, drawn):
    real = pd.DataFrame(make(np.random.default_rng(0)))
    assert holds(rule, real).all()
    model, rows = drawn(real, n=10_000)
    assert holds(rule, rows).all()
    assert words in str(model.rules())
    for name, values in real.select_dtypes("number").items():  # and the rule cost it no shape
        assert abs(rows[name].mean() - values.mean()) < 0.1 * values.std(), name


@pytest.mark.parametrize(
    ("make", "rule"), [x[:2] for x in RULES], ids=[x[0].__name__ for x in RULES]
)
def test_one_typing_error_does_not_hide_a_rule(make, rule, drawn):
    real = pd.DataFrame(make(np.random.default_rng(1)))
    name = real.columns[1 if make is departments else 0]
    for wrong in real[name].value_counts().index:
        mistyped = real.assign(**{name: real[name].mask(real.index == 7, wrong)})
        if not holds(rule, mistyped).all():
            break
    else:
        row = holds(rule, real.assign(**{name: real[name].min()})).idxmin()
        row = row or holds(rule, real.assign(**{name: real[name].max()})).idxmin()
        ends = (real[name].mask(real.index == row, x) for x in real[name].agg(["min", "max"]))
        mistyped = min((real.assign(**{name: x}) for x in ends), key=lambda x: holds(rule, x).sum())
    assert (~holds(rule, mistyped)).sum() == 1
    assert holds(rule, drawn(mistyped, n=5_000)[1]).all()


def test_pairs_that_never_occur_leave_no_way_out_through_a_label_of_few_people():
    route = np.arange(N) % 3
    unit = np.where(np.arange(N) < 12, np.array([3, 1, 2])[route], route)  # four have a fourth
    zeros = Zeros(
        {"route": 1.0 * route, "unit": 1.0 * unit}, {"route", "unit"}, Gate(np.arange(N), 5)
    )
    rules = zeros.rules("unit", ["route"], [])
    pairs = {"route": np.ones(4), "unit": np.arange(4.0)}
    assert matches_any(rules, pairs).tolist() == [True, False, True, True]


def test_a_sum_that_mostly_holds_does_so_as_often(drawn):
    _, rows = drawn(pd.DataFrame(cholesterol(np.random.default_rng(0))), n=10_000)
    assert rows.eval("hdl + ldl == total").mean() == pytest.approx(0.64, abs=0.04)


@pytest.mark.parametrize(("seed", "n"), [(0, 200), (1, 1_000), (2, 1_000), (3, 5_000)])
def test_no_rule_is_found_where_columns_are_only_linked(seed, n):
    rng = np.random.default_rng(seed)
    cause, columns = rng.normal(size=(2, n)), {}
    for i in range(4):
        noisy = rng.normal(rng.normal(0, 0.8, 2) @ cause, 1, (4, n))
        columns[f"level {i}"] = (50 + 10 * noisy[0]).round(i % 2)
        columns[f"skewed {i}"] = np.exp(3 + noisy[1] / 2).round(1)
        columns[f"flag {i}"] = np.where(noisy[2] > i / 2, "yes", "no")
        liking = rng.gumbel(size=(n, 3 + 2 * i)) + np.outer(noisy[3], rng.normal(0, 0.4, 3 + 2 * i))
        columns[f"kind {i}"] = [f"k{x}" for x in liking.argmax(1)]
    frame = pd.DataFrame(columns).mask(rng.random((n, 16)) < 0.02)
    frame = frame.drop(columns=["level 0", "skewed 1"]) if seed % 2 else frame
    rules = ihh.learn_export(frame).rules()
    assert [rule.words for rule in rules] == []


def test_the_specs_never_is_kept_though_real_rows_break_it(drawn):
    rng = np.random.default_rng(0)
    real = pd.DataFrame(rng.normal([120, 100], 15, (N, 2)).round(), columns=["SBP", "DBP"])
    real["Sex"], real["Ward name"] = rng.choice(["F", "M"], N), rng.choice(["Maternity", "ICU"], N)
    never = ["DBP >= SBP", "sex == 'M' and `Ward name` in ['Maternity']"]
    model, rows = drawn(real, {"never": never})
    assert (rows["DBP"] < rows["SBP"]).all()
    assert set(rows["Ward name"][rows["Sex"] == "M"]) == {"ICU"}
    assert "never DBP >= SBP" in str(model.rules())
    assert 'never Sex is "M" and Ward name is "Maternity"' in str(model.rules())


@pytest.mark.parametrize(
    ("never", "message"),
    [
        ("print(age) > 1", "cannot be read"),
        ("age.real > 1", "cannot be read"),
        ("agee > 1", 'Did you mean "age"'),
        ("outcome == 'dead'", 'has no label "dead"'),
        ("outcome > 1", "holds labels"),
        ("1 > 0", "names no column"),
        ("age > 0", "Hardly any row"),
    ],
)
def test_a_never_that_cannot_be_kept_is_refused_with_its_cause(never, message, drawn):
    with pytest.raises(ihh.InputError, match=message):
        drawn(pd.DataFrame(the_dead(np.random.default_rng(0)))[:300], {"never": [never]})


@pytest.mark.parametrize("seed", range(3))
def test_a_score_is_the_sum_of_its_items_though_a_few_hundred_rows_would_lack_some(drawn, seed):
    rng, weights = np.random.default_rng(seed), np.array([1, 1, 2, 1, 3, 6, 1, 2])
    has = rng.random((6_000, 8)) < [0.3, 0.2, 0.1, 0.1, 0.03, 0.01, 0.005, 0.005]
    items = pd.DataFrame(1 * has, columns=[f"item {x}" for x in "abcdefgh"])
    _, rows = drawn(items.assign(score=items @ weights))
    assert rows["score"].eq(rows[items.columns] @ weights).all()
