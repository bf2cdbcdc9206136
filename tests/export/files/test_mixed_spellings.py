"""Columns of times with several spellings, through the command."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

N = 600


def moments(n=N):
    minutes = np.random.default_rng(0).integers(0, 3 * 365 * 1440, n)
    return pd.Timestamp("2012-01-01") + pd.to_timedelta(minutes, "min")


def shares(cells):
    shapes = cells.str.replace(r"\d", "0", regex=True).str.replace("[A-Z][a-z]+", "M", regex=True)
    return shapes.fillna("").value_counts(normalize=True).to_dict()


def stand_in(run, columns, *options):
    pd.DataFrame(columns).to_csv("real.csv", index=False)
    run("synthesize", "real.csv", "-o", "out.csv", "--model", "model.json", *options)
    return (pd.read_csv(x, dtype=str, keep_default_na=False) for x in ("real.csv", "out.csv"))


@pytest.mark.parametrize(
    "spellings",
    [
        {"%Y-%m-%d": 0.6, "%Y-%m-%dT%H:%M": 0.4},
        {"%Y-%m-%d": 0.6, "%Y-%m": 0.2, "%Y": 0.1, "": 0.05, "NA": 0.05},
        {"%Y-%m": 0.5, "%Y-%m-%dT%H:%M:%S": 0.4, "%Y-%m-%dT%H": 0.1},
        {"%d %b %Y": 0.6, "UN %b %Y": 0.2, "UN UNK %Y": 0.2},
        {"%d/%m/%Y": 0.5, "%Y-%m-%d": 0.3, "%m/%Y": 0.2},
        {"%H:%M": 0.7, "%H:%M:%S": 0.3},
    ],
    ids=" ".join,
)
def test_each_spelling_of_a_time_comes_back_at_its_share(spellings, run):
    chosen = np.random.default_rng(1).choice(list(spellings), N, p=list(spellings.values()))
    cells = [time.strftime(pattern) for time, pattern in zip(moments(), chosen, strict=True)]
    real, drawn = stand_in(run, {"start": cells, "age": np.arange(N) * 7 % 60}, "-n", "3000")
    assert shares(drawn["start"]) == pytest.approx(shares(real["start"]), abs=0.04)
    assert drawn["start"].str.contains("[T ]00:00").mean() < 0.01
    assert drawn["start"].str.contains(r"^201\d-\d\d-01|^01[ /]...?[ /]2").mean() < 0.06
    assert drawn["start"].str.extract(r"(\d{4})")[0].dropna().between("2011", "2015").all()


def test_a_spelling_follows_the_column_that_decides_it_and_the_report_reads_it(run):
    site = np.random.default_rng(1).choice(["North", "South"], N)
    cells = np.where(site == "North", moments().strftime("%Y-%m"), moments().strftime("%F"))
    _, drawn = stand_in(run, {"site": site, "start": cells}, "--report", "report.html")
    assert ((drawn["site"] == "North") == (drawn["start"].str.len() == 7)).mean() > 0.97


def test_a_persons_partial_birth_date_is_the_same_in_all_their_rows(run):
    born = np.where(np.arange(200) % 3, moments(200).strftime("%F"), moments(200).strftime("%Y-%m"))
    people = [f"P{number:05}" for number in range(200)]
    _, drawn = stand_in(run, {"patient_id": np.repeat(people, 3), "dob": np.repeat(born, 3)})
    assert drawn.groupby("patient_id")["dob"].nunique().max() == 1
    assert (drawn["dob"].str.len() == 7).mean() == pytest.approx(1 / 3, abs=0.1)


def test_a_spelling_that_one_person_has_in_many_rows_is_not_kept(run):
    cells = [*moments(10).strftime("%d %b %Y %H:%M"), *moments().strftime("%F")[10:]]
    people = [f"P{number:05}" for number in np.arange(N) // 10]
    _, drawn = stand_in(run, {"patient_id": people, "start": cells})
    assert shares(drawn["start"]) == {"0000-00-00": 1}
    assert "%b" not in repr(ihh.load("model.json").layout)


def test_whole_dates_keep_their_order_beside_partial_ones(run):
    rng = np.random.default_rng(1)
    ends = moments() + pd.to_timedelta(rng.integers(0, 9, N), "D")
    columns = {
        name: np.where(rng.random(N) < 0.2, times.strftime("%Y-%m"), times.strftime("%F"))
        for name, times in (("start", moments()), ("end", ends))
    }
    _, drawn = stand_in(run, columns, "-n", "3000")
    whole = drawn[(drawn["start"].str.len() == 10) & (drawn["end"].str.len() == 10)]
    assert len(whole) / len(drawn) == pytest.approx(0.64, abs=0.06)
    assert (whole["start"] <= whole["end"]).all()
