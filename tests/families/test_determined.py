"""Questions about a description that thousands of codes determine, checked on the raw rows."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

CODES, ROWS = 8_000, 60_000


@pytest.fixture(scope="module")
def visits():
    """Ten codes have half of the rows, and their own rate of admission. Two share a title."""
    rng = np.random.default_rng(0)
    code = rng.integers(np.where(rng.random(ROWS) < 0.5, 10, CODES))
    code[:CODES] = np.arange(CODES)
    is_admitted = rng.random(ROWS) < np.where(code < 5, 0.8, 0.2)
    return pd.DataFrame(
        {
            "code": [f"C{i}" for i in code],
            "title": [f"Title {max(i, 1)}" for i in code],
            "admitted": np.where(is_admitted, "Y", "N"),
        }
    )


@pytest.fixture(scope="module", params=["code", "title"], ids="admitted given {}".format)
def net(request, visits):
    spec = {"columns": {name: {"kind": "categorical"} for name in ("code", "title")}}
    return ihh.fit(visits, f"code -> title; {request.param} -> admitted", spec=spec)


def test_the_shares_of_a_description_are_those_of_the_rows(net, visits):
    shares = ihh.query(net, "title")["probability"]
    observed = visits["title"].value_counts(normalize=True)[shares.index]
    np.testing.assert_allclose(shares, observed, rtol=0.02, atol=1 / ROWS)


def test_a_code_gives_its_description_and_a_description_its_codes(net, visits):
    title = ihh.query(net, "title", {"code": "C7000"})["probability"]
    assert title["Title 7000"] == pytest.approx(1, abs=1e-4)
    codes = ihh.query(net, "code", {"title": "Title 1"})["probability"]
    observed = visits["code"][visits["title"] == "Title 1"].value_counts(normalize=True)
    np.testing.assert_allclose(codes[observed.index], observed, atol=0.001)


def test_a_rate_by_a_description_or_given_one_is_that_of_the_rows(net, visits):
    common = [f"Title {i}" for i in range(1, 10)]
    observed = visits["admitted"].eq("Y").groupby(visits["title"]).mean()
    rates = ihh.query(net, "admitted", by="title")["probability"].xs("Y", level="admitted")
    assert len(rates) == CODES - 1
    np.testing.assert_allclose(rates[common], observed[common], atol=0.02)
    given = ihh.query(net, "admitted", {"title": "Title 1"})["probability"]
    assert given["Y"] == pytest.approx(rates["Title 1"])


def test_a_description_given_a_later_column_is_that_of_the_rows(net, visits):
    shares = ihh.query(net, "title", {"admitted": "Y"})["probability"]
    observed = visits["title"][visits["admitted"] == "Y"].value_counts(normalize=True)
    np.testing.assert_allclose(shares[observed.index], observed, atol=0.005)
