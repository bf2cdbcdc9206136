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


def test_new_rows_may_bring_labels_values_and_blanks_that_are_new():
    frame = oracles.ward_frame(0, 3_000)
    is_early = (frame["site"] != "C") & (frame["age"] < 40)
    first = ihh.fit(frame[is_early], oracles.WARD, spec={"blanks": "state"})
    updated = ihh.update(first, frame[~is_early])
    assert_alike(updated, oracles.ward_network(), 0.5)
    rows = oracles.synthetic(updated)
    assert rows["age"].max() == 90
    assert rows["wait"].isna().groupby(rows["site"]).mean().round(1).tolist() == [0, 0, 1]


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
