"""A researcher's script, in plain pandas and statsmodels. It knows nothing of stand-ins.

python -m benchmarks.exports.study sepsis FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm

HOUR = pd.Timedelta(hours=1)
Answers = Iterator[tuple[str, float]]


class Source(NamedTuple):
    """A column of a file, in the rows that match a pandas expression."""

    file: str
    column: str
    where: str = "index == index"


class Columns(NamedTuple):
    """Where an export keeps each thing. A question is skipped if it lacks what that needs.

    Attributes:
        visit: The key by which the files join. A visit takes each source's first value.
        outcome: Whether a visit has any such row.
        minutes: The length of stay, where there are no times.
        comeback: The time of a return, where that is not another visit.
    """

    visit: str
    visits: str
    outcome: Source
    predictors: tuple[str, ...]
    person: str | None = None
    arrival: Source | None = None
    departure: Source | None = None
    minutes: Source | None = None
    comeback: Source | None = None
    antibiotics: Source | None = None
    measurement: Source | None = None


def _event(where: str) -> Source:
    return Source("events", "Complete Timestamp", where)


_ANTIBIOTICS = "cef|cillin|mycin|floxacin|cycline|metronidazole|penem"
EXPORTS = {
    "generated": Columns(
        "Visit ID",
        "visits",
        Source("visits", "Disposition", "Disposition == 'Admitted'"),
        ("Age", "Acuity"),
        person="MRN",
        arrival=Source("visits", "Arrival"),
        departure=Source("visits", "Departure"),
        antibiotics=Source("medications", "Given", "Drug == 'Antibiotic'"),
        measurement=Source("vitals", "Pulse"),
    ),
    "mimic": Columns(
        "stay_id",
        "edstays",
        Source("edstays", "disposition", "disposition == 'ADMITTED'"),
        ("gender",),
        person="subject_id",
        arrival=Source("edstays", "intime"),
        departure=Source("edstays", "outtime"),
        antibiotics=Source(
            "pyxis", "charttime", f"name.str.contains('{_ANTIBIOTICS}', case=False, na=False)"
        ),
        measurement=Source("triage", "heartrate"),
    ),
    "sepsis": Columns(
        "Case ID",
        "events",
        _event("Activity == 'Admission NC' or Activity == 'Admission IC'"),
        ("Age", "Infusion"),
        arrival=_event("Activity == 'ER Registration'"),
        departure=_event("Activity.str.startswith('Release', na=False)"),
        comeback=_event("Activity == 'Return ER'"),
        antibiotics=_event("Activity == 'IV Antibiotics'"),
        measurement=Source("events", "CRP"),
    ),
    "noshow": Columns(
        "AppointmentID",
        "appointments",
        Source("appointments", "No-show", "`No-show` == 'Yes'"),
        ("Age", "SMS_received", "Scholarship"),
        person="PatientId",
        arrival=Source("appointments", "AppointmentDay"),
    ),
    "eicu": Columns(
        "patientunitstayid",
        "patient",
        Source("patient", "hospitaldischargestatus", "hospitaldischargestatus == 'Expired'"),
        ("admissionweight", "gender"),
        minutes=Source("patient", "unitdischargeoffset"),
        measurement=Source("apacheapsvar", "heartrate"),
    ),
    "ebola": Columns(  # a stay is from onset until the sample is taken
        "id",
        "cases",
        Source("cases", "status", "status == 'confirmed'"),
        ("age", "sex"),
        arrival=Source("cases", "date_of_onset"),
        departure=Source("cases", "date_of_sample"),
    ),
}


def answers(folder: Path, columns: Columns) -> dict[str, float]:
    visits = _visits(folder, columns)
    questions = {
        _visits_a_day: ["arrival"],
        _occupancy: ["arrival", "departure"],
        _length_of_stay: ["stay"],
        _returns: ["comeback"],
        _time_to_antibiotics: ["antibiotics"],
        _measurement_by_outcome: ["measurement"],
    }
    results = [x for ask, needs in questions.items() if {*needs} <= {*visits} for x in ask(visits)]
    return dict([*results, *_odds_ratios(visits, columns.predictors), *_survival(visits)])


def _visits(folder: Path, columns: Columns) -> pd.DataFrame:
    """A row for each, joined from all of the files."""
    files = {path.stem: pd.read_csv(path) for path in folder.glob("*.csv")}

    def by_visit(source: Source) -> pd.Series:
        return files[source.file].query(source.where).set_index(columns.visit)[source.column]

    first_rows = files[columns.visits].groupby(columns.visit).first()
    visits = first_rows[list(columns.predictors)].copy()
    visits["outcome"] = visits.index.isin(by_visit(columns.outcome).index)
    for name in ("arrival", "departure", "comeback", "antibiotics"):
        if source := getattr(columns, name):
            visits[name] = pd.to_datetime(by_visit(source), utc=True).groupby(level=0).min()
    if columns.measurement:
        visits["measurement"] = by_visit(columns.measurement).groupby(level=0).first()
    if columns.minutes:
        visits["stay"] = by_visit(columns.minutes) / 60
    if columns.departure:
        visits["stay"] = (visits["departure"] - visits["arrival"]) / HOUR
    if columns.person:
        in_order = visits["arrival"].sort_values()
        visits["comeback"] = in_order.groupby(first_rows[columns.person]).shift(-1)
    return visits


def _visits_a_day(visits: pd.DataFrame) -> Answers:
    daily = visits["arrival"].dt.floor("D").value_counts()
    yield "Visits a day, on days with any", daily.mean()
    yield "Their standard deviation", daily.std()


def _occupancy(visits: pd.DataFrame) -> Answers:
    arrivals, departures = (visits.dropna(subset="stay")[x] for x in ("arrival", "departure"))
    arrived = arrivals.sort_values().searchsorted(arrivals, side="right")
    left = departures.sort_values().searchsorted(arrivals, side="right")
    yield "Occupancy at an arrival, mean", pd.Series(arrived - left).mean()


def _length_of_stay(visits: pd.DataFrame) -> Answers:
    yield "Length of stay, median hours", visits["stay"].median()
    yield "Length of stay, 90th percentile", visits["stay"].quantile(0.9)


def _left(visits: pd.DataFrame) -> pd.Series:
    return visits["departure"] if "departure" in visits else visits["arrival"]


def _returns(visits: pd.DataFrame) -> Answers:
    hours = (visits["comeback"] - _left(visits)) / HOUR
    yield "Returns within 72 hours, %", 100 * hours.between(0, 72).mean()
    yield "Returns within 30 days, %", 100 * hours.between(0, 30 * 24).mean()


def _time_to_antibiotics(visits: pd.DataFrame) -> Answers:
    hours = (visits["antibiotics"] - visits["arrival"]) / HOUR
    yield "Given antibiotics, %", 100 * hours.notna().mean()
    yield "Time to antibiotics, median minutes", 60 * hours.dropna().median()


def _measurement_by_outcome(visits: pd.DataFrame) -> Answers:
    for words, has_outcome in (("with", visits["outcome"]), ("without", ~visits["outcome"])):
        yield f"Joined measurement, {words} the outcome", visits["measurement"][has_outcome].mean()


def _odds_ratios(visits: pd.DataFrame, predictors: tuple[str, ...]) -> Answers:
    rows = visits.dropna(subset=list(predictors))
    x = pd.get_dummies(rows[list(predictors)], drop_first=True).astype(float)
    fit = sm.GLM(rows["outcome"].astype(float), x.assign(one=1), sm.families.Binomial()).fit()
    for name in x:
        yield f"Odds ratio, {name}", np.exp(fit.params[name])


def _survival(visits: pd.DataFrame) -> Answers:
    """Kaplan and Meier's curve: until a return where there are any, or else until the outcome."""
    if "comeback" in visits:
        end = visits[["arrival", "comeback"]].max().max()
        days = (visits["comeback"].fillna(end) - _left(visits)) / HOUR / 24
        has_event, words, marks = visits["comeback"].notna(), "Not yet back", (7, 30, 90)
    else:
        days, has_event = visits["stay"] / 24, visits["outcome"]
        words, marks = "Without the outcome", (1, 3, 7)
    curve = sm.SurvfuncRight(days[days >= 0], has_event[days >= 0])
    for day in marks:
        yield (
            f"{words} at day {day}, %",
            100 * curve.surv_prob[curve.surv_times <= day].min(initial=1),
        )


if __name__ == "__main__":
    for question, answer in answers(Path(sys.argv[2]), EXPORTS[sys.argv[1]]).items():
        print(f"{question}: {answer:.4g}")
