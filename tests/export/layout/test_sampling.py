import jax
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import ihh_er as ihh
from ihh_er.cli.main import main
from ihh_er.export.layout import contents_of, samples_and_keys
from ihh_er.export.layout.sampling import MOST_READ
from ihh_er.export.learn import learn_contents
from ihh_er.guess.export import guessed
from ihh_er.reporting.stand_in.audit import audit


def warehouse(people, visits_each=2, results_each=3):
    """Shuffled tables in which everyone has as many rows, so that a lost row shows."""
    rng = np.random.default_rng(0)
    ids = 10_000_000 + rng.choice(80_000_000, people * (1 + visits_each), replace=False)
    owner = np.arange(people).repeat(visits_each)
    visit = np.arange(len(owner)).repeat(results_each)
    patients = {"patient_id": ids[:people], "sex": rng.choice(["F", "M"], people)}
    visits = {"visit_id": ids[people:], "patient_id": ids[owner]}
    visits["ward"] = rng.choice(["Burns", "Medicine", "Surgery"], len(owner), p=[0.02, 0.49, 0.49])
    results = {"visit_id": ids[people:][visit]}
    results["value"] = rng.normal(5 + 2 * (patients["sex"] == "F")[owner][visit]).round(1)
    tables = {"patients": patients, "visits": visits, "results": results}
    return {x: pd.DataFrame(tables[x]).sample(frac=1, random_state=1) for x in tables}


def with_no_files_of_people_or_visits(tables):
    visits = tables["visits"].merge(tables["patients"])
    return {"moves": pd.concat([visits, visits]), "results": tables["results"]}


def with_numbered_visits(tables):
    visits = tables["visits"].assign(visit_no=lambda x: x.groupby("patient_id").cumcount() + 1)
    results = tables["results"].merge(visits[["visit_id", "patient_id", "visit_no"]])
    return tables | {"visits": visits.drop(columns="visit_id"), "results": results.iloc[:, 1:]}


def with_keys_spelled_otherwise(tables):
    return tables | {
        "results": tables["results"].assign(visit_id=lambda x: "00" + x.visit_id.astype(str))
    }


def as_one_table(tables):
    return {"results": tables["results"].merge(tables["visits"]).merge(tables["patients"])}


@pytest.fixture(scope="module")
def large():
    return warehouse(50_000)


@pytest.mark.parametrize(
    "shaped",
    [
        dict,
        with_no_files_of_people_or_visits,
        pytest.param(with_numbered_visits, marks=pytest.mark.study),
        pytest.param(with_keys_spelled_otherwise, marks=pytest.mark.study),
        pytest.param(as_one_table, marks=pytest.mark.study),
    ],
)
def test_a_sample_has_each_of_its_people_whole(large, shaped, caplog):
    layout, (contents,) = guessed(shaped(large)).laid_out()
    people, results = len(contents[layout.people].parent), len(contents["results"].parent)
    assert MOST_READ - 6 <= results <= MOST_READ + 6
    assert results == 6 * people
    assert layout.counts["results"].startswith("300,000")
    assert not any(table.orphans for table in layout.tables)
    assert not caplog.text
    np.testing.assert_equal(contents_of(layout, shaped(large), "a sample"), contents)


@pytest.mark.parametrize("rows", [MOST_READ, MOST_READ + 1])
def test_a_table_is_read_whole_up_to_the_limit(rows):
    layout, (contents,) = guessed(pd.DataFrame({"dose": np.arange(rows) % 7 / 2})).laid_out()
    assert len(contents["rows"].parent) == MOST_READ
    assert layout.counts == {"rows": f"{rows:,}"}
    assert any("random" in remark for remark in layout.remarks()) == (rows > MOST_READ)


