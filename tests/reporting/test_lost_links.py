"""Reports on links that a straight line would miss, in few rows and in more than are compared."""

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests import planted
from tests.reporting.pages import Page

SIZES = [4_000, pytest.param(60_000, marks=pytest.mark.study)]
PAIRS = "Some pairs of columns are off"


@pytest.fixture(scope="module", params=SIZES)
def export(request):
    """The real rows, sorted, and their model. The days are spread over five years."""
    real = planted.visits(request.param, "sorted").drop(columns=["eye", "drug"])
    days = real.pop("day") + 365 * np.random.default_rng(0).integers(5, size=len(real))
    real["date"] = pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")
    return real, ihh.learn_export(real)


def test_a_stand_in_that_keeps_its_links_passes(export, tmp_path):
    real, model = export
    assert Page(model, real, tmp_path).failures == {}


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [("flu", "date, by month"), ("died", "age (far from its median)"), ("graft", "ward (burns)")],
)
def test_a_stand_in_that_lost_a_link_fails_by_its_columns(export, outcome, cause, tmp_path):
    real, model = export
    (rows,) = ihh.synthesize(jax.random.key(0), model).values()
    rows = rows.assign(**{outcome: np.random.default_rng(0).permutation(rows[outcome])})
    reason = Page(model, real, tmp_path, stand_in=rows.sort_values("ward")).failures[PAIRS]
    assert outcome in reason
    assert cause in reason


@pytest.mark.study
@pytest.mark.parametrize("n", [4_000, 60_000])
def test_real_rows_in_another_order_fail_as_copies(n, tmp_path):
    real = pd.DataFrame(np.random.default_rng(0).normal(size=(n, 8)).round(2)).add_prefix("x")
    failures = Page(ihh.learn_export(real), real, tmp_path, stand_in=real[::-1]).failures
    assert "Synthetic rows copy real ones" in failures


@pytest.mark.parametrize("n", SIZES)
def test_a_network_fails_only_if_it_lacks_a_link(n, tmp_path):
    real = planted.visits(n, "sorted")[["age", "died", "ward", "graft"]]
    assert Page(ihh.fit(real, "age -> died; ward -> graft"), real, tmp_path).failures == {}
    lacking = ihh.fit(real, "age -> died; ward; graft", spec={"roots": "independent"})
    failures = Page(lacking, real, tmp_path).failures
    assert "ward (burns) and graft" in failures[PAIRS]
    assert "graft" in failures["1 missing link"]
