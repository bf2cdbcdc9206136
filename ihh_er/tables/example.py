"""Generated hospital exports, for the demo and the manual. Every figure in them is made up."""

import numpy as np
import pandas as pd
from scipy.special import expit

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError

_DAYS = pd.date_range("2023-01-01", "2024-12-31", unit="s")
_DAY = 24 * 60  # minutes
_COMPLAINTS = np.array(["Abdominal pain", "Breathlessness", "Chest pain", "Fever", "Injury"])
_CODES_PER_COMPLAINT = 80
_CHRONIC = {"D01": "Diabetes", "H01": "Heart failure", "K01": "Kidney disease"}


def example_export(n: int = 5_000, seed: int = 0) -> pd.DataFrame:
    """`n` made-up emergency visits, with what makes a real export hard to model.

    It has an identifier, a ceiling on SpO2, a site that rounds pressures to tens, a skewed wait
    with a spike at zero, and blanks that mean "does not apply". How ill a patient is drives the
    vital signs, the acuity and admission, and is not itself a column.

    >>> example_export(100).shape
    (100, 11)
    """
    rng = _generator(n, seed)
    site, sex = rng.choice(["North", "South"], n), rng.choice(["F", "M"], n)
    age = np.where(rng.random(n) < 0.25, rng.integers(18, size=n), rng.integers(18, 91, n))
    illness = rng.normal(age / 100, 1)
    pressure = rng.normal(100 + 0.6 * age - 4 * illness, 14)
    urgency = np.digitize(rng.normal(illness, 0.6), [-0.8, 0.2, 1.3, 2.4])
    wait = rng.lognormal(3.8 - 0.4 * urgency, 0.8) * (rng.random(n) > urgency / 12)
    is_asked = (sex == "F") & (age > 15) & (age < 50)
    pregnant = pd.Series(rng.choice(["No", "Yes"], n, p=[0.9, 0.1])).where(is_asked)
    return pd.DataFrame(
        {
            "Visit ID": np.arange(n),
            "Site": site,
            "Sex": sex,
            "Age": age,
            "Pregnant": pregnant,
            "Pulse": rng.normal(75 + 55 * np.exp(-age / 8) + 7 * illness, 10).round().astype(int),
            "Pressure": np.where(site == "South", pressure.round(-1), pressure.round()).astype(int),
            "SpO2": rng.normal(98.5 - 1.5 * illness, 1.5).clip(max=100).round(1),
            "Acuity": 5 - urgency,
            "Wait": wait.round().astype(int),
            "Admitted": np.where(rng.random(n) < expit(1.3 * illness - 2), "Yes", "No"),
        }
    )


def example_tables(n: int = 2_000, seed: int = 0) -> dict[str, pd.DataFrame]:
    """A made-up export of `n` emergency visits over two years, in linked tables.

    Patients return, and those who die do not. A visit has one triage, and any number of vital
    signs, diagnoses, medications and lab results, all timed within it. `codes` names the diagnoses.

    Three chronic diagnoses tell a story across the tables. Diabetes (D01) brings insulin and a high
    glucose, kidney disease (K01) a high creatinine, and heart failure (H01) an early return.

    >>> tables = example_tables(100)
    >>> print(*tables, len(tables["visits"]))
    patients visits triage vitals diagnoses codes medications labs 100
    """
    rng = _generator(n, seed)
    patient, arrival = _arrivals(rng, n)
    patients = _patients(rng, len(np.unique(patient)))
    visits = _visits(rng, patients.iloc[patient].reset_index(drop=True), arrival)
    triage = _triage(rng, visits)
    triaged = pd.concat([visits, triage.drop(columns="Visit ID")], axis=1)
    vitals, codes, chronic = _vitals(rng, triaged), _codes(), _chronic(rng, visits, patient)
    return {
        "patients": patients,
        "visits": visits,
        "triage": triage,
        "vitals": vitals,
        "diagnoses": _diagnoses(rng, visits, codes, chronic),
        "codes": codes,
        "medications": _medications(rng, triaged, chronic),
        "labs": _labs(rng, triaged, chronic, patient),
    }


def _generator(n: int, seed: int) -> np.random.Generator:
    if not all(isinstance(x, int | np.integer) and x >= 0 for x in (n, seed)):
        raise InputError(f"`n` and `seed` are whole numbers, 0 or more, not {n!r} and {seed!r}.")
    return np.random.default_rng(seed)


def _minutes(minutes: Array) -> Array:
    return np.asarray(minutes).astype(int).astype("timedelta64[m]")


