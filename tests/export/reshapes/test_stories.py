"""What a researcher would ask across an export's tables has the same answer in its stand-in."""

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.export.learn import learn_contents
from ihh_er.guess.export import guessed
from ihh_er.reporting.stand_in.audit import audit
from tests.export.reshapes import practice
from tests.export.reshapes.practice import THYROID, UNITS, WORMS

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def learned():
    real = practice.practice(800)
    layout, (contents,) = guessed(real, None, None).laid_out()
    return real, contents, learn_contents(layout, [contents])


@pytest.fixture(scope="module")
def both(learned):
    return learned[0], ihh.synthesize(KEY, learned[2], 6_000)


def has(tables, name, column, label):
    rows = tables[name]
    return tables["stays"]["stay_id"].isin(rows["stay_id"][rows[column] == label])


def of_stays(tables, assay):
    results = tables["assays"].query("assay == @assay").groupby("stay_id")["result"].mean()
    return tables["stays"]["stay_id"].map(results)


def at_next_stay(tables, values):
    stays = tables["stays"].sort_values("came")
    return values[stays.index].groupby(stays["pet_id"]).shift(-1)


def given(tables, treatment, finding):
    is_given = has(tables, "doses", "treatment", treatment)
    return is_given.groupby(has(tables, "findings", "finding", finding)).mean().tolist()


def found_again(tables):
    is_found = has(tables, "findings", "finding", THYROID)
    return at_next_stay(tables, is_found * 1.0)[is_found].mean()


def persistence(tables):
    levels = np.log(of_stays(tables, "ALT"))
    return levels.corr(at_next_stay(tables, levels))


def raised_by_thyroid(tables):
    is_found = has(tables, "findings", "finding", THYROID)
    return of_stays(tables, "T4").groupby(is_found).mean().diff().iloc[-1]


FIGURES = {
    "a treatment follows its finding": (lambda t: given(t, "Methimazole", THYROID), 0.06),
    "so does another": (lambda t: given(t, "Fenbendazole", WORMS), 0.06),
    "a finding comes again": (found_again, 0.06),
    "a result follows a finding": (raised_by_thyroid, 4),
    "a result persists": (persistence, 0.08),
    "a group of codes": (lambda t: t["findings"]["finding"].str.startswith("B").mean(), 0.02),
    "results with no stay": (lambda t: t["assays"]["stay_id"].isna().mean(), 0.03),
    "doses for each stay": (lambda t: len(t["doses"]) / len(t["stays"]), 0.15),
    "infected stays": (lambda t: t["stays"]["infected"].eq("Y").mean(), 0.03),
}


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_across_tables_is_kept(both, name):
    figure, tolerance = FIGURES[name]
    assert figure(both[1]) == pytest.approx(figure(both[0]), abs=tolerance)


def test_each_assay_has_its_own_scale_and_unit_even_if_it_is_rare(both):
    real, drawn = (t["assays"].groupby("assay")["result"].median() for t in both)
    assert drawn.to_dict() == pytest.approx(real.to_dict(), rel=0.1)
    assays = both[1]["assays"]
    assert assays["unit"].tolist() == assays["assay"].map(UNITS).tolist()


def test_a_result_is_within_the_stay_that_it_names(both):
    rows = both[1]["assays"].dropna().merge(both[1]["stays"], on="stay_id")
    assert len(rows) > 5_000
    assert (rows["pet_id_x"] == rows["pet_id_y"]).all()
    assert rows["taken"].between(rows["came"], rows["left"]).all()


def test_what_never_repeats_does_not(both):
    tables = both[1]
    assert not tables["findings"].duplicated().any()
    assert not tables["assays"].duplicated(["pet_id", "taken", "assay"]).any()
    assert not tables["doses"].duplicated(["stay_id", "day", "treatment"]).any()
    assert tables["doses"].duplicated(["stay_id", "treatment"]).mean() > 0.4


def test_a_total_and_an_any_agree_with_their_rows_and_keep_the_size_and_the_limits(both):
    real, tables = both
    stays, fees = tables["stays"], tables["doses"].groupby("stay_id")["fee"].sum()
    assert stays["bill"].tolist() == stays["stay_id"].map(fees).fillna(0).tolist()
    assert stays["infected"].eq("Y").tolist() == has(tables, "swabs", "growth", "pure").tolist()
    assert stays["bill"].max() <= real["stays"].groupby("pet_id")["bill"].max().nlargest(5).min()
    assert len(tables["pets"]) == 6_000


def test_rules_name_the_layouts_plates_and_mark_its_rows(learned):
    _, contents, model = learned
    rules = model.rules()
    assert "bill = the sum of fee over its rows in doses" in [rule.words for rule in rules]
    values, parent = contents["stays"]
    changed = values | {"bill": values["bill"] + (np.arange(len(parent)) == 7)}
    broken = model.broken(contents | {"stays": contents["stays"]._replace(values=changed)})
    assert [len(x) for x in broken] == [len(contents[rule.plate].parent) for rule in rules]
    assert [
        np.flatnonzero(x).tolist() for x, y in zip(broken, rules, strict=True) if "bill" in y.words
    ] == [[7]]


def test_the_audit_finds_nothing_and_a_saved_model_draws_the_same(learned, tmp_path):
    _, contents, model = learned
    assert audit(model, [contents]) == {}
    ihh.save(model, tmp_path / "model.json")
    first, second = (ihh.synthesize(KEY, x, 50) for x in (model, ihh.load(tmp_path / "model.json")))
    assert all(first[name].equals(second[name]) for name in first)


