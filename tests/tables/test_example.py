import pandas as pd
import pytest

import ihh_er as ihh

TABLES = ihh.example_tables(6_000)
VISITS = TABLES["visits"].merge(TABLES["patients"], validate="m:1")
VISITS = VISITS.merge(TABLES["triage"], validate="1:1")


def test_every_row_joins():
    assert len(VISITS) == 6_000
    assert set(VISITS["MRN"]) == set(TABLES["patients"]["MRN"])
    for name in ("vitals", "diagnoses", "medications", "labs"):
        assert TABLES[name]["Visit ID"].isin(VISITS["Visit ID"]).all()
    assert len(TABLES["diagnoses"].merge(TABLES["codes"])) == len(TABLES["diagnoses"])


def test_sums_durations_and_ages_agree():
    assert (VISITS["Wait"] + VISITS["Care"] == VISITS["Stay"]).all()
    assert (VISITS["Departure"] - VISITS["Arrival"] == pd.to_timedelta(VISITS["Stay"], "m")).all()
    for born, age, came in VISITS[["Birth date", "Age", "Arrival"]][:500].to_numpy():
        assert born + pd.DateOffset(years=age) <= came < born + pd.DateOffset(years=age + 1)


def test_patients_return_after_they_leave_and_the_dead_do_not():
    gap = VISITS.groupby("MRN")["Arrival"].shift(-1) - VISITS["Departure"]
    assert gap.min() > pd.Timedelta(0)
    assert 0.01 < (gap < pd.Timedelta(hours=72)).mean() < (gap < pd.Timedelta(days=30)).mean() / 2
    has_died = VISITS["Disposition"] == "Died"
    assert has_died.sum() > 30
    assert gap[has_died].isna().all()


@pytest.mark.parametrize(
    ("name", "time"), [("vitals", "Measured"), ("medications", "Given"), ("labs", "Drawn")]
)
def test_events_fall_between_triage_and_departure(name, time):
    rows = TABLES[name].merge(VISITS)
    assert rows[time].between(rows["Triaged"], rows["Departure"]).all()
    assert rows["Triaged"].ge(rows["Arrival"]).all()


def test_the_acute_get_antibiotics_sooner():
    rows = TABLES["medications"].query("Drug == 'Antibiotic'").merge(VISITS)
    assert (rows["Given"] - rows["Triaged"]).groupby(rows["Acuity"]).mean().is_monotonic_increasing


def test_chronic_diagnoses_bring_a_drug_a_lab_value_and_an_early_return():
    def has(name, column, label):
        return VISITS["Visit ID"].isin(TABLES[name]["Visit ID"][TABLES[name][column] == label])

    creatinine = TABLES["labs"].query("Test == 'Creatinine'").set_index("Visit ID")["Value"]
    wait = VISITS.groupby("MRN")["Arrival"].shift(-1) - VISITS["Departure"]
    for code, outcome, least_ratio in [
        ("D01", has("medications", "Drug", "Insulin"), 10),
        ("K01", VISITS["Visit ID"].map(creatinine), 1.7),
        ("H01", wait < pd.Timedelta(days=30), 2),
    ]:
        means = outcome.groupby(has("diagnoses", "Code", code)).mean()
        assert means[True] > least_ratio * means[False]


@pytest.mark.parametrize("n", [0, 1, 2])
def test_the_smallest_exports_have_every_column(n):
    tables = ihh.example_tables(n)
    assert len(tables["visits"]) == n
    assert all(list(tables[name]) == list(rows) for name, rows in TABLES.items())