def _arrivals(rng: np.random.Generator, n: int) -> tuple[Array, Array]:
    """Each visit's patient and its time, in order of time."""
    trend = np.linspace(1, 1.25, len(_DAYS))
    season = 1 + 0.2 * np.cos(2 * np.pi * _DAYS.day_of_year / 365)
    weekday = np.array([1.25, 1.05, 1, 1, 1, 0.8, 0.85])[_DAYS.day_of_week]
    load = np.cumsum(trend * season * weekday)

    # Time runs in shares of the whole load, so that returns follow the calendar too.
    is_first = rng.random(n) < 0.65
    gap = rng.lognormal(3.3, 1.6, n) / len(_DAYS)
    place = np.cumsum(np.where(is_first, rng.random(n), gap)) % 1
    hour = rng.vonmises(0, 0.7, n) * 12 / np.pi + 14
    minute = np.searchsorted(load, place * load[-1]) * _DAY + (hour % 24 * 60).astype(int)
    minute = minute[np.lexsort([minute, np.cumsum(is_first)])]

    # No stay lasts a day, so a visit sooner than that is given to a new patient.
    patient = np.cumsum(is_first | (np.diff(minute, prepend=-_DAY) < _DAY))
    order = np.argsort(minute, kind="stable")
    return pd.factorize(patient[order])[0], _DAYS[0].to_numpy() + _minutes(minute[order])


def _patients(rng: np.random.Generator, n: int) -> pd.DataFrame:
    number = pd.Series(np.arange(1, n + 1)).astype(str)
    return pd.DataFrame(
        {
            "MRN": "M" + number.str.zfill(7),
            "Name": "Example Patient " + number,
            "Birth date": _DAYS[0].to_numpy() - _minutes(_DAY * rng.integers(1, 90 * 365, n)),
            "Sex": rng.choice(["F", "M"], n),
        }
    )


def _visits(rng: np.random.Generator, patients: pd.DataFrame, arrival: Array) -> pd.DataFrame:
    """`patients` has a row for each arrival."""
    n, born, came = len(arrival), patients["Birth date"].dt, pd.Series(arrival).dt
    before_birthday = 100 * came.month + came.day < 100 * born.month + born.day
    age = (came.year - born.year - before_birthday).to_numpy(int)
    illness = rng.normal(age / 100, 1)
    urgency = np.digitize(rng.normal(illness, 0.6), [-0.8, 0.2, 1.3, 2.4])
    preference = rng.gumbel(size=(n, 5)) + np.outer(illness, [0, 0.5, 0.5, 0.2, -0.6])
    is_admitted = rng.random(n) < expit(1.3 * illness - 2)
    is_last = ~patients["MRN"].duplicated(keep="last").to_numpy()
    has_died = is_last & (rng.random(n) < expit(1.5 * illness - 5.5))
    wait = np.ceil(rng.lognormal(4.2 - 0.4 * urgency, 0.6)).clip(max=400).astype(int)
    care = 20 + rng.lognormal(4.6 + 0.5 * is_admitted, 0.5).clip(max=1_000).astype(int)
    return pd.DataFrame(
        {
            "Visit ID": 500_001 + np.arange(n),
            "MRN": patients["MRN"],
            "Arrival": arrival,
            "Departure": arrival + _minutes(wait + care),
            "Age": age,
            "Acuity": 5 - urgency,
            "Complaint": _COMPLAINTS[preference.argmax(1)],
            "Wait": wait,
            "Care": care,
            "Stay": wait + care,
            "Disposition": np.select([has_died, is_admitted], ["Died", "Admitted"], "Home"),
        }
    )


def _triage(rng: np.random.Generator, visits: pd.DataFrame) -> pd.DataFrame:
    n, has_fever = len(visits), visits["Complaint"] == "Fever"
    return pd.DataFrame(
        {
            "Visit ID": visits["Visit ID"],
            "Triaged": visits["Arrival"] + _minutes(visits["Wait"] * rng.beta(2, 5, n)),
            "Temperature": rng.normal(36.9 + 1.7 * has_fever, 0.45).round(1),
            "Pain": rng.binomial(10, np.where(visits["Complaint"] == "Injury", 0.6, 0.3)),
        }
    )


def _after_triage(visits: pd.DataFrame, share: Array) -> pd.Series:
    """The times that are that share of the way from triage to departure."""
    minutes = (visits["Departure"] - visits["Triaged"]).dt.total_seconds() / 60
    return visits["Triaged"] + _minutes(minutes * share)


