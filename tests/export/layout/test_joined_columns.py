"""Times that are spread over two columns, and columns that hold two numbers."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.export.layout import contents_of


@pytest.fixture
def visits(hospital):
    arrival = hospital.visits["arrival"]
    waits, stays = (hospital.rng.gamma(3, mean / 3, 450).round() for mean in (20, 300))
    triage, departure = (arrival + pd.to_timedelta(x, "min") for x in (waits, waits + stays))
    pressures = (hospital.rng.normal(mean, 12, 450).astype(int) for mean in (130, 75))
    return pd.DataFrame(
        {
            "Arrival date": arrival.dt.strftime("%Y-%m-%d"),
            "Arrival time": arrival.dt.strftime("%H:%M"),
            "Triaged": triage.dt.strftime("%H:%M"),
            "DEPART_TM": departure.dt.strftime("%H:%M"),
            "DEPART_DT": departure.dt.strftime("%Y-%m-%d"),
            "BP": [f"{upper}/{lower}" for upper, lower in zip(*pressures, strict=True)],
        }
    )


def test_a_drawn_stay_may_cross_midnight_and_is_never_negative(visits):
    def hours(rows):
        end = pd.to_datetime(rows["DEPART_DT"] + " " + rows["DEPART_TM"])
        start = pd.to_datetime(rows["Arrival date"] + " " + rows["Arrival time"])
        return (end - start).dt.total_seconds() / 3600

    drawn = ihh.synthesize(jax.random.key(0), ihh.learn_export(visits), 2_000)["rows"]
    assert hours(drawn).min() > 0
    assert hours(drawn).max() < 24
    assert (drawn["DEPART_DT"] > drawn["Arrival date"]).mean() == pytest.approx(0.22, abs=0.06)
    pressures = drawn["BP"].str.split("/", expand=True).astype(int)
    assert pressures.mean().tolist() == pytest.approx([130, 75], abs=3)


@pytest.mark.parametrize("blank", [None, "Arrival time", "DEPART_DT", "BP"])
def test_the_real_rows_come_back_and_are_read_again(blank, visits, laid_out, tmp_path):
    if blank:
        visits.loc[::5, blank] = None
    visits.to_csv(tmp_path / "visits.csv", index=False)
    export = laid_out(tmp_path / "visits.csv")
    written = pd.read_csv(export.write(tmp_path / "out.csv"))
    both = [pd.read_csv(tmp_path / "visits.csv"), written]
    pd.testing.assert_frame_equal(*(x.sort_values(list(x), ignore_index=True) for x in both))
    again = contents_of(export.layout, tmp_path / "visits.csv")
    np.testing.assert_equal(again["visits"].values, export.contents["visits"].values)


def test_a_time_with_no_date_follows_the_one_that_it_is_close_to(visits, laid_out):
    values = laid_out(visits).contents["rows"].values
    assert list(values) == ["Arrival time", "Triaged", "DEPART_TM", "BP (first)", "BP (second)"]
    assert (values["Arrival time"] <= values["Triaged"]).all()
    assert (values["Triaged"] <= values["DEPART_TM"]).all()


def test_a_file_that_is_sorted_only_by_date_stays_so(visits, laid_out):
    visits["Arrival date"] = visits["Arrival date"].str[:8] + "01"
    visits = visits.sample(frac=1, random_state=0).sort_values("Arrival date")
    written = laid_out(visits.iloc[:, :2]).frames()["rows"]
    assert written["Arrival date"].is_monotonic_increasing


def test_a_date_that_the_spec_names_stays_a_field(visits, laid_out):
    export = laid_out(visits, {"columns": {"DEPART_DT": {"after": "Arrival date"}}})
    assert export.layout.fields["DEPART_DT"].after == "Arrival date"


def test_a_rare_remark_among_pairs_is_hidden(visits, laid_out):
    visits.loc[3, "BP"] = "cuff too small"
    export = laid_out(visits)
    assert "cuff" not in export.json
    assert export.frames()["rows"]["BP"].str.fullmatch(r"\d+/\d+|\?").all()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_row_of_units_is_no_patient_and_comes_back(suffix, hospital, laid_out, tmp_path):
    rows = hospital.flat[["sex", "pulse"]].assign(weight=hospital.rng.normal(70, 9, 450).round(1))
    units = pd.DataFrame([["as stated", "1/min", "kg"]], columns=rows.columns)
    path, rows = tmp_path / f"visits{suffix}", pd.concat([units, rows])
    rows.to_csv(path, index=False) if suffix == ".csv" else rows.to_excel(path, index=False)
    export = laid_out(path)
    assert export.sizes == {"visits": 450}
    read = pd.read_csv if suffix == ".csv" else functools.partial(pd.read_excel, engine="openpyxl")
    out = tmp_path / f"out{suffix}"
    assert read(export.write(out)).iloc[0].tolist() == ["Unit", "1/min", "kg"]
    assert read(out, skiprows=[1]).dtypes.equals(read(path, skiprows=[1]).dtypes)


@pytest.mark.parametrize("first", [["F", "refused", "unable"], ["X", "refused", "refused"]])
def test_a_first_patient_with_no_measurement_is_no_row_of_units(
    first, hospital, laid_out, tmp_path
):
    rows = hospital.flat[["sex", "pulse"]].assign(weight=hospital.rng.normal(70, 9, 450).round(1))
    rows = pd.concat([pd.DataFrame([first], columns=rows.columns), rows])
    rows.to_csv(tmp_path / "visits.csv", index=False)
    assert laid_out(tmp_path / "visits.csv").sizes == {"visits": 451}


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: x.dt.strftime("%d-%b-%y %I.%M.%S.000000000 %p").str.upper(),
        lambda x: x.dt.strftime("%d.%m.%Y %H.%M"),
        lambda x: x.dt.strftime("%A, %B %d, %Y %H:%M"),
        lambda x: x.dt.strftime("%a %d %b %Y %H:%M"),
        lambda x: x.dt.as_unit("s").astype("int64"),
        lambda x: x.dt.as_unit("ms").astype("int64"),
        lambda x: x.dt.strftime("%H%M"),
        lambda x: 100 * x.dt.hour + x.dt.minute,
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_times_in_the_spellings_of_databases(spell, suffix, hospital, laid_out, tmp_path):
    arrival, path = hospital.visits["arrival"], tmp_path / f"visits{suffix}"
    rows = pd.DataFrame({"ARRDATE": arrival.dt.strftime("%Y%m%d"), "ARRTIME": spell(arrival)})
    rows.to_csv(path, index=False) if suffix == ".csv" else rows.to_parquet(path)
    export = laid_out(path)
    for contents in (export.contents, contents_of(export.layout, path)):
        seconds = arrival.dt.as_unit("s").astype("int64").to_numpy(float)
        np.testing.assert_equal(contents["visits"].values, {"ARRTIME": seconds})
    read = pd.read_csv if suffix == ".csv" else pd.read_parquet
    pd.testing.assert_frame_equal(read(export.write(tmp_path / f"out{suffix}")), read(path))


def test_days_of_survival_and_lengths_of_stay_are_not_times(visits, hospital, laid_out):
    minutes = hospital.rng.integers(20, 600, 450)
    rows = visits[["Arrival date"]].assign(
        time=hospital.rng.integers(1_500, size=450), LOS=[f"{x // 60}:{x % 60:02}" for x in minutes]
    )
    assert [x.kind for x in laid_out(rows).layout.fields.values()] == ["time", "number", "clock"]


@pytest.mark.parametrize("rows", [2, 200])
def test_a_date_that_stands_for_none_is_a_blank_that_keeps_its_spelling(rows, visits, laid_out):
    visits.loc[: rows - 1, "Arrival date"] = "9999-12-31"
    export = laid_out(visits[["Arrival date"]])
    assert np.isnan(export.contents["rows"].values["Arrival date"]).sum() == rows
    assert (export.frames()["rows"]["Arrival date"] == "9999-12-31").sum() == rows
