"""Nothing that is rare reaches the stand-in, its model or its summary."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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


def numbers_in(document):
    if isinstance(document, dict | list):
        for part in document.values() if isinstance(document, dict) else document:
            yield from numbers_in(part)
    elif isinstance(document, int | float):
        yield document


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
