"""Codes for blanks, value labels and the code for rare values, in SAS, Stata and SPSS files."""

import math
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import ihh_er as ihh

N = 300


def some(values, seed=0):
    return np.array(values, object)[np.random.default_rng(seed).integers(len(values), size=N)]


def amounts(*codes):
    """A fifth of the rows have each code."""
    cells = np.random.default_rng(1).normal(3000, 300, N).round().astype(object)
    for start, code in enumerate(codes):
        cells[start::5] = code
    return cells


def assert_same_shares(drawn, real, codes):
    for name in codes:
        for code in codes[name]:
            shares = [(rows[name] == code).mean() for rows in (drawn, real)]
            assert shares[0] == pytest.approx(shares[1], abs=0.08), (name, code)


@pytest.mark.parametrize("version", [12, 14])
def test_statas_coded_and_lettered_blanks_come_back_with_their_labels(version, run):
    rows = {
        "smoke": some([1, 2, "a", "r"]),
        "income": amounts(-9.0, -8.0, "z"),
        "day": [x if isinstance(x, str) else 19_000 + x for x in amounts("b")],
    }
    labels = {
        "smoke": {1: "Yes", 2: "No", "a": "Absent", "r": "Refused"},
        "income": {-9: "Missing", -8: "Missing", -7: "Not asked"},
    }
    pyreadstat.write_dta(
        pd.DataFrame(rows),
        "real.dta",
        version=version,
        variable_value_labels=labels,
        missing_user_values={"smoke": ["a", "r"], "income": ["z"], "day": ["b"]},
        variable_format={"day": "%td"},
    )
    run("synthesize", "real.dta", "-o", "first.dta", "--model", "model.json")
    run("sample", "model.json", "-o", "out.dta")
    (real, real_meta), (drawn, meta) = (
        pyreadstat.read_dta(x, user_missing=True, disable_datetime_conversion=True)
        for x in ("real.dta", "out.dta")
    )
    assert meta.variable_value_labels == labels
    assert meta.readstat_variable_types == real_meta.readstat_variable_types
    assert_same_shares(drawn, real, {"smoke": [1, "a", "r"], "income": [-9, -8, "z"], "day": "b"})
    assert drawn.notna().all(axis=None)

    (frame,) = ihh.synthesize(jax.random.key(0), ihh.load("model.json")).values()
    assert set(frame["smoke"].dropna()) == {"Yes", "No"}
    assert frame["income"].isna().mean() == pytest.approx(0.2, abs=0.08)
    assert_same_shares(frame, real, {"income": [-9, -8]})


def test_spss_keeps_its_declarations_and_the_values_that_they_cover(run):
    rows = pd.DataFrame(
        {
            "smoke": some([1, 2, 8, 9]).astype(float),
            "sbp": amounts(-1, -5, 9999).astype(float),
            "ward": some(["A", "B", "ZZ"], 2),
        }
    )
    pyreadstat.write_sav(
        rows,
        "real.sav",
        variable_value_labels={"smoke": {1: "Yes", 2: "No", 8: "Refused"}, "ward": {"A": "Acute"}},
        missing_ranges={
            "smoke": [8, 9],
            "sbp": [{"lo": -math.inf, "hi": -1}, 9999],
            "ward": ["ZZ"],
        },
        variable_measure={"smoke": "nominal"},
        variable_display_width={"sbp": 12},
    )
    run("synthesize", "real.sav", "-o", "first.csv", "--model", "model.json")
    run("sample", "model.json", "-o", "out.sav")
    (real, real_meta), (drawn, meta) = (
        pyreadstat.read_sav(x, user_missing=True) for x in ("real.sav", "out.sav")
    )
    kept = "missing_ranges", "variable_value_labels", "variable_measure", "variable_display_width"
    for name in (*kept, "original_variable_types"):
        assert repr(getattr(meta, name)) == repr(getattr(real_meta, name))
    assert_same_shares(drawn, real, {"smoke": [8, 9], "sbp": [-1, -5, 9999], "ward": ["A", "ZZ"]})
    blanks = pd.read_csv("first.csv").isna().mean()  # which has no way to declare them
    assert blanks.tolist() == pytest.approx(
        pd.read_spss("real.sav").isna().mean().tolist(), abs=0.1
    )


