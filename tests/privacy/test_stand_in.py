"""`release_export`, and `synthesize --epsilon`."""

import datetime
import json
import os
import shutil
import sys
import tomllib
from pathlib import Path

import jax
import numpy as np
import openpyxl
import pandas as pd
import pytest

import ihh_er as ihh
from tests.privacy.recorder import MeasuredError, Recorder, Stopper, record

TOML = """
unit = "Patient"
never = ["Died == 1 and Back == 1", "Age < 10 and Town == 'York'", "Town == 'Nowhere' and Died > 0"]

[columns]
Visit = { kind = "identifier" }
Patient = { kind = "identifier" }
Sex = { labels = ["F", "M"], fixed = true }
Age = { range = [0, 110], step = 1, fixed = true }
Town = { kind = "categorical", fixed = true }
In = { kind = "time", range = [2024-01-01, 2024-12-31], format = "%d/%m/%Y %H:%M" }
Seen = { kind = "time", after = "In", range = [2024-01-01, 2025-01-01], format = "%d/%m/%Y %H:%M" }
Out = { kind = "time", after = "Seen", range = ["2024-01-01", "2025-01-31"], format = "%Y-%m-%d" }
Heat = { range = [30, 45], step = 0.1 }
Died = { labels = [0, 1] }
Back = { labels = [1, 0] }
Note = { kind = "text" }
"""
SPEC = tomllib.loads(TOML)
MINUTE = "%d/%m/%Y %H:%M"


