"""The privacy officer's half of a stand-in's report."""

import html
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from sklearn.metrics import roc_auc_score

import ihh_er as ihh
from ihh_er.export.plates.conditional import Conditional
from ihh_er.export.plates.scale import Scale
from ihh_er.export.rules.terms import TableLookup
from ihh_er.reporting.comparing.membership import membership
from ihh_er.schema.ranges import Ranges
from tests.reporting import leaks
from tests.reporting.pages import Page

HOLDS, TELLS = "The model holds what few people have", "The model tells who was in the data"


@pytest.mark.parametrize(
    ("make", "reason", "secret"),
    [
        (leaks.one_patient_with_hiv, "A link that rests on a few people, in Q0", "HIV"),
        (leaks.one_dose, "with its own count, in Dose", "37.25"),
        (leaks.one_patients_charge, "with its own count, in Charge", "234.56"),
        (leaks.incomes, "A limit that is one person's value, in Income", None),
        (leaks.three_priests, "A link that rests on a few people, in Illness", None),
        (leaks.twins, "A list of real dates or values, in Born", None),
        (leaks.a_wards_note, "or a label of a few people, in Note", "Crane"),
        (leaks.doctors_names, "or a label of a few people, in Arzt", "Smith"),
    ],
)
def test_a_model_from_before_the_gate_is_red_and_one_learned_now_is_not(
    make, reason, secret, tmp_path
):
    rows = leaks.rows_of(make)
    old = Page(ihh.load(Path(__file__).parent / f"leaky/{make.__name__}.json.gz"), rows, tmp_path)
    verdict = html.unescape(old.failures[HOLDS])
    assert reason in verdict
    assert not re.search(r"\d\d", verdict)
    assert not (secret and secret in old.text)
    new = Page(ihh.learn_export(rows), rows, tmp_path)
    assert "Nothing rare is found in the model" in new.text


def test_a_lookup_whose_key_is_one_persons_day_is_red(tmp_path):
    days = ["2024-03-01"] * 20 + ["2024-03-02"] + ["2024-03-03"] * 20
    rows = pd.DataFrame({"Seen": days, "Pulse": [60, 70] * 20 + [60]})
    model = ihh.learn_export(rows)
    assert HOLDS not in Page(model, rows, tmp_path).failures
    ((name, plate),) = model.plates.models.items()
    first, last = plate.rows.steps
    her_day = np.array([pd.Timestamp("2024-03-02").timestamp()])
    last = replace(last, hints={"usual": TableLookup("Seen", her_day, np.ones(1))})
    model.plates.models[name] = replace(plate, rows=replace(plate.rows, steps=(first, last)))
    assert "a day of a few people, in" in Page(model, rows, tmp_path).failures[HOLDS]