def stand_in_of_outcomes(run, suffix, labels, *rare):
    rows = pd.DataFrame({"outcome": [*rare, *some([1, 2, 3])[len(rare) :]]})
    getattr(pyreadstat, f"write_{suffix}")(
        rows, f"real.{suffix}", variable_value_labels={"outcome": labels}
    )
    run("synthesize", f"real.{suffix}", "-o", f"out.{suffix}", "--model", "model.json")
    drawn, meta = getattr(pyreadstat, f"read_{suffix}")(f"out.{suffix}")
    return set(drawn["outcome"]), meta.variable_value_labels["outcome"]


COMMON = {1: "Home", 2: "Ward", 3: "ICU"}


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_labels_that_no_row_has_stay(suffix, run):
    labels = {0: "Unborn", **COMMON, 4: "Died"}
    assert stand_in_of_outcomes(run, suffix, labels) == ({1, 2, 3}, labels)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_a_list_that_may_come_from_the_rows_loses_its_rare_labels(suffix, run):
    codes, labels = stand_in_of_outcomes(
        run, suffix, COMMON | {4: "Died", 5: "Fled"}, 4, 4, 4, 5, 5
    )
    assert codes == {1, 2, 3, -111}
    assert labels == COMMON | {-111: "Other (rare)"}
    assert "Died" not in Path("model.json").read_text()


def test_a_code_book_does_not_tell_its_rare_label_from_its_unused_one(run):
    labels, models = COMMON | {4: "Died", 5: "Fled"}, set()
    for rare in (4, 5):
        codes, listed = stand_in_of_outcomes(run, "sav", labels, rare, rare)
        assert codes == {1, 2, 3}
        assert listed == labels
        models.add(Path("model.json").read_text())
    assert len(models) == 1


def test_a_measurement_stays_a_number_without_the_label_that_one_person_has(run):
    rows = pd.DataFrame({"sats": [999, *some(range(50, 99))[1:]]})
    pyreadstat.write_dta(rows, "real.dta", variable_value_labels={"sats": {999: "Kuru"}})
    run("synthesize", "real.dta", "-o", "out.dta", "--model", "model.json")
    assert pd.read_stata("out.dta")["sats"].dropna().between(50, 99).all()
    assert b"Kuru" not in Path("out.dta").read_bytes() + Path("model.json").read_bytes()


def test_the_labels_of_keys_are_not_kept(run):
    names = {key: f"Quill {key}" for key in range(5_000, 5_000 + 3 * N)}
    rows = pd.DataFrame({"patient_id": list(names)[::3], "age": amounts().astype(float)})
    pyreadstat.write_sav(rows, "real.sav", variable_value_labels={"patient_id": names})
    run("synthesize", "real.sav", "-o", "out.sav", "--model", "model.json")
    shown = Path("out.sav").read_bytes() + Path("model.json").read_bytes()
    assert [name for name in names.values() if name.encode() in shown] == []
    assert pyreadstat.read_sav("out.sav")[0]["patient_id"].nunique() == N


@pytest.mark.parametrize("dtype", ["int64", "uint8", "str"])
def test_the_code_for_rare_values_is_near_no_real_code(dtype, run):
    real = pd.DataFrame({"cvx_code": [*some([140, 150])[20:], *range(100, 120)]}).astype(dtype)
    real.to_parquet("real.parquet")
    run("synthesize", "real.parquet", "-o", "out.parquet")
    drawn = pd.read_parquet("out.parquet")
    assert drawn.dtypes.equals(real.dtypes)
    assert set(drawn["cvx_code"].astype(int)) == {140, 150, 255 if dtype == "uint8" else -111}
