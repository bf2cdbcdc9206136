import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests.reporting.pages import Page

VISITS = ["Visit ID", "MRN", "Arrival", "Wait", "Care", "Stay", "Disposition"]


def export(seed):
    tables = ihh.example_tables(2_000, seed)
    return {
        "patients": tables["patients"][["MRN", "Name", "Sex"]],
        "visits": tables["visits"][VISITS],
    }


@pytest.fixture(scope="module")
def real():
    """With one patient who has a label, a stay and a date that nobody else comes near."""
    tables = export(0)
    planted = ["Disposition", "Care", "Stay", "Wait", "Arrival"]
    tables["visits"].loc[1_999, planted] = [
        "Lighthouse",
        7_654,
        7_655,
        1,
        pd.Timestamp("2031-05-06"),
    ]
    return tables


@pytest.fixture(scope="module")
def model(real):
    return ihh.learn_export(real)


@pytest.fixture(scope="module")
def good(model, real, tmp_path_factory):
    return Page(model, real, tmp_path_factory.mktemp("good"))


@pytest.fixture
def stand_in(model):
    return {name: x.copy() for name, x in ihh.synthesize(jax.random.key(1), model).items()}


def test_a_good_stand_in_passes_every_check(good):
    assert good.failures == {}
    assert good.source.count('class="card good"') == 14
    assert not re.search(r'src=|url\(|href="[^#]|\bnan\b', good.source)
    assert set(re.findall('href="#(.*?)"', good.source)) <= set(
        re.findall('id="(.*?)"', good.source)
    )


def test_the_page_says_what_it_holds_and_holds_no_rare_value_or_identifier(good, real):
    assert good.text.startswith("This page holds summaries of the real data.")
    assert not re.search(
        r"Lighthouse|7,?65[45]|2031|Example Patient|M0\d{6}|\b500,?\d{3}", good.source
    )
    assert "Admitted" in good.text
    assert "Disposition Hidden: the rare labels of few people." in good.text
    assert not re.search(r"\b[0-4] (rare labels?|most extreme)", good.text)
    assert re.search("MRN Made up.* Name Replaced .* Care Limited", good.text)


def test_the_real_shares_are_those_of_the_rows(good, real):
    women = real["patients"]["Sex"].eq("F").mean()
    assert f"Sex F {women:.1%}" in good.text
    once = real["visits"]["MRN"].value_counts().eq(1).mean()
    shown = re.search(r"Rows of visits per patients row 1 ([\d.]+)%", good.text)
    assert float(shown[1]) == pytest.approx(100 * once, abs=0.05)


def test_a_broken_sum_fails_by_its_rule(model, real, stand_in, tmp_path):
    stand_in["visits"].loc[:9, "Stay"] += 1
    failures = Page(model, real, tmp_path, stand_in=stand_in).failures
    reason = failures.pop("Some rules are broken")
    assert re.match(r"(\w+) = \w+ [+-] .*: broken in 10 synthetic rows", reason)
    assert all(name in reason for name in ("Wait", "Care", "Stay"))
    assert failures == {}


def test_one_row_that_breaks_a_sum_passes_and_is_said(model, real, stand_in, tmp_path):
    stand_in["visits"].loc[0, "Stay"] += 1
    page = Page(model, real, tmp_path, stand_in=stand_in)
    assert page.failures == {}
    assert "with no more exceptions than real rows may have" in page.text


def test_a_rate_that_is_six_points_too_low_fails_by_its_column(tmp_path):
    rng = np.random.default_rng(0)
    died = np.where(rng.random(4_000) < 0.26, "Yes", "No")
    cohort = pd.DataFrame({"Ward": rng.choice(list("ABC"), 4_000), "Died": died})
    model = ihh.learn_export(cohort)
    (rows,) = ihh.synthesize(jax.random.key(0), model).values()
    rows.loc[rows.index[rows["Died"] == "Yes"][:240], "Died"] = "No"
    failures = Page(model, cohort, tmp_path, stand_in=rows).failures
    assert list(failures) == ["Some shares are off"]
    assert failures["Some shares are off"].startswith("Died, ")
    assert "Ward" not in failures["Some shares are off"]


def test_visits_that_are_shuffled_among_patients_fail_by_their_gaps(
    model, real, stand_in, tmp_path
):
    stand_in["visits"]["MRN"] = np.random.default_rng(0).permutation(stand_in["visits"]["MRN"])
    failures = Page(model, real, tmp_path, stand_in=stand_in).failures
    assert failures["Some counts or gaps are off"].startswith(
        "From the previous Arrival to Arrival"
    )
    assert not failures.keys() & {"Some shares are off", "The calendar is off"}


def test_the_detector_names_a_column_whose_digits_give_the_rows_away(
    model, real, stand_in, tmp_path
):
    visits = stand_in["visits"]
    visits["Wait"] = visits["Wait"] // 5 * 5 + 1
    visits["Stay"] = visits["Wait"] + visits["Care"]
    failures = Page(model, real, tmp_path, stand_in=stand_in).failures
    assert re.search("mostly by [^;]*Wait", failures["A detector can tell synthetic from real"])


def test_real_people_under_new_identifiers_fail_as_copies(model, real, tmp_path):
    copied = {name: x.assign(MRN=x["MRN"].str.replace("M0", "M9")) for name, x in real.items()}
    failures = Page(model, real, tmp_path, stand_in=copied).failures
    assert list(failures) == ["Some values are too extreme", "Synthetic people copy real ones"]
    assert failures["Synthetic people copy real ones"].startswith("100.0% of synthetic people")


@pytest.mark.parametrize("rows", [5, 12])
def test_a_tiny_file_says_what_was_not_checked_and_its_text_stays_text(rows, tmp_path):
    frame = pd.DataFrame({"<b>": ["<script>", "{{ 1 }}"] * 6, "Age": range(30, 42)})[:rows]
    page = Page(ihh.learn_export(frame), frame, tmp_path)
    assert "Not checked for copies" in page.text
    assert "<b>" in page.texts
    assert "script" not in page.tags
    assert not re.search(r"\bnan\b", page.source)


def test_leaving_out_what_only_three_people_have_is_no_fault(tmp_path):
    frame = pd.DataFrame({"Site": ["North", "South"] * 100, "Dose": [5.5, 7, 8] + [None] * 197})
    page = Page(ihh.learn_export(frame), frame, tmp_path)
    assert "Dose any value few · 0.0%" in page.text
    assert page.failures == {}


def test_the_page_of_an_unprotected_model_says_so_in_red(tmp_path):
    frame = ihh.example_export(50)[["Site", "Age"]]
    page = Page(ihh.learn_export(frame, {"min_people": 1}), frame, tmp_path)
    assert page.text.startswith("This page may show one person's values")
    assert "Protection is off" in page.failures


def test_the_commands_judge_the_stand_in_that_was_written(run):
    ihh.example_export(100)[["Site", "Age"]].to_csv("rows.csv", index=False)
    command = ["synthesize", "rows.csv", "-o", "out.csv", "-n", 77, "--model", "m.json", "--report"]
    assert "End the name in .html" in run(*command, "report.pdf", status=2).err
    assert not Path("out.csv").exists()
    run(*command, "first.html")
    run("report", "m.json", "rows.csv", "--stand-in", "out.csv", "-o", "second.html")
    first, second = (Path(name).read_text("utf-8") for name in ("first.html", "second.html"))
    assert "100 real rows with 77 synthetic ones" in first
    assert first == second