def test_many_columns_of_few_people_tell_who_was_in_the_data_and_two_columns_do_not(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({f"Q{i}": rng.choice(list("abcdefghijkl"), 300) for i in range(30)})
    wide = Page(ihh.learn_export(rows), rows, tmp_path)
    assert re.search(r"picks that one [789]\d\.\d% of the time", wide.failures[TELLS])
    assert re.search(r"Everyone [\d.]+% \(\d+% to \d+%\) [\d.]+% \(\d+% to \d+%\) 2.0%", wide.text)
    rows = pd.DataFrame({f"Q{i}": rng.choice(list("abc"), 3_000) for i in range(2)})
    narrow = Page(ihh.learn_export(rows), rows, tmp_path)
    assert "No clear sign of who was in the data" in narrow.text


def test_the_figures_are_those_of_the_clipped_ratios():
    rng, is_member = np.random.default_rng(0), np.arange(3_000) < 2_001
    reference = {name: rng.normal(size=3_000) for name in "ab"}
    ratios = {name: rng.normal(is_member / 2, 0.8) for name in "ab"}
    result = membership({x: reference[x] + ratios[x] for x in "ab"}, reference, is_member)
    scores = sum(x.clip(-2, 2) for x in ratios.values())
    assert result.everyone.auc.value == pytest.approx(roc_auc_score(is_member, scores), abs=1e-3)
    tenth = np.sort(scores[~is_member])[-10]
    assert result.everyone.named == 0.01
    assert result.everyone.found[0] == pytest.approx(np.mean(scores[is_member] > tenth), abs=1e-3)


def test_a_model_that_knows_a_fifth_of_its_people_fails_though_its_auc_is_low():
    rng, is_member = np.random.default_rng(0), np.arange(3_000) < 2_000
    ratios = np.where(np.arange(3_000) < 400, 1.9, rng.normal(0, 0.1, 3_000))
    typical = rng.normal(size=3_000)
    result = membership({"a": typical + ratios}, {"a": typical}, is_member)
    assert result.everyone.auc.value < 0.62
    assert result.is_bad


def test_every_real_text_is_listed_by_its_column_as_text_and_long_lists_are_folded(tmp_path):
    codes = [f"code {i}" for i in range(25)]
    rows = pd.DataFrame({"Ward": ["<i>East", "West"] * 75, "Code": codes * 6})
    rows.loc[0, "Ward"] = "Lighthouse"
    page = Page(ihh.learn_export(rows), rows, tmp_path)
    listed = page.text.partition("The real text that leaves")[2].partition("What was hidden")[0]
    assert "Ward <i>East West" in listed
    assert "Code 25 texts" in listed
    assert set(re.findall(r"code \d+", listed)) == set(codes)
    assert "Lighthouse" not in page.source
    assert "<i>East" not in page.source


def private(rows, epsilon, unit="MRN"):
    columns = {
        "MRN": {"kind": "identifier"},
        "Weight": {"kind": "number", "range": [30, 200], "step": 0.1},
    }
    return ihh.release_export(rows, epsilon, {"unit": unit, "columns": columns})


def weights(repeats):
    others = np.random.default_rng(0).normal(75, 10, 600).round(1)
    people = [f"P{i:05}" for i in [0] * repeats + list(range(1, 601))]
    return pd.DataFrame({"MRN": people, "Weight": [187.3] * repeats + list(others)})


@pytest.mark.parametrize("unit", ["MRN", "row"])
def test_the_page_of_a_private_stand_in_counts_people_and_not_one_patients_rows(unit, tmp_path):
    rows = weights(300)
    page = Page(private(rows, 1, unit), rows, tmp_path)
    assert "601 real people" in page.text
    assert not re.search(r"\b18\d\b", page.text)


def test_an_epsilon_that_promises_nothing_is_red_and_each_says_what_it_allows(tmp_path):
    rows, weak = weights(1), "The guarantee is too weak to rely on"
    assert "all but certain" in Page(private(rows, 1_000), rows, tmp_path).failures[weak]
    page = Page(private(rows, 1), rows, tmp_path)
    assert weak not in page.failures
    assert f"at most {np.e / (1 + np.e):.1%} sure" in page.text


def test_no_range_on_the_page_ends_at_the_value_of_a_few_people(tmp_path):
    ages = np.random.default_rng(0).integers(18, 90, 150)
    rows = pd.DataFrame({"Age": ages})
    text = Page(ihh.learn_export(rows), rows, tmp_path).text
    ends = [float(x) for x in re.findall(r"over ([\d.]+) to", text)]
    assert len(ends) >= 7
    assert not [end for end in ends if 0 < np.sum(ages == end) < 5]


def test_a_column_that_too_few_people_have_is_said_to_be_blank(tmp_path):
    rows = pd.DataFrame({"Site": ["North", "South"] * 50, "Dose": [5.5, 7, 8] + [None] * 97})
    assert "Dose Blank: too few people" in Page(ihh.learn_export(rows), rows, tmp_path).text


def test_a_stand_in_whose_key_is_ignored_is_judged_by_its_people(tmp_path):
    rows = leaks.rows_of(leaks.one_patients_charge)
    model = ihh.learn_export(rows, {"ignore": ["Patient ID"]})
    page = Page(model, rows, tmp_path, stand_in=ihh.synthesize(jax.random.key(0), model))
    assert f"{rows['Patient ID'].nunique()} real people" in page.text
    real, synthetic = re.search(r"per Patient ID row 1 ([\d.]+)% · ([\d.]+)%", page.text).groups()
    assert float(synthetic) == pytest.approx(float(real), abs=5)


def test_a_place_that_bears_a_persons_name_is_no_leak(tmp_path):
    rows = pd.DataFrame({"Neighbourhood": ["MARIA ORTIZ", "CENTRO", "PRAIA"] * 20})
    page = Page(ihh.learn_export(rows), rows, tmp_path)
    assert "MARIA ORTIZ" in page.text
    assert HOLDS not in page.failures


def test_a_curve_that_leaps_at_one_patients_charge_is_red(tmp_path):
    rows = leaks.rows_of(leaks.one_patients_charge)
    model = ihh.learn_export(rows)
    conditionals = model.plates.models["rows"].rows.conditionals
    low, high = np.array([[500, 1234.56, 1234.7], [1234.55, 1234.69, 2_500]])
    ranges = Ranges(0.01, low, high, np.array([50.0, 5, 95]), np.arange(3))
    conditionals["Charge"] = Conditional(Scale(ranges, 0, False))
    assert "with its own count, in Charge" in Page(model, rows, tmp_path).failures[HOLDS]
