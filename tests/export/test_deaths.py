"""Death ends a person's rows, however the export records it. No word here is English."""

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

PEOPLE, START = 500, pd.Timestamp("2020-01-01")
CLINICS = [f"polikliniek {i}" for i in range(40)]


def histories(has_certificate=False):
    """Returns people, their contacts and their tests. A tenth die, at their last contact."""
    rng = np.random.default_rng(0)
    person = np.arange(PEOPLE).repeat(rng.integers(2, 9, PEOPLE))
    days = pd.Series(rng.integers(5, 120, len(person))).groupby(person).cumsum()
    contacts = pd.DataFrame({"Patient ID": person + 1_000, "soort": rng.choice(CLINICS, len(days))})
    contacts["datum"] = START + pd.to_timedelta(days + rng.integers(400, size=PEOPLE)[person], "D")
    last = contacts.drop_duplicates("Patient ID", keep="last")
    deaths = last[rng.random(PEOPLE) < 0.1]
    contacts.loc[deaths.index, "soort"] = "overleden"
    if has_certificate:
        later = deaths["datum"] + pd.to_timedelta(rng.integers(1, 9, len(deaths)), "D")
        contacts = pd.concat([contacts, deaths.assign(soort="akte", datum=later)])
    died = deaths.set_index("Patient ID")["datum"]
    people = pd.DataFrame(
        {"Patient ID": last["Patient ID"], "sekse": rng.choice(["M", "V"], PEOPLE)}
    )
    tests = pd.DataFrame({"Patient ID": rng.choice(people["Patient ID"], 4 * PEOPLE)})
    tests["afname"] = START + pd.to_timedelta(rng.integers(1_100, size=len(tests)), "D")
    tests = tests[~(tests["afname"] > tests["Patient ID"].map(died))]
    in_order = contacts.sort_values(["Patient ID", "datum"])
    return people, in_order, tests.sort_values(["Patient ID", "afname"]), died


def stand_in(tables):
    return ihh.synthesize(jax.random.key(0), ihh.learn_export(tables), 4 * PEOPLE)


def after_death(rows, time, died):
    return rows[rows[time] > rows["Patient ID"].map(died)]


@pytest.mark.parametrize("has_certificate", [False, True])
@pytest.mark.parametrize("log", ["contacten", "verloop"])  # before and after "uitslagen"
def test_after_death_in_a_log_there_is_at_most_a_certificate(log, has_certificate):
    people, contacts, tests, real = histories(has_certificate)
    out = stand_in({"personen": people, log: contacts, "uitslagen": tests})
    died = out[log].query("soort == 'overleden'").set_index("Patient ID")["datum"]
    assert len(died) == pytest.approx(4 * len(real), rel=0.25)
    later = after_death(out[log], "datum", died)
    assert list(later["soort"]) == ["akte"] * len(later)
    assert len(later) == len(died) * has_certificate
    assert after_death(out["uitslagen"], "afname", died).empty


@pytest.mark.parametrize("is_a_table", [False, True])
def test_a_certificate_after_a_date_of_death_does_not_let_the_dead_attend_clinics(is_a_table):
    people, contacts, tests, real = histories(has_certificate=True)
    tables = {"contacten": contacts.query("soort != 'overleden'"), "uitslagen": tests}
    if is_a_table:
        tables |= {"personen": people, "sterfte": real.rename("einde").reset_index()}
    else:
        tables["personen"] = people.assign(einde=people["Patient ID"].map(real))
    out = stand_in(tables)
    died = out["sterfte" if is_a_table else "personen"].set_index("Patient ID")["einde"].dropna()
    assert len(died) == pytest.approx(4 * len(real), rel=0.25)
    later = after_death(out["contacten"], "datum", died)
    assert set(later["soort"]) == {"akte"}
    assert later["Patient ID"].is_unique
    assert after_death(out["uitslagen"], "afname", died).empty


def test_where_a_few_of_the_real_dead_attend_clinics_about_as_few_synthetic_ones_do():
    people, contacts, _, _ = histories()
    last = people["Patient ID"].map(contacts.groupby("Patient ID")["datum"].max())
    is_dead, is_mistyped = np.random.default_rng(1).random((2, PEOPLE)) < [[0.2], [0.15]]
    people["einde"] = (last + pd.to_timedelta(np.where(is_mistyped, -3, 20), "D")).where(is_dead)
    real = {"personen": people, "contacten": contacts.assign(soort="polikliniek")}

    def share_after_death(tables):
        died = tables["personen"].set_index("Patient ID")["einde"]
        return len(after_death(tables["contacten"], "datum", died)) / died.count()

    assert 0 < share_after_death(stand_in(real)) < 1.5 * share_after_death(real)


def test_whoever_dies_at_a_contact_is_in_the_table_of_deaths():
    people, contacts, _, real = histories()
    deaths = real.rename("einde").reset_index()
    out = stand_in({"personen": people, "contacten": contacts, "sterfte": deaths})
    died = out["contacten"].query("soort == 'overleden'")["Patient ID"]
    assert len(died) == pytest.approx(4 * len(real), rel=0.1)
    assert set(died) == set(out["sterfte"]["Patient ID"])
    assert after_death(
        out["contacten"], "datum", out["sterfte"].set_index("Patient ID")["einde"]
    ).empty


@pytest.mark.parametrize("outcomes", [("naar huis", "overleden"), (1, 4)])
def test_a_stay_that_ends_in_death_ends_on_the_date_of_death(outcomes):
    people, stays, _, died = histories()
    rng, is_fatal = np.random.default_rng(1), stays.pop("soort") == "overleden"
    stays["opname"] = stays["datum"] - pd.to_timedelta(rng.uniform(0, 4, len(stays)), "D").ceil("h")
    stays["ontslag"] = stays.pop("datum") + pd.to_timedelta(rng.integers(24, size=len(stays)), "h")
    stays["afloop"] = np.take(outcomes, is_fatal)
    out = stand_in({"personen": people.assign(eind=people["Patient ID"].map(died)), "stays": stays})
    fatal = out["stays"].merge(out["personen"]).query("afloop == @outcomes[1]")
    assert len(fatal) == pytest.approx(4 * len(died), rel=0.1)
    assert fatal["ontslag"].dt.floor("D").eq(fatal["eind"]).all()
