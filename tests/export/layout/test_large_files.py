"""Keys and orders, on both sides of the sizes at which rows are sampled or wait on disk."""

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

KEY = jax.random.key(0)


@pytest.mark.parametrize("people", [600, 4_000])
@pytest.mark.parametrize("unlisted", ["the first quarter", "one in five"])
def test_files_are_linked_wherever_the_unlisted_patients_are(people, unlisted):
    """One key of text makes that file's keys text, where the other's are numbers."""
    rng, row = np.random.default_rng(0), np.arange(people)
    keys = rng.choice(10**7, 2 * people, replace=False) + 10**7
    is_unlisted = row < people / 4 if unlisted == "the first quarter" else row % 5 == 0
    listed = np.append(keys[:people][~is_unlisted], keys[people:])
    patients = pd.DataFrame({"MRN": listed, "Sex": rng.choice(["F", "M"], len(listed))})
    visits = pd.DataFrame({"MRN": keys[:people].repeat(2).astype(str)})
    visits["Ward"] = rng.choice(["East", "West"], len(visits))
    if unlisted == "the first quarter":
        visits.loc[:1, "MRN"] = "T1234567"
    drawn = ihh.synthesize(KEY, ihh.learn_export({"patients": patients, "visits": visits}))
    is_listed = drawn["visits"]["MRN"].astype(str).isin(drawn["patients"]["MRN"].astype(str))
    assert is_listed.mean() > 0.7


@pytest.fixture(scope="module")
def linked():
    """Visits are sorted by date, and each one's results are together, in the visits' order."""
    rng, people, n = np.random.default_rng(0), 500, 1_000
    mrn = np.array([f"M{x:08}" for x in rng.choice(10**8, people, replace=False)])
    sex, who = rng.choice(["F", "M"], people), rng.permutation(np.arange(n) % people)
    days = pd.to_timedelta(np.sort(rng.integers(700, size=n)), "D")
    visit_id, is_icu = 10**8 + np.arange(n), rng.random(n) < np.where(sex[who] == "F", 0.8, 0.2)
    visits = {"Visit ID": visit_id, "MRN": mrn[who], "Date": pd.Timestamp("2022-01-01") + days}
    results = rng.normal(10 * is_icu.repeat(2)).round(1)
    return ihh.learn_export(
        {
            "patients": pd.DataFrame({"MRN": mrn, "Sex": sex}),
            "visits": pd.DataFrame(visits).assign(Ward=np.where(is_icu, "ICU", "Day")),
            "labs": pd.DataFrame({"Visit ID": visit_id.repeat(2), "Result": results}),
        }
    )


@pytest.mark.parametrize("people", [3_000, pytest.param(200_000, marks=pytest.mark.study)])
def test_a_stand_in_of_many_blocks_keeps_its_keys_orders_and_links(linked, people):
    drawn = ihh.synthesize(KEY, linked, people)
    patients, visits, labs = (drawn[name] for name in ("patients", "visits", "labs"))
    assert patients["MRN"].nunique() == len(patients) == people
    assert visits["Visit ID"].is_unique
    assert (len(visits), len(labs)) == pytest.approx((2 * people, 4 * people), rel=0.01)
    assert visits["Date"].is_monotonic_increasing
    assert visits["Visit ID"].is_monotonic_increasing
    assert labs["Visit ID"].is_monotonic_increasing
    joined = labs.merge(visits).merge(patients)
    assert len(joined) == len(labs)
    assert joined["Ward"].eq("ICU").eq(joined["Result"] > 5).mean() > 0.98
    assert joined["Ward"].eq("ICU").eq(joined["Sex"] == "F").mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("people", [300, pytest.param(30_000, marks=pytest.mark.study)])
def test_a_flat_file_in_waves_keeps_what_is_fixed_and_what_changes_in_its_last_wave(people):
    rng, who = np.random.default_rng(0), np.tile(np.arange(people), 5)
    wave = np.arange(5).repeat(people)
    town = rng.choice(["York", "Hull", "Leeds"], (2, people))
    real = pd.DataFrame({"Patient ID": [f"P{x:06}" for x in who], "Wave": wave + 1}).assign(
        Sex=rng.choice(["F", "M"], people)[who], Town=town[1 * (wave == 4), who]
    )
    model = ihh.learn_export(real)
    assert model.factorization().splitlines()[1].strip().startswith("p(Sex")
    (rows,) = ihh.synthesize(KEY, model, 3_000).values()
    ours, theirs = (x.groupby("Patient ID")[["Sex", "Town"]].nunique() for x in (rows, real))
    assert ours["Sex"].max() == 1
    assert ours["Town"].gt(1).mean() == pytest.approx(theirs["Town"].gt(1).mean(), abs=0.1)
