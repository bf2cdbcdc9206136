"""Times keep the calendar, the clock, and their order."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh

MINUTE = pd.Timedelta(minutes=1)


def are_alike(real, synthetic):
    """Whether two sets of labels could be from one distribution, by Pearson's test."""
    table = pd.concat([real.value_counts(), synthetic.value_counts()], axis=1).fillna(0)
    return stats.chi2_contingency(table).pvalue > 0.01


def occupancy(visits):
    """Shape (visits, 24): how often each is there when the clock strikes each hour."""
    start, end = (visits[x].to_numpy("datetime64[m]").astype(int) for x in ("Arrival", "Departure"))
    strikes = 60 * np.arange(24)
    return (end[:, None] - strikes) // 1440 - (start[:, None] - strikes) // 1440


@pytest.fixture(scope="module")
def flat(drawn):
    """One file of independent visits, and its stand-in."""
    real = ihh.example_tables(8_000, 1)["visits"][["Arrival", "Departure", "Acuity", "Disposition"]]
    return real, drawn(real)[1]


@pytest.fixture(params=["one file", "linked files"])
def visits(request, flat, hospital):
    real, _, synthetic = hospital
    return flat if request.param == "one file" else (real["visits"], synthetic["visits"])


@pytest.mark.parametrize("part", ["%A", "%H", "%m", "%Y", "%A %H"])
def test_visits_follow_the_hour_the_weekday_the_season_and_the_trend(visits, part):
    real, synthetic = (x["Arrival"].dt.strftime(part) for x in visits)
    assert are_alike(real, synthetic)
    assert stats.chisquare(synthetic.value_counts()).pvalue < 0.01  # none of them is even


def test_occupancy_through_the_day_is_within_sampling_error(visits):
    real, synthetic = map(occupancy, visits)
    assert np.abs(stats.ttest_ind(real, synthetic).statistic).max() < 3
    assert real.mean(0).max() > 2 * real.mean(0).min()


def test_length_of_stay_by_acuity_is_within_sampling_error(visits):
    real, synthetic = (
        ((x["Departure"] - x["Arrival"]) / MINUTE).groupby(x["Acuity"]) for x in visits
    )
    for acuity, stays in real:
        assert abs(stats.ttest_ind(stays, synthetic.get_group(acuity)).statistic) < 3
        assert stats.ks_2samp(stays, synthetic.get_group(acuity)).pvalue > 0.002
    assert synthetic.min().min() > 0


def test_a_birth_date_agrees_with_an_age_in_one_file(drawn):
    rng = np.random.default_rng(0)
    seen = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366 * 1440, size=1_500), "min")
    born = seen.normalize() - pd.to_timedelta(rng.integers(90 * 365, size=1_500), "D")

    def age(born, seen):
        return seen.year - born.year - (seen.strftime("%m%d") < born.strftime("%m%d"))

    _, rows = drawn(pd.DataFrame({"dob": born, "age": age(born, seen), "arrived": seen}))
    assert (rows["age"] == age(rows["dob"].dt, rows["arrived"].dt)).all()
    assert abs(rows["age"].mean() - 44.5) < 2.5


def test_a_clinic_stays_closed_at_weekends_and_on_its_holiday(drawn):
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2025-03-03", "2025-05-30").drop(pd.Timestamp("2025-04-21"))
    booked = rng.integers(len(days) - 15, size=4_000)
    clock = pd.to_timedelta(5 * rng.integers(96, 204, 4_000), "min")
    real = pd.DataFrame(
        {"booked": days[booked] + clock, "seen": days[booked + rng.integers(15, size=4_000)]}
    )
    model, rows = drawn(real)
    assert rows["booked"].dt.normalize().isin(days).all()
    assert rows["seen"].isin(days).all()
    assert (rows["seen"] >= rows["booked"].dt.normalize()).all()
    assert rows["booked"].dt.hour.between(8, 16).all()
    assert (rows["booked"].dt.minute % 5 == 0).all()
    assert "never seen on a Saturday or Sunday" in str(model.rules())
    assert "never seen on 2025-04-21" in str(model.rules())


def test_after_is_kept_though_real_rows_break_it(drawn):
    rng = np.random.default_rng(0)
    onset = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=600), "D")
    real = pd.DataFrame(
        {"sample": onset + pd.to_timedelta(rng.integers(-1, 9, 600), "D"), "onset": onset}
    )
    assert (drawn(real)[1].eval("sample < onset")).mean() > 0.05
    assert (
        not drawn(real, {"columns": {"sample": {"after": "onset"}}})[1].eval("sample < onset").any()
    )


def test_a_time_in_one_table_follows_from_a_duration_in_another():
    visits = ihh.example_tables(600)["visits"][["Visit ID", "Arrival", "Wait"]]
    seen = visits[["Visit ID"]].assign(Seen=visits["Arrival"] + visits["Wait"] * MINUTE)[::2]
    tables = ihh.synthesize(jax.random.key(0), ihh.learn_export({"visits": visits, "seen": seen}))
    both = tables["seen"].merge(tables["visits"])
    assert len(both) == pytest.approx(300, abs=30)
    assert (both["Seen"] == both["Arrival"] + both["Wait"] * MINUTE).all()


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_the_few_results_that_miss_the_day_of_their_visit_stay_near_it(seed, drawn):
    rng, rows = np.random.default_rng(seed), 600
    visit = pd.Timestamp("2005") + pd.to_timedelta(rng.integers(0, 6_000, rows), "D")
    lag = pd.to_timedelta(rng.integers(-7, 8, rows) * (rng.random(rows) < 0.06), "D")
    people = rng.integers(1_000, 1_030, rows)
    _, synthetic = drawn(
        pd.DataFrame({"Patient ID": people, "Visit": visit, "Result": visit + lag})
    )
    assert 0 < (synthetic["Result"] - synthetic["Visit"]).abs().max().days <= 7
