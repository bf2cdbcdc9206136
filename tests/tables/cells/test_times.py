import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.tables.cells.times import month_and_day
from tests import oracles

RNG = np.random.default_rng(0)
ARRIVED = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(500_000, size=400), "min")
STAY = RNG.integers(5, 3_000, 400)
FRAME = pd.DataFrame({"in": ARRIVED, "out": ARRIVED + pd.to_timedelta(STAY, "min")})
SPEC = {
    "columns": {
        "hour": {"hour_of": "in"},
        "month": {"month_of": "in"},
        "stay": {"minutes_between": ["in", "out"]},
    }
}


@pytest.mark.parametrize(
    "layout",
    [None, "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y, %H:%M:%S.%f"],
)
def test_hours_months_and_minutes_are_read_however_times_are_written(write, layout):
    data = write(FRAME.to_csv(index=False, date_format=layout)) if layout else FRAME
    net = ihh.fit(data, "hour; month; stay", spec=SPEC)
    rows = ihh.decode(net, ihh.encode(net, data))
    assert rows["hour"].tolist() == ARRIVED.hour.tolist()
    assert rows["month"].tolist() == ARRIVED.month_name().tolist()
    assert rows["stay"].tolist() == STAY.tolist()


def test_a_stay_allows_for_a_change_of_the_clocks_and_an_hour_is_as_written(write):
    path = write("in,out\n2024-03-10T01:30-05:00,2024-03-10T03:30-04:00\n2024-03-10 23:00Z,\n")
    net = ihh.fit(path, "hour; stay", spec=SPEC)
    rows = ihh.encode(net, path)
    np.testing.assert_array_equal([rows["hour"], rows["stay"]], [[1, 23], [60, np.nan]])


def test_a_time_that_is_none_is_named(write):
    with pytest.raises(
        ihh.InputError, match=r'line 3, column "in": "2024-03-10 25:00" is not a date'
    ):
        ihh.fit(write("in,out\n2024-03-10 01:30,\n2024-03-10 25:00,\n"), "hour", spec=SPEC)


def test_minutes_can_be_binned():
    spec = {"columns": {"stay": {"minutes_between": ["in", "out"], "bins": [0, 240, np.inf]}}}
    assert ihh.fit(FRAME, "stay", spec=spec).counts("stay").iloc[0].tolist() == [
        (STAY < 240).sum(),
        (STAY >= 240).sum(),
    ]


def test_learn_takes_a_weekday_an_hour_and_a_stay_and_says_so(caplog):
    net = ihh.learn(FRAME.assign(ward="a"))
    made = ["in weekday", "in hour", "minutes from in to out"]
    assert list(net.columns) == [*made, "ward"]
    assert f"Made from timestamps: {', '.join(made)}." in caplog.text
    assert ihh.query(net, made[2]).loc["mean", "value"] == pytest.approx(STAY.mean())
    assert np.isfinite(ihh.log_prob(net, oracles.synthetic(net, 20))).all()
    assert ihh.fit(FRAME.assign(ward="a"), net.graph).columns == net.columns


def test_dates_alone_get_no_hour_and_the_spec_can_keep_them_out():
    dates = FRAME.apply(lambda own: own.dt.strftime("%Y-%m-%d")).assign(ward="a")
    assert list(ihh.learn(dates).columns) == ["in weekday", "minutes from in to out", "ward"]
    assert list(ihh.learn(dates, spec={"ignore": ["in", "out"]}).columns) == ["ward"]


def test_months_and_days_are_the_calendars_from_the_year_1_to_9999():
    dates = np.arange("0001-01-01", "9999-12-31", 7, dtype="datetime64[D]")
    months = dates.astype("datetime64[M]")
    found = month_and_day(np.append(dates.astype(int), np.nan))
    for ours, expected in zip(found, (months, dates - months + 1), strict=True):
        np.testing.assert_array_equal(ours, np.append(expected.astype(int), np.nan))