def test_what_comes_only_after_the_first_rows_is_kept():
    rng, people = np.random.default_rng(0), MOST_READ + 10_000
    numbers = 10_000_000 + rng.choice(80_000_000, people, replace=False)
    rows = pd.DataFrame(
        {"MRN": np.tile(numbers, 2), "troponin": rng.lognormal(size=2 * people).round(2)}
    )
    rows.loc[:people, "troponin"] = np.nan
    layout, (contents,) = guessed(rows).laid_out()
    assert len(contents["rows"].parent) == 2 * len(contents[layout.people].parent)
    assert np.isnan(contents["rows"].values["troponin"]).mean() == pytest.approx(0.5, abs=0.001)


def test_a_few_people_with_very_many_rows_are_all_read():
    tables = warehouse(60, 2, 2_500)
    assert len(guessed(tables).laid_out()[1][0]["patients"].parent) == 60


def allergies_of(patients):
    rng, of_latex = np.random.default_rng(2), np.where(patients["sex"] == "F", 0.8, 0.2)
    shares = {"Latex": of_latex, "Nuts": 0.4, "Iodine": 0.3, "Pollen": 0.5}
    return pd.concat(
        patients.loc[rng.random(len(patients)) < share, ["patient_id"]].assign(allergen=name)
        for name, share in shares.items()
    )


