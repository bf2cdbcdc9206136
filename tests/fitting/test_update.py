import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests import oracles

QUESTIONS = [
    ("pulse", {"site": "B"}),
    ("admitted", {"age": 70}),
    ("wait", {"admitted": "No"}),
    ("age", {}),
]


def assert_alike(updated, whole, tolerance):
    """To within this share of the whole fit's intervals, whose widths must match too."""
    for question in QUESTIONS:
        found, expected = (ihh.query(net, *question).iloc[0] for net in (updated, whole))
        width = expected["upper"] - expected["lower"]
        assert found.iloc[0] == pytest.approx(expected.iloc[0], abs=tolerance * width)
        assert found["upper"] - found["lower"] == pytest.approx(width, rel=0.3)


def test_an_updated_regression_is_close_to_a_fit_of_all_the_rows():
    frame = oracles.ward_frame(0, 3_000)
    updated = ihh.update(ihh.fit(frame[:1_500], oracles.WARD), frame[1_500:])
    assert_alike(updated, oracles.ward_network(), 0.25)
    assert (updated.reading.rows, updated.reading.blanks) == (
        3_000,
        {"wait": frame["wait"].isna().sum()},
    )
    assert ihh.query(updated, "age").loc["mean", "value"] == pytest.approx(frame["age"].mean())


def test_forty_updates_of_one_row_come_to_one_fit():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"Age": rng.integers(90, size=2_040)})
    frame["SBP"] = (100 + frame["Age"] / 2 + rng.normal(0, 12, 2_040)).round()
    net = ihh.fit(frame[:2_000], "Age -> SBP")
    for i in range(2_000, 2_040):
        net = ihh.update(net, frame[i : i + 1])
    whole = ihh.fit(frame, "Age -> SBP")
    for ages in ("<10", "[40, 50)", ">=80"):
        updated, fitted = (ihh.query(x, "SBP", {"Age": ages}).loc["mean"] for x in (net, whole))
        error = (fitted["upper"] - fitted["lower"]) / 3.92
        assert updated["value"] == pytest.approx(fitted["value"], abs=error / 2)
        assert updated["upper"] - updated["lower"] == pytest.approx(3.92 * error, rel=0.1)


def diagnoses(seed, n, labels):
    rng = np.random.default_rng(seed)
    dx, age = rng.permutation(n) % labels, rng.integers(18, 90, n)
    admitted = np.where(rng.random(n) < 0.05 + 0.2 * (dx % 2) + age / 900, "Yes", "No")
    return pd.DataFrame({"Dx": [f"Dx {i}" for i in dx], "Age": age, "Admitted": admitted})


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.study
def test_one_row_takes_no_more_memory_than_the_fit_of_ten_thousand_labels():
    frame = diagnoses(0, 30_000, 10_000)
    spec = {"columns": {"Dx": {"kind": "categorical"}}}
    net, of_fit = peak_memory(lambda: ihh.fit(frame, "Age -> Dx; Dx, Age -> Admitted", spec=spec))
    updated, of_update = peak_memory(lambda: ihh.update(net, frame[:1]))
    assert updated.rows == 30_001
    assert of_update < of_fit


def sepsis(frame):
    return frame[:500].assign(Dx="Sepsis", Admitted=["Yes"] * 412 + ["No"] * 88)


def test_a_new_diagnosis_among_hundreds_gets_its_own_rate():
    frame = diagnoses(0, 6_000, 300)
    net = ihh.update(ihh.fit(frame, "Dx, Age -> Admitted"), sepsis(frame))
    answer = ihh.query(net, "Admitted", {"Dx": "Sepsis"}).loc["Yes"]
    assert answer["probability"] == pytest.approx(0.824, abs=0.02)
    assert answer["lower"] < 0.824 < answer["upper"]


@pytest.mark.parametrize(("how", "labels"), [("fit", 20), ("learn", 20), ("learn", 300)])
def test_a_new_diagnosis_that_the_model_has_no_place_for_is_refused(how, labels):
    frame = diagnoses(0, 6_000, labels)
    net = ihh.learn(frame) if how == "learn" else ihh.fit(frame, "Dx, Age -> Admitted")
    with pytest.raises(ihh.InputError, match="Fit or learn again, on all of the data together"):
        ihh.update(net, sepsis(frame))


def test_a_new_rare_label_among_hundreds_is_like_the_other_rare_ones():
    frame = diagnoses(0, 6_000, 300)
    net = ihh.fit(frame, "Dx, Age -> Admitted")
    updated = ihh.update(net, frame[:2].assign(Dx="Dx 150 b"))
    for dx in ("Dx 3", "Dx 298"):
        answers = (ihh.query(x, "Admitted", {"Dx": dx}, level=None) for x in (net, updated))
        np.testing.assert_allclose(*answers, atol=0.005)
    answer = ihh.query(updated, "Admitted", {"Dx": "Dx 150 b"}).loc["Yes"]
    assert answer["lower"] < 0.15 < 0.3 < answer["upper"]


def test_many_values_beyond_the_earlier_ones_are_refused():
    frame = oracles.ward_frame(0, 3_000)
    net = ihh.fit(frame[frame["age"] < 40], oracles.WARD)
    with pytest.raises(ihh.InputError, match='cannot tell apart the values of "age" from 39 to 90'):
        ihh.update(net, frame[frame["age"] >= 40])


def test_a_new_label_of_a_regressions_parent_is_refused():
    frame = oracles.ward_frame(0, 3_000)
    net = ihh.fit(frame[frame["site"] != "C"], oracles.WARD)
    with pytest.raises(ihh.InputError, match='"site" has labels or blanks that are new'):
        ihh.update(net, frame[frame["site"] == "C"])


def test_a_regression_on_few_combinations_is_updated_from_its_counts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(200, 4)), columns=list("abcy"))
    updated, whole = (
        ihh.update(ihh.fit(frame[:90], "a, b, c -> y"), frame[90:]),
        ihh.fit(frame, "a, b, c -> y"),
    )
    pd.testing.assert_frame_equal(updated.counts("y"), whole.counts("y"))
    pd.testing.assert_frame_equal(updated.table("y"), whole.table("y"), atol=0.01)


def test_blanks_in_the_new_rows_are_filled_through_a_regression():
    frame = oracles.ward_frame(0, 2_000)[["age", "admitted"]]
    holed = oracles.blanked(frame[1_000:], 0.2)
    updated = ihh.update(ihh.fit(frame[:1_000], "age -> admitted"), holed)
    whole = ihh.fit([frame[:1_000], holed], "age -> admitted")
    np.testing.assert_allclose(
        *(ihh.query(net, "admitted", {"age": 60}) for net in (updated, whole)), atol=0.015
    )
