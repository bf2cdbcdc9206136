"""The checks between tables, as the command prints them and as the report shows them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.export.layout import contents_of
from ihh_er.reporting.stand_in.audit import audit
from ihh_er.reporting.stand_in.checks import StandInChecks
from tests.reporting.pages import Page

AGREES = "Checked: counts, joins, shares and associations agree with the real export's."
COMPLAINTS = np.array([f"complaint {i}" for i in range(30)])


def clinic(seed, people=500):
    """Asthma lasts, and brings an inhaler, a low flow and early returns. Tests may name visits."""
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(rng.integers(1, 5, people))
    n, has_asthma = len(person), (rng.random(people) < 0.3)[person]
    waits = pd.Series(rng.integers(5, np.where(has_asthma, 40, 300))).groupby(person).cumsum()
    seen = pd.Timestamp("2022") + pd.to_timedelta(
        waits + rng.integers(400, size=people)[person], "D"
    )
    visits = pd.DataFrame({"Patient ID": 1_000 + person, "Visit ID": 70_000 + np.arange(n)})
    keys = visits[["Visit ID"]]
    complaints = keys.loc[keys.index.repeat(rng.integers(1, 4, n))]
    problems = [
        complaints.assign(Problem=rng.choice(COMPLAINTS, len(complaints))),
        keys[has_asthma].assign(Problem="<asthma>"),
    ]
    drugs = [
        keys[rng.random(n) < np.where(has_asthma, 0.7, 0.05)].assign(Drug="inhaler"),
        keys[rng.random(n) < 0.4].assign(Drug="aspirin"),
    ]
    tests = visits.assign(Taken=seen, Flow=rng.normal(450 - 120 * has_asthma, 50).round())
    tests["Visit ID"] = tests["Visit ID"].astype("Int64").where(rng.random(n) < 0.8)
    patients = visits[["Patient ID"]].drop_duplicates().assign(Sex=rng.choice(["F", "M"], people))
    return {
        "patients": patients,
        "visits": visits.assign(Seen=seen),
        "problems": pd.concat(problems).sort_values("Visit ID", kind="stable"),
        "medications": pd.concat(drugs).sort_values("Visit ID", kind="stable"),
        "tests": tests,
    }


def shuffled(tables, name):
    """Returns the tables with one table's rows dealt to other visits."""
    keys = tables["visits"]["Visit ID"]
    others = dict(zip(keys, np.random.default_rng(0).permutation(keys), strict=True))
    return tables | {
        name: tables[name].assign(**{"Visit ID": tables[name]["Visit ID"].map(others)})
    }


@pytest.fixture(scope="module")
def real():
    return clinic(0)


@pytest.fixture(scope="module")
def model(real):
    return ihh.learn_export(real)


@pytest.fixture(scope="module")
def verdict(model, real):
    def verdict(other):
        both = contents_of(model.layout, real), contents_of(model.layout, other)
        return StandInChecks(model, both).verdict()

    return verdict


def for_the_researcher(page):
    return {x: why for x, why in page.failures.items() if x != "Some values are too extreme"}


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_check_passes_another_draw_of_the_real_export(verdict, seed):
    assert verdict(clinic(seed)) == AGREES


def test_the_report_passes_another_draw_and_plots_each_code(model, real, tmp_path):
    page = Page(model, real, tmp_path, stand_in=clinic(1))
    assert for_the_researcher(page) == {}
    assert page.source.count("<circle") == len(COMPLAINTS) + 1
    with_asthma = real["problems"].query("Problem == '<asthma>'").merge(real["visits"])
    assert f"people with <asthma>: {with_asthma['Patient ID'].nunique() / 500:.1%}" in page.text
    assert "asthma" not in page.tags
    assert re.search(r'mean Flow in tests and Problem "<asthma>" in problems -0\.[56]', page.text)
    assert f"names a row of visits no {real['tests']['Visit ID'].isna().mean():.1%}" in page.text


def test_two_links_to_one_table_each_have_their_own_share(real, tmp_path):
    tests = real["tests"].assign(Reviewed=real["tests"]["Visit ID"].where(lambda x: x % 2 == 0))
    tables = {"patients": real["patients"], "visits": real["visits"], "tests": tests}
    links = {"Reviewed": {"references": "visits.Visit ID"}}
    spec = {"tables": {"tests": {"parent": "patients", "columns": links}}}
    page = Page(ihh.learn_export(tables, spec), tables, tmp_path, stand_in=tables)
    for name in ("Visit ID", "Reviewed"):
        assert f"{name} names a row of visits no {tests[name].isna().mean():.1%}" in page.text


def test_both_name_the_lost_link_when_medications_are_shuffled_among_visits(
    model, real, verdict, tmp_path
):
    other = shuffled(clinic(1), "medications")
    reason = Page(model, real, tmp_path, stand_in=other).failures[
        "Some links between tables are off"
    ]
    for text in (verdict(other), reason):
        assert 'Drug "inhaler" in medications and Problem "<asthma>" in problems' in text


def test_a_lost_total_does_not_hide_the_lost_link():
    def with_totals(tables):
        counts = tables["medications"]["Visit ID"].value_counts()
        visits = tables["visits"]
        return tables | {"visits": visits.assign(Drugs=visits["Visit ID"].map(counts).fillna(0))}

    real, other = with_totals(clinic(0)), shuffled(with_totals(clinic(1)), "medications")
    model = ihh.learn_export(real)
    text = StandInChecks(model, [contents_of(model.layout, x) for x in (real, other)]).verdict()
    assert 'Drug "inhaler" in medications and Problem "<asthma>" in problems' in text