def _vitals(rng: np.random.Generator, visits: pd.DataFrame) -> pd.DataFrame:
    counts = 1 + rng.poisson(visits["Care"] / 90)
    rows = visits.loc[visits.index.repeat(counts)]
    place = rows.groupby(level=0).cumcount()
    start = (place == 0).to_numpy()

    def walk(first: pd.Series, between_visits: float, step: float) -> pd.Series:
        steps = pd.Series(rng.normal(0, np.where(start, between_visits, step)), rows.index)
        return (first + steps.groupby(level=0).cumsum()).round().astype(int)

    share = (place + rng.uniform(0.2, 0.8, len(rows))) / counts[rows.index]
    columns = {
        "Visit ID": rows["Visit ID"],
        "Measured": _after_triage(rows, share),
        "Pulse": walk(105 - 6 * rows["Acuity"] + 8 * (rows["Temperature"] - 37), 10, 4),
        "Pressure": walk(100 + 0.6 * rows["Age"], 14, 5),
    }
    return pd.DataFrame(columns).reset_index(drop=True)


def _codes() -> pd.DataFrame:
    kinds = [(x, k + 1) for x in _COMPLAINTS for k in range(_CODES_PER_COMPLAINT)]
    causes = [(f"{complaint[0]}{k:02}", f"{complaint}, cause {k}") for complaint, k in kinds]
    return pd.DataFrame([*causes, *_CHRONIC.items()], columns=["Code", "Description"])


def _chronic(rng: np.random.Generator, visits: pd.DataFrame, patient: Array) -> pd.DataFrame:
    """Marks the chronic diagnoses of each visit's patient, in a column for each code."""
    wait = visits["Arrival"].groupby(patient).shift(-1) - visits["Departure"]
    returns_early = (wait < pd.Timedelta(days=30)).groupby(patient).any()
    age = visits["Age"].groupby(patient).first() / 90
    chances = np.column_stack([0.35 * age, age * np.where(returns_early, 0.8, 0.1), 0.3 * age])
    return pd.DataFrame((rng.random(chances.shape) < chances)[patient], columns=list(_CHRONIC))


def _diagnoses(
    rng: np.random.Generator, visits: pd.DataFrame, codes: pd.DataFrame, chronic: pd.DataFrame
) -> pd.DataFrame:
    """The first of a visit explains its complaint. Any others follow, and last the chronic ones."""
    rows = visits.loc[visits.index.repeat(1 + rng.poisson(visits["Age"] / 60))]
    complaint = pd.Index(_COMPLAINTS).get_indexer(rows["Complaint"])
    chapter = np.where(
        rows.index.duplicated(), rng.integers(len(_COMPLAINTS), size=len(rows)), complaint
    )
    cause = (rng.zipf(1.6, len(rows)) - 1) % _CODES_PER_COMPLAINT
    visit, which = np.nonzero(chronic.to_numpy() & (rng.random(chronic.shape) < 0.9))
    code = np.append(chapter * _CODES_PER_COMPLAINT + cause, len(codes) - len(_CHRONIC) + which)
    keys = np.append(rows["Visit ID"], visits["Visit ID"].to_numpy()[visit])
    listed = pd.DataFrame({"Visit ID": keys, "Code": codes["Code"].array[code]})
    listed.insert(1, "Rank", listed.groupby("Visit ID").cumcount() + 1)
    return listed.sort_values(["Visit ID", "Rank"], ignore_index=True)


def _medications(
    rng: np.random.Generator, visits: pd.DataFrame, chronic: pd.DataFrame
) -> pd.DataFrame:
    """Antibiotics for a fever, sooner for the acute, paracetamol for pain, insulin for diabetes."""
    n = len(visits)
    drugs = {
        "Antibiotic": (expit(2.5 * (visits["Temperature"] - 38)), rng.beta(visits["Acuity"], 6)),
        "Paracetamol": (visits["Pain"] / 10, rng.beta(2, 3, n)),
        "Insulin": (np.where(chronic["D01"], 0.6, 0.01), rng.beta(3, 3, n)),
    }
    doses = []
    for drug, (chance, share) in drugs.items():
        columns = {"Given": _after_triage(visits, share), "Drug": drug}
        doses.append(visits[["Visit ID"]].assign(**columns)[rng.random(n) < chance])
    return pd.concat(doses).sort_values(["Visit ID", "Given"], ignore_index=True)


def _labs(
    rng: np.random.Generator, visits: pd.DataFrame, chronic: pd.DataFrame, patient: Array
) -> pd.DataFrame:
    """Most visits have one blood sample, with a row for each of its two tests."""
    n = len(visits)
    own_level = rng.normal(0, 0.2, n)[patient]
    results = {
        "Creatinine": rng.lognormal(4.3 + 0.7 * chronic["K01"] + own_level, 0.1).round(),
        "Glucose": rng.lognormal(1.7 + 0.6 * chronic["D01"], 0.2).round(1),
    }
    samples = visits[["Visit ID"]].assign(Drawn=_after_triage(visits, rng.beta(2, 5, n)))
    is_taken = rng.random(n) < 0.7
    rows = [samples.assign(Test=test, Value=values)[is_taken] for test, values in results.items()]
    return pd.concat(rows).sort_values(["Visit ID", "Test"], ignore_index=True)