def test_people_score_lower_once_their_findings_are_dealt_to_other_stays(learned):
    real, _, model = learned
    stays = real["stays"].sort_values("stay_id")
    other = dict(zip(stays["stay_id"], np.roll(stays["stay_id"], 1), strict=True))
    findings = real["findings"].assign(stay_id=real["findings"]["stay_id"].map(other))
    scores, dealt = (ihh.log_prob(model, x) for x in (real, real | {"findings": findings}))
    assert np.isfinite(dealt).all()
    assert (scores - dealt).mean() > 1


def test_codes_in_columns_fill_from_the_left_go_together_and_never_repeat(drawn):
    real = practice.claims(1_500)
    rows = drawn(real, n=4_000)[1].filter(like="code")
    codes = rows.stack().dropna()
    assert not (rows.isna().to_numpy()[:, :-1] & rows.notna().to_numpy()[:, 1:]).any()
    assert not codes[codes != "Other (rare)"].droplevel(1).reset_index().duplicated().any()
    shares = [x.eq("A2").any(axis=1)[x.eq("A1").any(axis=1)].mean() for x in (real, rows)]
    assert shares[1] == pytest.approx(shares[0], abs=0.08)


def test_a_place_and_a_year_come_once_unless_more_rows_are_asked_for(drawn):
    model, rows = drawn(practice.rates())
    assert len(rows) == len(rows.drop_duplicates(["region", "year"])) == 120
    assert len(ihh.synthesize(KEY, model, 300)["rows"]) == 300


def test_one_series_has_each_date_once_and_steps_of_the_real_size(drawn):
    real = practice.census(730)
    rows = drawn(real)[1].sort_values("date")
    assert rows["date"].is_unique
    assert len(rows) > 700
    assert rows["beds"].diff().std() == pytest.approx(real["beds"].diff().std(), rel=0.3)


@pytest.mark.parametrize("is_a_panel", [True, False])
def test_a_rare_test_keeps_its_scale_beside_two_that_copy_each_other(drawn, is_a_panel):
    rng, n = np.random.default_rng(0), 900
    hours, level = rng.integers(0, 20_000, n), rng.normal(37, 4, n).round(1)
    tests = {
        "A": level,
        "B": level,
        "C": np.where(rng.random(n) < 0.04, rng.normal(3, 0.3, n), np.nan),
    }
    real = pd.concat(
        pd.DataFrame(
            {
                "Patient ID": 5_000 + np.arange(n) // 3,
                "Time": pd.Timestamp("2022") + pd.to_timedelta(hours + i * (not is_a_panel), "h"),
                "Test": name,
                "Value": values.round(1),
            }
        )
        for i, (name, values) in enumerate(tests.items())
    ).dropna()
    medians = [x.groupby("Test")["Value"].median().to_dict() for x in (real, drawn(real)[1])]
    assert medians[1] == pytest.approx(medians[0], rel=0.1)


def test_a_declared_combination_does_not_repeat_though_the_rows_are_too_few_to_show_it():
    rng = np.random.default_rng(0)
    real = pd.DataFrame(
        [
            (8_000 + person, side)
            for person in range(30)
            for side in rng.permutation(["L", "R"])[: 1 + person % 2]
        ],
        columns=["Patient ID", "Eye"],
    )
    model = ihh.learn_export(real, {"unique": [["Patient ID", "Eye"]]})
    rows = ihh.synthesize(KEY, model, 2_000)["rows"]
    assert not rows.duplicated().any()
    assert len(rows) == pytest.approx(3_000, rel=0.1)


def test_a_declared_combination_does_not_repeat_between_people_either():
    rng = np.random.default_rng(0)
    day, bed = np.divmod(rng.choice(4_000, 600, replace=False), 10)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    real = pd.DataFrame({"MRN": 70_000 + np.arange(600) // 2, "Day": days, "Bed": bed})
    spec = {"columns": {"Bed": {"kind": "categorical"}}}
    free, declared = (
        ihh.synthesize(KEY, ihh.learn_export(real, spec | more))["rows"]
        for more in ({}, {"unique": [["Day", "Bed"]]})
    )
    assert free.duplicated(["Day", "Bed"]).any()
    assert not declared.duplicated(["Day", "Bed"]).any()
    assert len(declared) == pytest.approx(600, rel=0.15)


@pytest.mark.study
def test_ten_thousand_codes_keep_the_story():
    real = practice.practice(20_000, codes=10_000)
    tables = ihh.synthesize(KEY, ihh.learn_export(real))
    assert tables["findings"]["finding"].nunique() > 8_000
    assert given(tables, "Methimazole", THYROID) == pytest.approx(
        given(real, "Methimazole", THYROID), abs=0.03
    )


def test_a_flag_follows_its_result_and_a_range_that_differs_between_people(drawn):
    rng, n = np.random.default_rng(0), 1_500
    top, result = rng.choice([97, 104, 118, 133], n), rng.normal(100, 15, n).round()
    flag = np.where(result > top, "HIGH", "NORMAL")
    rows = drawn(pd.DataFrame({"Result": result, "Top": top, "Flag": flag}), n=5_000)[1]
    assert np.mean((rows["Result"] > rows["Top"]) == (rows["Flag"] == "HIGH")) > 0.995


def test_full_columns_of_one_list_of_codes_each_keep_their_own_links(drawn):
    rng, n = np.random.default_rng(0), 1_500
    real = pd.DataFrame({"age": rng.integers(20, 90, n)})
    first = (real["age"] - 20) // 10
    for i, name in enumerate(["on arrival", "on the ward", "at discharge"]):
        real[name] = np.array([*"ABCDEFG"])[(first + 2 * i) % 7]
    rows = drawn(real)[1]
    ages = [x.groupby("at discharge")["age"].mean() for x in (real, rows)]
    np.testing.assert_allclose(*ages, atol=2)
