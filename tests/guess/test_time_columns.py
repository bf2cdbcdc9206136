import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.tables.readers.delimited import DelimitedTable

N = 1_000
RNG = np.random.default_rng(0)
ARRIVED = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(500_000, size=N), "min")
STAY = RNG.integers(5, 900, N)
LEFT = ARRIVED + pd.to_timedelta(STAY, "min")
BORN = pd.Timestamp("1940-01-01") + pd.to_timedelta(RNG.integers(25_000, size=N), "D")
SERIALS = (ARRIVED - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


def learned_rows(data):
    net = ihh.learn(data)
    assert ihh.fit(data, net.graph).columns == net.columns
    return {name: values.tolist() for name, values in ihh.encode(net, data).items()}


@pytest.mark.parametrize("birth", ["dob", "V1"])
def test_a_birth_date_gives_an_age_and_nothing_else(write, birth):
    frame = pd.DataFrame({birth: BORN, "in": ARRIVED, "out": LEFT})
    before_birthday = ARRIVED.strftime("%m%d") < BORN.strftime("%m%d")
    assert learned_rows(write(frame.to_csv(index=False))) == {
        f"age from {birth} to in": (ARRIVED.year - BORN.year - before_birthday).tolist(),
        "in weekday": ARRIVED.day_of_week.tolist(),
        "in hour": ARRIVED.hour.tolist(),
        "minutes from in to out": STAY.tolist(),
    }


def test_a_birth_date_alone_is_left_out():
    net = ihh.learn(pd.DataFrame({"birth_date": BORN.strftime("%Y%m%d").astype(int), "ward": "A"}))
    assert (list(net.columns), net.reading.left_out) == (["ward"], {"birth_date": "date"})


def test_a_stay_runs_from_the_earlier_time_whichever_column_comes_first():
    rows = learned_rows(pd.DataFrame({"out": LEFT, "in": ARRIVED}))
    assert list(rows) == ["in weekday", "in hour", "minutes from in to out"]
    assert rows["minutes from in to out"] == STAY.tolist()


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%Y-%m-%dT00:00:00Z"])
def test_a_departure_with_dates_only_gives_no_negative_stay(layout):
    frame = pd.DataFrame({"out": LEFT.strftime(layout), "in": ARRIVED})
    days = (LEFT.normalize() - ARRIVED.normalize()).days
    assert learned_rows(frame)["days from in to out"] == days.tolist()
    net = ihh.fit(frame, "stay", spec={"columns": {"stay": {"minutes_between": ["in", "out"]}}})
    assert ihh.encode(net, frame)["stay"].min() == 0


@pytest.mark.parametrize("cell", ["2024-02-30 10:00:00", "unknown"])
def test_one_bad_timestamp_is_an_error_with_its_line(write, cell):
    frame = pd.DataFrame({"in": ARRIVED, "out": LEFT}).astype(str)
    frame.loc[700, "out"] = cell
    path = write(frame.to_csv(index=False))
    with pytest.raises(ihh.InputError, match=f'line 702, column "out": "{cell}" is not a date'):
        ihh.learn(path)
    for spec in ({"missing": [cell]}, {"columns": {"out": {"missing": [cell]}}}):
        assert ihh.learn(path, spec=spec).reading.blanks == {"minutes from in to out": 1}


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (ARRIVED.strftime("%Y%m%d").astype(int), "date"),
        (ARRIVED.strftime("%Y%m%d").astype(float), "date"),
        (ARRIVED.strftime("%Y%m%d%H%M%S"), "timestamp"),
        (ARRIVED.strftime("%d%b%Y:%H:%M:%S").str.upper(), "timestamp"),
        (SERIALS.astype(int), "date"),
        (SERIALS, "timestamp"),
        (ARRIVED.date, "date"),
        (ARRIVED.normalize(), "date"),
    ],
)
def test_compact_serial_and_typed_dates_are_dates(write, cells, kind):
    frame = pd.DataFrame({"visit_date": cells})
    for data in (frame, write(frame.to_csv(index=False))):
        assert ihh.inspect(data)["kind"].item() == kind
        rows = learned_rows(data)
        assert rows.pop("visit_date weekday") == ARRIVED.day_of_week.tolist()
        assert rows == ({"visit_date hour": ARRIVED.hour.tolist()} if kind == "timestamp" else {})


@pytest.mark.parametrize("heading", ["cost", "cost_to_date"])
def test_numbers_are_serial_dates_only_under_a_heading_that_says_date(heading):
    assert ihh.inspect(pd.DataFrame({heading: SERIALS}))["kind"].item() == "continuous"


@pytest.mark.parametrize(
    "cells", [ARRIVED.strftime("%H:%M"), ARRIVED.strftime("%I:%M:%S %p"), ARRIVED.time]
)
def test_a_time_of_day_gives_its_hour(cells):
    frame = pd.DataFrame({"at": cells})
    assert ihh.inspect(frame)["kind"].item() == "time of day"
    assert learned_rows(frame) == {"at hour": ARRIVED.hour.tolist()}
    with pytest.raises(ihh.InputError, match='hour_of = "at"'):
        ihh.fit(frame, "at")


def test_the_hour_is_as_written_in_a_summer_far_ahead():
    written = pd.to_datetime(["2045-07-03 00:30", "2045-07-04 10:00"])
    frame = pd.DataFrame({"in": written.tz_localize("America/New_York")})
    assert learned_rows(frame) == {"in weekday": [0, 1], "in hour": [0, 10]}


def test_learn_reads_a_file_twice_and_a_declared_fit_once(write, monkeypatch, looks):
    frame = pd.DataFrame({"in": ARRIVED, "out": LEFT, "dose": STAY / 8, "ward": STAY % 3})
    text = frame.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M")
    passes, batches = [], DelimitedTable.batches
    monkeypatch.setattr(
        DelimitedTable, "batches", lambda *arguments: passes.append(1) or batches(*arguments)
    )
    net = ihh.learn(write(text))
    assert len(passes) - len(looks) == 2
    ihh.fit(write(text), "ward", spec={"columns": {"ward": {"labels": [0, 1, 2]}}})
    assert len(passes) - len(looks) == 3
    for name, values in {"dose": STAY / 8, "minutes from in to out": STAY}.items():
        assert ihh.query(net, name).loc["mean", "value"] == pytest.approx(values.mean(), rel=1e-3)


def test_a_delivery_is_an_event_and_gives_no_age():
    rows = learned_rows(pd.DataFrame({"birth_time": LEFT, "in": ARRIVED}))
    assert rows["minutes from in to birth_time"] == STAY.tolist()
