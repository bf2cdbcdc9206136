"""Nothing that is rare reaches the stand-in, its model or its summary."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.export.secrets import numbers_in

PEOPLE = 400


@pytest.fixture
def planted():
    """An export in which one frequent visitor, and a few others, have what no one else has."""
    rng = np.random.default_rng(0)
    patient = np.append(np.arange(PEOPLE).repeat(rng.integers(1, 4, PEOPLE)), [0] * 30)
    n, is_marked = len(patient), patient == 0
    numbers = rng.choice(np.arange(10**7, 10**8, 7), PEOPLE, replace=False)
    arrival = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(500_000, size=n), "min")
    arrival -= pd.to_timedelta(np.where(patient == 1, 9_000, 0), "D")
    weight = np.where(is_marked, 287.3, rng.normal(78, 12, n).round(1))
    dose = (2 * weight).round(1)
    diagnosis = rng.choice(["Asthma", "Fracture", "Sepsis"], n)
    diagnosis = np.select([is_marked, patient < 5], ["Kuru", "Progeria"], diagnosis)
    frame = {
        "MRN": [f"H{numbers[x]}" for x in patient],
        "Patient name": [f"Zq{numbers[x] % 9_973}x Example" for x in patient],
        "Arrival": arrival,
        "Departure": arrival
        + pd.to_timedelta(rng.integers(30, 400, n) + 7_777_777 * is_marked, "min"),
        "Diagnosis": diagnosis,
        "Weight": weight,
        "Dose": dose,
        "Cost": np.where(patient < 4, 91_234_500_000 + patient, rng.lognormal(6, 0.5, n).round()),
        "Notes": [f"seen by the night team for case {x} with Xyzzy syndrome" for x in range(n)],
    }
    return pd.DataFrame(frame).sort_values("Arrival")


def test_no_planted_label_extreme_name_or_identifier_gets_out(planted, run):
    planted.to_csv("visits.csv", index=False)
    printed = run(
        "synthesize", "visits.csv", "-o", "out.csv", "--model", "model.json", "-n", "4000"
    )
    texts = [*printed, Path("out.csv").read_text(), Path("model.json").read_text()]
    everything = "\n".join(texts)
    assert "Asthma" in everything
    assert re.findall("Kuru|Progeria|Xyzzy|Zq|night team|1999-|2000-", everything) == []
    assert set(re.findall(r"\d{8}", everything)).isdisjoint(planted["MRN"].str[1:])

    saved = np.array(list(numbers_in(json.loads(texts[-1]))))
    early = planted["Arrival"][planted["Arrival"] < "2020"].to_numpy("datetime64[s]").astype(float)
    assert not np.isin([287.3, 574.6], saved).any()
    for secret in (91_234_500_000, 60 * 7_777_777, *early):
        assert not np.isclose(saved, secret, rtol=0.005).any(), secret

    rows = pd.read_csv("out.csv", parse_dates=["Arrival", "Departure"])
    stay = (x.assign(Stay=x["Departure"] - x["Arrival"]) for x in (planted, rows))
    real, rows = (
        x[["MRN", "Arrival", "Weight", "Dose", "Cost", "Stay"]].groupby("MRN") for x in stay
    )
    for name in ("Arrival", "Weight", "Dose", "Cost", "Stay"):
        assert rows[name].max().max() <= real[name].max().nlargest(5).min(), name
        assert rows[name].min().min() >= real[name].min().nsmallest(5).max(), name
    assert rows.size().max() <= real.size().nlargest(5).min()
    assert '"Diagnosis": 2 rare labels' in printed.out
    assert "Only a private release is one" in printed.out


def test_min_people_sets_how_many_must_share_a_value(planted, drawn):
    model, rows = drawn(planted, {"min_people": 1}, 4_000)
    assert {"Kuru", "Progeria"} <= set(rows["Diagnosis"])
    assert rows["Cost"].max() > 900_000
    assert "Protection is off" in str(model)
    _, rows = drawn(planted, {"min_people": 4}, 4_000)
    assert set(rows["Diagnosis"]) & {"Kuru", "Progeria"} == {"Progeria"}


def test_the_values_of_a_small_file_are_not_copied(drawn):
    rng = np.random.default_rng(0)
    born = pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(25_000, size=60), "D")
    real = pd.DataFrame({"Born": born, "Cost": rng.lognormal(7, 1, 60).round(2)})
    _, rows = drawn(real, n=2_000)
    for name in real:
        # The limits stand for the values beyond them, and are real ones.
        inside = rows[name][rows[name].between(*real[name].sort_values().iloc[[4, -5]], "neither")]
        assert len(inside) > 1_400
        assert inside.isin(real[name]).mean() < 0.03


def hourly(people, hours):
    rng, person = np.random.default_rng(people), np.arange(people).repeat(hours)
    hour = rng.integers(9_000, size=people)[person] + np.tile(np.arange(hours), people)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(hour, "h")
    pulse = rng.normal(80, 9, len(person)).round()
    return pd.DataFrame({"MRN": 410_000 + 37 * person, "Time": time, "Pulse": pulse})


@pytest.mark.parametrize("people", [5, 8, 9, 10, 13])
@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_handful_of_people_give_a_model_that_opens_and_draws(people, is_ragged, run):
    real = hourly(people, 24)
    real = real.sample(3 * people, random_state=0) if is_ragged else real
    pd.concat([real, hourly(people, 24).iloc[::24]]).drop_duplicates().to_csv("in.csv", index=False)
    run("synthesize", "in.csv", "-o", "first.csv", "--model", "model.json")
    run("sample", "model.json", "-n", 50, "-o", "out.csv")
    assert pd.read_csv("out.csv")["MRN"].nunique() == 50


def test_people_whose_limits_leave_no_room_for_a_history_are_refused_before_any_output(run):
    real = hourly(12, 8)
    hour = np.arange(len(real)) % 8 + np.arange(len(real)) // 8 // 4
    real["Time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(60 * hour + real.index // 8, "min")
    real.to_csv("in.csv", index=False)
    printed = run("synthesize", "in.csv", "-o", "out.csv", "--model", "model.json", status=2)
    assert "only 12 people" in printed.err
    assert [path.name for path in Path().glob("*.*")] == ["in.csv"]


@pytest.mark.parametrize("holders", [1, 5, 8, 9, 11, 20])
@pytest.mark.parametrize("kind", ["Dose", "Death date"])
def test_a_number_or_time_that_few_people_have_is_drawn_coarsely_or_said_to_be_blank(
    holders, kind, drawn
):
    rng = np.random.default_rng(holders)
    values = pd.Series(rng.choice(9_000, holders, replace=False) / 10).reindex(range(200))
    values = values if kind == "Dose" else pd.Timestamp("2020") + pd.to_timedelta(values // 1, "D")
    model, rows = drawn(pd.DataFrame({"Age": rng.integers(90, size=200), kind: values}), n=4_000)
    is_said = f'every cell is blank in "{kind}"' in str(model)
    assert is_said == (holders < 10)
    assert rows[kind].notna().mean() == pytest.approx(0 if is_said else holders / 200, abs=0.01)