@pytest.mark.parametrize("results_each", [30, pytest.param(500, marks=pytest.mark.study)])
def test_the_people_s_own_table_is_learned_from_all_of_them(results_each):
    people = 20_000
    tables, rng = warehouse(people, 2, results_each), np.random.default_rng(1)
    rare = [f"Village {chr(65 + i // 26)}{chr(97 + i % 26)}" for i in range(40)]
    home = rng.permutation(np.append(np.repeat(rare, 10), ["Town"] * (people - 400)))
    age = rng.normal(np.where(home == "Town", 40, 75), 8).round()
    tables["patients"] = tables["patients"].assign(home=home, age=age)
    tables["allergies"] = allergies_of(tables["patients"])
    model = ihh.learn_export(tables)
    assert model.sizes() == {x: pytest.approx(len(tables[x]), rel=0.1) for x in tables}
    assert set(model.layout.fields["home"].labels) == {*rare, "Town"}
    drawn = ihh.synthesize(jax.random.key(0), model, 60_000 // results_each)
    means = as_one_table(drawn)["results"].groupby("sex")["value"].mean()
    np.testing.assert_allclose(means, [7, 5], atol=0.1)
    latex = drawn["allergies"].query("allergen == 'Latex'").merge(drawn["patients"])
    assert (latex["sex"] == "F").mean() == pytest.approx(0.8, abs=0.15)
    assert not drawn["allergies"].duplicated().any()
    assert audit(model, samples_and_keys(model.layout, tables, "a sample")[0]) == {}
    top = model.plates.models["patients"].rows.conditionals["home"]
    assert top.scale.counts.sum() == people


def with_a_chart(people, readings_each):
    """A drug follows a diagnosis that few have. Each visit has a long chart, and a peak of it."""
    tables, rng = warehouse(people, 2, 1), np.random.default_rng(3)
    visits = tables["visits"]
    has = rng.random((len(visits), 4)) < [0.03, 0.4, 0.4, 0.4]
    given = rng.random((len(visits), 3)) < np.where(has[:, :1], [0.8, 0.4, 0.4], [0.02, 0.4, 0.4])
    for name, column, flags, labels in [
        ("diagnoses", "illness", has, ["Gout", "Cough", "Rash", "Fever"]),
        ("drugs", "drug", given, ["Colchicine", "Saline", "Aspirin"]),
    ]:
        visit, label = np.nonzero(flags)
        rows = {"visit_id": visits["visit_id"].to_numpy()[visit], column: np.take(labels, label)}
        tables[name] = pd.DataFrame(rows)
    visit = np.arange(len(visits)).repeat(readings_each)
    pulse = rng.normal(np.where(visits["ward"] == "Surgery", 90, 70)[visit], 5).round()
    chart = pd.DataFrame({"visit_id": visits["visit_id"].to_numpy()[visit], "pulse": pulse})
    chart["monitor"] = rng.choice(["Bedside", "Portable"], len(visits))[visit]
    peaks = visits["visit_id"].map(chart.groupby("visit_id")["pulse"].max())
    return tables | {"visits": visits.assign(peak=peaks), "chart": chart}


@pytest.mark.parametrize("people", [4_000, pytest.param(30_000, marks=pytest.mark.study)])
def test_a_very_large_table_does_not_take_people_from_the_others(people):
    tables = with_a_chart(people, 200 if people < 10_000 else 100)
    layout, samples = guessed(tables).laid_out()
    assert samples_and_keys(layout, tables, "a sample")[0][1].keys() == tables.keys() - {"chart"}
    assert len(samples[1]["visits"].parent) == pytest.approx(2 * min(people, 10_000), abs=2)
    model = learn_contents(layout, samples)
    assert audit(model, samples) == {}
    assert model.sizes() == {x: pytest.approx(len(tables[x]), rel=0.03) for x in tables}
    drawn = ihh.synthesize(jax.random.key(0), model, 1_500)
    with_gout = drawn["diagnoses"].query("illness == 'Gout'")["visit_id"]
    treated = drawn["drugs"].query("drug == 'Colchicine'")["visit_id"]
    assert with_gout.isin(treated).mean() == pytest.approx(0.8, abs=0.1)
    chart = drawn["chart"].merge(drawn["visits"])
    means = chart.groupby(chart["ward"] == "Surgery")["pulse"].mean()
    np.testing.assert_allclose(means, [70, 90], atol=1)
    assert chart.groupby("visit_id")["monitor"].nunique().eq(1).all()
    assert chart.groupby("visit_id")["pulse"].transform("max").eq(chart["peak"]).all()


@pytest.mark.study
def test_a_death_that_only_the_largest_table_records_still_ends_the_other_tables():
    rng, people, each = np.random.default_rng(0), 10_000_000 + np.arange(6_000) * 7, 100
    days = rng.integers(1, 6, (len(people), each)).cumsum(1) + rng.integers(300, size=(6_000, 1))
    events = rng.choice(["Check", "Call", "Dose"], days.shape)
    has_died = rng.random(len(people)) < 0.3
    events[has_died, -1] = "Died"
    start, person = pd.Timestamp("2020"), np.arange(len(people)).repeat(4)
    log = pd.DataFrame({"patient_id": people.repeat(each), "event": events.ravel()})
    seen = rng.integers(900, size=len(person))
    visits = pd.DataFrame(
        {"patient_id": people[person], "seen": start + pd.to_timedelta(seen, "D")}
    )
    tables = {
        "patients": pd.DataFrame({"patient_id": people, "sex": rng.choice(["F", "M"], 6_000)}),
        "visits": visits[~has_died[person] | (seen <= days[person, -1])],
        "log": log.assign(day=start + pd.to_timedelta(days.ravel(), "D")),
    }
    drawn = ihh.synthesize(jax.random.key(0), ihh.learn_export(tables), 1_000)
    of_the_dead = drawn["visits"].merge(drawn["log"].query("event == 'Died'"))
    assert len(of_the_dead) > 300
    assert (of_the_dead["seen"] <= of_the_dead["day"]).all()


def test_the_visits_are_read_for_more_people_though_no_file_lists_those():
    tables = with_a_chart(4_000, 100)
    tables["visits"] = tables["visits"].merge(tables.pop("patients"))
    layout, (narrow, wide) = guessed(tables).laid_out()
    assert len(narrow["chart"].parent) == 200 * len(narrow["patient_id"].parent)
    assert len(wide["drugs"].parent) == len(tables["drugs"])
    assert layout.counts["patient_id"] == "4,000 people"


@pytest.mark.parametrize("rows", [2_000, pytest.param(2 * MOST_READ, marks=pytest.mark.study)])
def test_coded_blanks_stay_in_their_rows_in_a_sample_or_a_cohort(rows, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "rows.sav"
    age = rng.integers(18, 90, rows)
    frame = pd.DataFrame(
        {"age": age, "income": np.where(age > 70, -9, rng.integers(900, size=rows))}
    )
    pyreadstat.write_sav(frame, path, missing_ranges={"income": [-9]})
    model = ihh.learn_export(path, {"where": "age > 50"})
    model.write(tmp_path / "out.sav", rng, 2_000)
    drawn, _ = pyreadstat.read_sav(tmp_path / "out.sav", user_missing=True)
    assert (drawn["income"] == -9).eq(drawn["age"] > 70).mean() > 0.98


def test_rows_that_join_nothing_are_told_of(large, caplog):
    guessed(large | {"visits": large["visits"][:70_000]})
    assert 'About 30% of the rows of "results" have no match in "visits"' in caplog.text


def test_an_error_names_the_line_of_the_file(tmp_path):
    ages = np.arange(2 * MOST_READ) % 90 + 0.5
    ages[-100:] = 500
    pd.DataFrame({"age": ages}).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(ihh.InputError, match=r"line (4999\d\d|50000[01]), .*\"500.0\" is outside"):
        ihh.learn_export(tmp_path / "rows.csv", {"columns": {"age": {"range": [0, 120]}}})


@pytest.mark.study
def test_a_stand_in_of_a_sample_has_the_full_size_and_the_written_spec_gives_it_too(large):
    specs = None, ihh.guess_spec(large)
    first, second = (ihh.synthesize(jax.random.key(0), ihh.learn_export(large, x)) for x in specs)
    assert {name: len(rows) for name, rows in first.items()} == {x: len(large[x]) for x in large}
    means = as_one_table(first)["results"].groupby("sex")["value"].mean()
    np.testing.assert_allclose(means, [7, 5], atol=0.05)
    assert all(first[name].equals(second[name]) for name in first)


@pytest.mark.parametrize("people", [2_000, pytest.param(150_000, marks=pytest.mark.study)])
def test_a_cohort_is_the_people_with_a_row_for_each_where_and_all_of_their_rows(people):
    tables = warehouse(people)
    wheres = {"results": "value > 6.5", "visits": "ward in ['Burns', 'Surgery']"}
    layout, (contents,) = guessed(
        tables, {"tables": {x: {"where": wheres[x]} for x in wheres}}
    ).laid_out()
    rows = as_one_table(tables)["results"]
    cohort = {*rows.query(wheres["results"]).patient_id} & {
        *rows.query(wheres["visits"]).patient_id
    }
    assert layout.counts["patients"] == f"{len(cohort):,} people"
    assert len(contents["results"].parent) == 6 * len(contents["patients"].parent)
    mean = rows.value[rows.patient_id.isin(cohort)].mean()
    assert contents["results"].values["value"].mean() == pytest.approx(mean, abs=0.02)


def test_the_report_compares_a_stand_in_with_its_cohort(tmp_path):
    for name, rows in warehouse(600).items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    (spec := tmp_path / "spec.toml").write_text("[tables.patients]\nwhere = \"sex == 'F'\"")
    files, page = list(map(str, tmp_path.glob("*.csv"))), tmp_path / "page.html"
    options = ["--spec", str(spec), "-o", str(tmp_path / "out"), "--report", str(page)]
    assert main(["synthesize", *files, *options]) == 0
    women = pd.read_csv(tmp_path / "out" / "patients.csv")
    assert {*women.sex} == {"F"}
    assert f"{len(women)} real" in page.read_text()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("ward == 'Burn'", r'`where` has .* no label "Burn" .* Did you mean "Burns"'),
        ("1; DROP TABLE visits", "cannot be read"),
        ("ward == 'Burns' and ward == 'Surgery'", "No one has a row"),
    ],
)
def test_a_wrong_where_is_refused(where, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.learn_export(warehouse(200), {"tables": {"visits": {"where": where}}})
