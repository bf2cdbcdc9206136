import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from benchmarks.exports import study, tables
from benchmarks.exports.layout import Nest
from benchmarks.exports.scores import Scorer
from benchmarks.membership import membership


def written(frames, folder):
    folder.mkdir(exist_ok=True)
    for name, rows in frames.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    (case,) = tables.cases(tmp_path_factory.mktemp("work"), 0.1, None)
    return case


@pytest.mark.study
def test_the_scores_tell_new_people_from_copies_and_from_broken_sums(case, tmp_path):
    scorer, frames = Scorer(case.train.parent, case.layout), ihh.example_tables(400, seed=2)
    new, copied = scorer.scores(written(frames, tmp_path)), scorer.scores(case.train)
    assert [new[x] for x in ("rows", "people", "nearer")] == pytest.approx([0.5] * 3, abs=0.08)
    assert new["broken"] == 0
    assert copied["nearer"] > 0.95
    assert copied["exposed"] > 50
    frames["visits"].loc[:99, "Stay"] += 1
    frames["vitals"]["Pulse"] += 40
    wrong = scorer.scores(written(frames, tmp_path))
    assert wrong["broken"] == 0.25
    assert wrong["people"] > 0.9


def test_nesting_an_export_for_the_peers_and_back_changes_no_answer(case, tmp_path):
    nest = Nest(case.train, case.layout)
    nest.write(nest.tables, tmp_path)
    real, again = (study.answers(x, study.EXPORTS["generated"]) for x in (case.train, tmp_path))
    assert again == pytest.approx(real)
    assert list(pd.read_csv(tmp_path / "patients.csv")) == ["MRN", "Name", "Birth date", "Sex"]


def test_the_script_answers_as_one_would_by_hand(tmp_path):
    def at(*hours):
        return pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")

    visits = {
        "Visit ID": range(6),
        "MRN": list("aaabbc"),
        "Arrival": at(0, 48, 480, 1, 2_400, 2),
        "Departure": at(4, 50, 486, 3, 2_402, 12),
        "Disposition": ["Admitted", "Home", "Home", "Admitted", "Home", "Admitted"],
        "Age": [1, 1, 2, 2, 3, 3],
        "Acuity": [1, 1, 2, 2, 1, 1],
    }
    frames = {
        "visits": visits,
        "vitals": {"Visit ID": [0, 0, 1, 3], "Pulse": [100, 50, 70, 120]},
        "medications": {
            "Visit ID": [0, 0, 1],
            "Given": at(2, 1, 49),
            "Drug": [*["Antibiotic"] * 2, "Other"],
        },
    }
    folder = written({name: pd.DataFrame(x) for name, x in frames.items()}, tmp_path)
    answers = study.answers(folder, study.EXPORTS["generated"])
    expected = {
        "Visits a day, on days with any": 1.5,
        "Occupancy at an arrival, mean": np.mean([1, 2, 3, 1, 1, 1]),
        "Length of stay, median hours": 3,
        "Returns within 72 hours, %": 100 / 6,
        "Returns within 30 days, %": 200 / 6,
        "Time to antibiotics, median minutes": 60,
        "Joined measurement, with the outcome": 110,
        "Odds ratio, Age": 1,
        "Not yet back at day 7, %": 80,
        "Not yet back at day 30, %": 60,
    }
    assert {question: answers[question] for question in expected} == pytest.approx(expected)


@pytest.mark.study
def test_the_membership_table_finds_members_above_chance_in_a_small_generated_export(tmp_path):
    _, *rows = membership(tmp_path, 0.05)
    aucs = {(name, ratio): float(auc) for name, ratio, auc, *_ in rows}
    assert {name for name, _ in aucs} == {"visits", "generated", "Mean"}
    assert 0.55 < aucs["generated", "Clipped"] < 0.9