def visits(seed, people=8_000):
    """There are more in winter and by day. No one leaves on a Sunday, and a fifth are not seen."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(people), rng.geometric(0.6, people))
    n, age = len(who), rng.integers(100, size=people)
    town = rng.choice(["York", "Hull", "Leeds"], people).astype(object)
    town[age < 10], town[:4], town[4:200] = "Hull", "Secret", [f"Farm {i}" for i in range(196)]
    minutes = 1440 * (366 * rng.beta(0.7, 0.7, n)).astype(int) + rng.normal(800, 200, n) % 1440
    arrival = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes.astype(int), "min"))
    seen = arrival + pd.to_timedelta(rng.geometric(1 / 40, n), "min")
    out = seen.dt.normalize() + pd.to_timedelta(rng.poisson(2, n), "D")
    died = rng.random(n) < 0.1
    return pd.DataFrame(
        {
            "Visit": 500_000 + np.arange(n),
            "Patient": [f"P{i}" for i in who],
            "Sex": rng.choice(["F", "M"], people)[who],
            "Age": age[who],
            "Town": town[who],
            "In": arrival.dt.strftime(MINUTE),
            "Seen": seen.dt.strftime(MINUTE).where(rng.random(n) < 0.8),
            "Out": (out + pd.to_timedelta(1 * (out.dt.day_of_week == 6), "D")).dt.strftime(
                "%Y-%m-%d"
            ),
            "Heat": rng.normal(37 + died, 0.5).round(1),
            "Died": 1 * died,
            "Back": 1 * (~died & (rng.random(n) < np.where(np.bincount(who)[who] > 1, 0.5, 0.05))),
            "Note": "Secret",
        }
    )


def drawn(model, n=None):
    (frame,) = ihh.synthesize(jax.random.key(0), model, n).values()
    return frame


def with_times(rows):
    formats = {"In": MINUTE, "Seen": MINUTE, "Out": "%Y-%m-%d"}
    return rows.assign(**{x: pd.to_datetime(rows[x], format=formats[x]) for x in formats})


@pytest.fixture(autouse=True)
def seeded(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return record(monkeypatch, seed=0)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The real rows, the model as it was saved and loaded, and a stand-in."""
    path, real = tmp_path_factory.mktemp("released") / "m.json", visits(0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        record(monkeypatch, seed=0)
        ihh.save(ihh.release_export(real, 2.0, SPEC, delta=1e-6), path)
    assert "Secret" not in path.read_text()
    model = ihh.load(path)
    return with_times(real), model, with_times(drawn(model))


def test_it_has_the_files_columns_with_made_up_keys_and_patients_who_return(released):
    real, model, rows = released
    assert list(rows) == list(real)
    assert rows["Visit"].is_unique
    assert not {*rows["Patient"]} & {*real["Patient"]}
    assert rows["Patient"].nunique() == pytest.approx(8_000, rel=0.02)
    assert drawn(model, 7)["Patient"].nunique() == 7
    returning = [x["Patient"].duplicated(keep=False).mean() for x in (rows, real)]
    assert returning[0] == pytest.approx(returning[1], abs=0.03)
    assert rows["Note"].str.startswith("Placeholder").all()
    assert {*rows["Town"]} == {"York", "Hull", "Leeds", "Other (rare)"}
    assert "Private: epsilon = 2 and delta = 1e-06" in str(model)
    assert 'one "Patient" with all of its rows' in str(model)
    assert "p(Out (days after Seen)" in model.factorization()


def test_no_declared_rule_is_broken(released):
    _, model, rows = released
    assert [rows.eval(rule).sum() for rule in SPEC["never"]] == [0, 0, 0]
    assert (rows.groupby("Patient")[["Sex", "Age", "Town"]].nunique() == 1).all(axis=None)
    assert not (rows["Seen"] < rows["In"]).any()
    assert not (rows["Out"] < rows["Seen"].fillna(rows["In"]).dt.normalize()).any()
    assert rows["In"].between("2024-01-01", "2024-12-31 23:59").all()
    assert rows.groupby("Patient")["In"].is_monotonic_increasing.all()
    assert len(model.rules()) == 5


@pytest.mark.parametrize(
    ("figure", "within"),
    [
        (lambda rows: rows["Back"].mean(), 0.015),
        (lambda rows: rows["Died"].mean(), 0.015),
        (lambda rows: rows["Heat"][rows["Died"] == 1].mean(), 0.25),
        (lambda rows: rows["Back"][~rows["Patient"].duplicated(keep=False)].mean(), 0.04),
        (lambda rows: rows["Seen"].isna().mean(), 0.02),
        (lambda rows: rows["Out"].isna().mean(), 0),
        (lambda rows: (rows["Out"].dt.day_of_week == 6).mean(), 0.015),
        (lambda rows: rows["In"].dt.month.isin([1, 12]).mean(), 0.03),
        (lambda rows: rows["In"].dt.hour.between(9, 16).mean(), 0.03),
        (lambda rows: (rows["Seen"] - rows["In"]).median().seconds / 60, 4),
        (lambda rows: (rows["Out"] - rows["In"].dt.normalize()).dt.days.mean(), 0.3),
    ],
)
def test_a_script_gives_about_the_same_figures_for_all_visits(released, figure, within):
    real, _, rows = released
    assert figure(rows) == pytest.approx(figure(real), abs=within)


def test_with_the_same_noisy_answers_two_files_give_the_same_model(monkeypatch, seeded):
    spec = {"unit": "Patient", "columns": {x: SPEC["columns"][x] for x in ("Town", "In")}}
    ihh.save(ihh.release_export(visits(0, 1_000), 2.0, spec), "first.json")
    record(monkeypatch, seed=0)
    monkeypatch.setattr(Recorder, "hold", lambda self, _: setattr(self, "people", seeded[0].people))
    ihh.save(ihh.release_export(visits(1, 300).iloc[::-1, ::-1], 2.0, spec), "second.json")
    assert Path("first.json").read_bytes() == Path("second.json").read_bytes()


def test_a_birth_date_a_clock_and_a_time_after_a_blank_one():
    rng, n = np.random.default_rng(0), 4_000
    born = np.datetime64("1950-01-01") + rng.integers(20_000, size=n)
    frame = pd.DataFrame({"Born": born, "Jab": born + 60 + rng.integers(30, size=n)})
    frame = frame.assign(Born=frame["Born"].where(rng.random(n) < 0.7), At="08:15", Done="09:00")
    date, clock = {"range": ["1900-01-01", "2020-01-01"], "format": "%F"}, {"format": "%H:%M"}
    columns = {"Jab": date | {"after": "born"}, "Born": date | {"fixed": True}}
    columns |= {"At": clock, "Done": clock | {"after": "At", "range": ["06:00", "18:00"]}}
    columns = {name: rules | {"kind": "time"} for name, rules in columns.items()}
    rows = drawn(ihh.release_export(frame, 10.0, {"unit": "row", "columns": columns}))
    assert rows[["Born", "Jab"]].isna().mean().tolist() == pytest.approx([0.3, 0], abs=0.03)
    gaps = (pd.to_datetime(rows["Jab"]) - pd.to_datetime(rows["Born"])).dt.days.dropna()
    assert gaps.between(55, 95).mean() > 0.9
    assert (rows["At"] + rows["Done"] == "08:1509:00").mean() > 0.9


@pytest.mark.parametrize("rows", [0, 1, 60])
def test_a_file_with_next_to_nothing_in_it_is_released(rows):
    for names in (["Sex"], ["Town", "In"]):
        spec = {"unit": "Patient", "columns": {name: SPEC["columns"][name] for name in names}}
        model = ihh.release_export(visits(0, 300)[:rows], 1.0, spec)
        assert drawn(model, 5).shape == (5, 1 + len(names))
        assert drawn(model, 0).empty


def changed(name, **keys):
    return SPEC | {"columns": SPEC["columns"] | {name: SPEC["columns"][name] | keys}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (None, "must say whom the release protects"),
        (SPEC | {"graph": "Sex"}, "Remove `graph`"),
        (SPEC | {"tables": {"stays": {}}}, "not linked files"),
        (SPEC | {"never": ["Sx == 'F'"]}, '"Sx" is not a column'),
        (changed("In", after="Out"), "`after` itself"),
        (changed("Out", after="Age"), "both must be dates"),
        (changed("Out", range=["2020-01-01", "2020-12-31"]), "ends before"),
        (changed("In", range=[2024, 2025]), "the first and the last time"),
        (changed("In", range=["2024-13-01", "2025-01-01"]), "two rising numbers or dates"),
        (SPEC | {"columns": {"In": {"kind": "time"}}}, "the first and the last time"),
    ],
)
def test_a_mistake_in_the_spec_is_found_before_the_data_is_opened(spec, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.release_export("absent.csv", 1.0, spec)


def test_linked_files_are_refused_and_parts_of_one_table_are_not():
    frame, spec = visits(0, 300), {"unit": "Patient", "columns": {"Sex": SPEC["columns"]["Sex"]}}
    Path("export").mkdir()
    frame[:200].to_csv("export/a.csv")
    frame[200:].to_csv("export/b.csv")
    assert ihh.release_export("export", 30.0, spec).plates.sizes("Patient", None)["rows"] > 450
    frame[["Visit", "Heat"]].to_csv("export/vitals.csv")
    for data in ("export", {"a": frame, "b": frame}):
        with pytest.raises(ihh.InputError, match="not linked files"):
            ihh.release_export(data, 1.0, spec)


def test_no_part_of_a_table_gives_its_name_to_the_model():
    spec = {"unit": "row", "columns": {"Sex": {"labels": ["F", "M"]}}}
    Path("export").mkdir()
    for patient in ("MRN0042", "MRN0077"):
        Path("export", f"{patient}.csv").write_text("Sex\nF\n")
    for data in ("export", sorted(Path("export").iterdir())):
        ihh.save(model := ihh.release_export(data, 1.0, spec), "m.json")
        assert "MRN" not in str(model) + Path("m.json").read_text()
    assert "MRN0042" in str(ihh.release_export("export/MRN0042.csv", 1.0, spec))


def test_a_time_of_day_is_read_from_a_workbook_and_from_a_duration(monkeypatch):
    spec = {"unit": "row", "columns": {"At": {"kind": "time", "format": "%H:%M"}}}
    book = openpyxl.Workbook()
    for cell in ("At", datetime.time(8, 15), datetime.timedelta(hours=17), "0:05"):
        book.active.append([cell])
    book.save("v.xlsx")
    durations = pd.DataFrame({"At": pd.to_timedelta(["8:15:00", "17:00:00", "0:05:00"])})
    record(monkeypatch, base=Stopper)
    for data in ("v.xlsx", durations):
        with pytest.raises(MeasuredError) as measured:
            ihh.release_export(data, 1.0, spec)
        assert measured.value.args[2]["At"].tolist() == [8 * 60 + 15, 17 * 60, 5]


def test_rules_that_no_row_can_keep_are_an_error():
    spec = {"unit": "row", "never": ["Died >= 0"], "columns": {"Died": {"labels": [0, 1]}}}
    with pytest.raises(ihh.InputError, match="Hardly any row"):
        drawn(ihh.release_export(visits(0, 300), 1.0, spec))


def test_the_command_spends_nothing_on_a_file_that_it_cannot_write(run, monkeypatch):
    visits(0, 600).to_csv("visits.csv", index=False)
    Path("s.toml").write_text("budget = 8" + TOML)
    start = "synthesize", "visits.csv", "--spec", "s.toml"
    for output in ("absent/out.csv", "out.docx"):
        run(*start, "--epsilon", 8, "-o", output, status=2)
    assert "Add --epsilon" in run(*start, "--delta", 1e-6, "-o", "out.csv", status=2).err
    assert (
        "`budget`, which `synthesize` does not take" in run(*start, "-o", "out.csv", status=2).err
    )
    printed = run(
        *start, "--epsilon", 8, "-o", "out.csv", "--model", "m.json", "--report", "r.html"
    )
    assert "in 1 release: epsilon = 8 and delta = 1e-09" in printed.out
    assert "Checked" not in printed.out + printed.err
    assert "differentially private" in Path("r.html").read_text("utf-8")
    assert "`budget` is 8" in run(*start, "--epsilon", 0.1, "-o", "out.csv", status=2).err
    assert len(json.loads(Path("s.ledger.json").read_text())) == 1
    monkeypatch.setitem(sys.modules, "opendp", None)
    assert run("sample", "m.json").out == Path("out.csv").read_text()


def public(name):
    """A public export's rows, and a private stand-in for them."""
    if not (folder := os.environ.get("IHH_ER_EXPORTS")):
        pytest.skip("IHH_ER_EXPORTS is not set")
    (path,) = Path(folder, name, "train").iterdir()
    spec = shutil.copyfile(Path(folder, name, "release.toml"), "release.toml")
    return pd.read_csv(path), drawn(ihh.release_export(path, 1.0, spec, delta=1e-6))


@pytest.mark.study
def test_the_ebola_line_list_keeps_its_epidemic_curve():
    real, rows = public("ebola")
    weeks = (pd.to_datetime(x["date_of_onset"]).dt.to_period("W") for x in (real, rows))
    assert (
        pd.concat([x.value_counts() for x in weeks], axis=1).fillna(0).corr().min(axis=None) >= 0.95
    )
    assert (rows["date_of_sample"] >= rows["date_of_onset"]).all()
    assert real["district"].isin(rows["district"]).mean() >= 0.9
    assert rows["chiefdom"].map(real["chiefdom"].value_counts()).min() >= 5


@pytest.mark.study
def test_the_appointments_keep_their_no_shows_and_their_returning_patients():
    real, rows = public("noshow")
    missed = [(x["No-show"] == "Yes").mean() for x in (rows, real)]
    returning = [x["PatientId"].duplicated(keep=False).mean() for x in (rows, real)]
    assert missed[0] == pytest.approx(missed[1], abs=0.015)
    assert returning[0] == pytest.approx(returning[1], abs=0.05)
    assert rows.groupby("PatientId")["Gender"].nunique().max() == 1