def test_a_diagnosis_that_does_not_last_is_named(verdict):
    other = shuffled(clinic(1), "problems")
    asthma = 'Problem "<asthma>" in problems'
    assert f"to the next, {asthma} and the next {asthma}: correlation 1.00" in verdict(other)


def test_a_table_that_lost_half_of_its_rows_is_named_first(verdict):
    other = clinic(1)
    lines = verdict(other | {"medications": other["medications"][::2]}).splitlines()
    assert re.fullmatch(
        r"  Rows of medications for each person: 1\.\d real, 0\.\d synthetic\.", lines[1]
    )
    assert len(lines) <= 6


def test_a_code_that_became_common_is_named(verdict):
    other = clinic(1)
    other["problems"]["Problem"] = other["problems"]["Problem"].replace(
        list(COMPLAINTS[:4]), "complaint 9"
    )
    assert "In problems, Problem, people with complaint 9:" in verdict(other)


def test_a_link_of_four_people_is_not_told():
    def rows(both):
        is_priest, is_ill = np.arange(600) < 10, np.roll(np.arange(600) < 10, 10 - both)
        return pd.DataFrame({"Job": np.where(is_priest, "priest", "other"), "Ill": is_ill})

    for both, is_told in [(4, False), (5, True)]:
        model = ihh.learn_export(rows(both))
        sides = contents_of(model.layout, rows(both)), contents_of(model.layout, rows(0))
        (card,) = StandInChecks(model, sides).pairs().cards or [None]
        assert bool(card) == is_told


def test_a_column_that_is_numbered_anew_is_not_compared(run):
    rng, index = np.random.default_rng(0), [range(1_000, 1_200), ["Pulse", "Weight"], range(6)]
    rows = pd.MultiIndex.from_product(index, names=["Patient ID", "Test", "Week"]).to_frame()
    days = 7 * rows.pop("Week") + rng.integers(300, size=200).repeat(12)
    rows["Day"] = pd.Timestamp("2024") + pd.to_timedelta(days, "D")
    rows["Seq"] = 3 * (np.arange(len(rows)) % 12) + rng.integers(5, 8, len(rows))
    rows["Result"] = rng.normal(np.where(rows["Test"] == "Pulse", 70, 170), 9).round()
    rows.to_csv("rows.csv", index=False)
    assert run("synthesize", "rows.csv", "-o", "out.csv").out.splitlines()[-1] == AGREES
    assert pd.read_csv("out.csv")["Seq"].max() == 12


@pytest.mark.parametrize("seed", range(4))
def test_a_person_whom_the_fit_left_out_raises_no_alarm_in_the_audit(seed):
    rng, person = np.random.default_rng(seed), np.arange(15).repeat([*[20] * 14, 400])
    level = np.append(rng.normal(size=14), -3)[person]
    numbers = {x: (50 + 10 * level + rng.normal(0, 3, len(person))).round() for x in "ab"}
    model = ihh.learn_export(rows := pd.DataFrame({"Patient ID": 1_000 + person, **numbers}))
    assert audit(model, [contents_of(model.layout, rows)]) == {}


def test_synthesize_ends_with_its_check_and_loads_no_jax(tmp_path):
    ihh.example_export(300)[["Site", "Age"]].to_csv(tmp_path / "rows.csv", index=False)
    script = (
        "import sys; from ihh_er.cli.main import main;"
        "main(['synthesize', 'rows.csv', '-o', 'out.csv']);"
        "assert not {'jax', 'sklearn'} & sys.modules.keys()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == AGREES


@pytest.mark.parametrize("people", [0, 1])
def test_a_stand_in_of_hardly_anyone_raises_no_alarm(model, real, people):
    sizes, rng = model.plates.sizes("patients", people), np.random.default_rng(0)
    drawn = next(model.reshapes.blocks(model.layout.plates, model.plates, sizes, rng))
    assert StandInChecks(model, (contents_of(model.layout, real), drawn)).verdict() == AGREES


def test_synthesize_says_what_a_rule_of_the_spec_took_away(run):
    ihh.example_export(1_000)[["Site", "Age"]].to_csv("rows.csv", index=False)
    Path("spec.toml").write_text("never = [\"Site == 'North' and Age > 30\"]")
    printed = run("synthesize", "rows.csv", "-o", "out.csv", "--spec", "spec.toml").out
    assert re.search(r"clearly off.*Site.*Age.*correlation", printed, re.S)


def test_the_summary_of_many_tables_and_rules_fits_one_screen():
    rng = np.random.default_rng(0)
    tables = {"people": pd.DataFrame({"Patient ID": 500 + np.arange(111)})}
    for i in range(8):
        low, kind = rng.integers(50, size=222), [f"kind {x}" for x in rng.zipf(2, 222)]
        columns = {f"Kind {i}": kind, f"Low {i}": low, f"Twice {i}": 2 * low}
        tables[f"table {i}"] = pd.DataFrame({"Patient ID": 500 + np.arange(222) // 2} | columns)
    model = ihh.learn_export(tables)
    assert len(model.rules()) >= 8
    assert f"keeps {len(model.rules())} rules" in str(model)
    assert 'Rare values are hidden in "Kind 0", "Kind 1"' in str(model)
    assert len(str(model).splitlines()) <= 22
