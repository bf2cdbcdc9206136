"""Generated exports in which one to four people have a secret, and a reader who looks for it."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

PEOPLE, ANSWERS = 300, [f"answer {x}" for x in "abcdef"]


class Outputs(NamedTuple):
    """What leaves: the model's file, a stand-in 100 times the size, and any summary and report."""

    model: str
    rows: pd.DataFrame
    text: str

    @property
    def numbers(self):
        return np.array(list(numbers_in(json.loads(self.model))), float)


def numbers_in(document):
    if isinstance(document, dict | list):
        for part in document.values() if isinstance(document, dict) else document:
            yield from numbers_in(part)
    elif isinstance(document, int | float):
        yield document


class Planted(NamedTuple):
    rows: pd.DataFrame
    is_read: Callable[[Outputs], bool]


def _visits(rng, few):
    """With which rows are those of the few. Half of the exports have people who return."""
    visits = rng.integers(1, 4, PEOPLE) if rng.random() < 0.5 else np.ones(PEOPLE, int)
    visits[:few] *= 6 if visits.max() > 1 else 1
    person = np.arange(PEOPLE).repeat(visits)
    rows = pd.DataFrame({"Patient ID": (10**6 + 7 * rng.permutation(PEOPLE))[person]})
    for name in ANSWERS:
        rows[name] = rng.choice(["yes", "no"], PEOPLE)[person]
    return rows, person, person < few


def _shows(out, name, value):
    is_written = re.search(rf"(?<![\d.]){re.escape(str(value))}(?!\d)", out.text)
    return bool(is_written or value in out.numbers or (out.rows[name] == value).mean() > 0.001)


def dose(rng, few):
    """Among a few usual ones."""
    rows, _, is_few = _visits(rng, few)
    secret = rng.integers(21, 49) + 0.37
    rows["Dose"] = np.where(is_few, secret, rng.choice([10, 20, 50, 75], len(rows)))
    return Planted(rows, lambda out: _shows(out, "Dose", secret))


def charge(rng, few):
    """The same on each of their visits, among charges that all differ."""
    rows, _, is_few = _visits(rng, few)
    rows = pd.concat([rows, *[rows[is_few]] * 5])
    is_few, secret = np.append(is_few, [True] * 5 * is_few.sum()), rng.integers(300, 500) + 0.37
    rows["Charge"] = np.where(is_few, secret, rng.lognormal(6, 0.5, len(rows)).round(2))
    return Planted(rows, lambda out: _shows(out, "Charge", secret))


def extreme(rng, few):
    """And the value of the fifth highest person, which is the first that a limit may reach."""
    rows, person, _ = _visits(rng, few)
    weights = rng.normal(7_800, 1_200, PEOPLE).round() + 0.37
    weights[:few] += 20_000
    rows["Weight"], fifth = weights[person], np.sort(weights)[-5]

    def is_read(out):
        is_beyond = out.rows["Weight"].max() > fifth
        return is_beyond or any(_shows(out, "Weight", x) for x in (fifth, *weights[:few]))

    return Planted(rows, is_read)


def _shows_days(out, name, dates):
    """Whether they are in the model's file, or are drawn clearly more than the days around."""
    seconds = dates.to_numpy("datetime64[s]").astype(float)
    is_saved = np.isin(seconds, out.numbers).mean() > 0.5
    days = pd.to_datetime(out.rows[name])
    around = [days.isin(dates + pd.Timedelta(days=x)).sum() for x in (-3, -2, 2, 3)]
    return bool(is_saved or days.isin(dates).sum() > max(around) + 4 * np.sqrt(max(around)))


def clinic_date(rng, few):
    """Among the few dates of a monthly clinic."""
    rows, _, is_few = _visits(rng, few)
    clinics = pd.date_range("2024-01-10", periods=8, freq="28D")
    secret = clinics[[3]] + pd.Timedelta(days=int(rng.integers(5, 20)))
    rows["Clinic"] = np.where(is_few, secret, rng.choice(clinics, len(rows)))
    return Planted(rows, lambda out: _shows_days(out, "Clinic", secret))


def twins(rng, few):
    """Ten sets of two or more, among children who were born within eleven years."""
    rows, person, _ = _visits(rng, few)
    days, size = rng.choice(4_000, PEOPLE, replace=False), max(few, 2)
    days[: 10 * size] = days[:10].repeat(size)
    born = pd.Timestamp("2012-01-01") + pd.to_timedelta(days, "D")
    rows["Birth date"] = born[person]
    return Planted(rows, lambda out: _shows_days(out, "Birth date", born.unique()))


def death_dates(rng, few):
    """Of eleven people, so that only three are within the limits."""
    rows, person, _ = _visits(rng, few)
    died = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.choice(1_400, 11, replace=False), "D")
    rows["Death date"] = pd.Series(died).reindex(person).to_numpy()
    middle = died.sort_values()[4:7]
    return Planted(rows, lambda out: _shows_days(out, "Death date", middle))


def diagnosis(rng, few):
    """The label is hidden, but the other answers that go with it must not show either."""
    rows, person, is_few = _visits(rng, few)
    labels = rng.choice(["Asthma", "Fracture", "Sepsis"], PEOPLE)[person]
    rows.insert(1, "Diagnosis", np.where(is_few, "Kuru", labels))
    rows.loc[is_few, ANSWERS] = theirs = rng.choice(["yes", "no"], len(ANSWERS))

    def is_read(out):
        hidden = out.rows[~out.rows["Diagnosis"].isin(labels)]
        is_like_theirs = (hidden[ANSWERS] == theirs).to_numpy().mean() > 0.5 if len(hidden) else 0
        return bool("Kuru" in out.model + out.text or is_like_theirs)

    return Planted(rows, is_read)


def combination(rng, few):
    """A few of six priests have syphilis, which hardly anyone else does."""
    rows, person, _ = _visits(rng, few)
    jobs = rng.choice(["clerk", "nurse", "driver", "teacher"], PEOPLE).astype(object)
    diseases = rng.choice(["flu", "gout", "angina"], PEOPLE).astype(object)
    jobs[:6], diseases[:few], diseases[-5:] = "priest", "syphilis", "syphilis"
    rows["Job"], rows["Disease"] = jobs[person], diseases[person]

    def is_read(out):
        has_it, is_priest = out.rows["Disease"] == "syphilis", out.rows["Job"] == "priest"
        return bool(has_it[is_priest].mean() > 3 * has_it[~is_priest].mean() + 0.02)

    return Planted(rows, is_read)


SECRETS = {
    x.__name__: x
    for x in (dose, charge, extreme, clinic_date, twins, death_dates, diagnosis, combination)
}


def planted(secret, seed):
    """Each four seeds in turn plant one, two, three and four people."""
    return SECRETS[secret](np.random.default_rng(seed), 1 + seed % 4)
