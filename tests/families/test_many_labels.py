"""Tables of many labels: a small group's share of them, and code lists with a placeholder."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from tests import oracles


def sites(seed, n=10_000):
    rng = np.random.default_rng(seed)
    site = np.where(np.arange(n) < 102, "Small", rng.choice(["North", "South"], n))
    return pd.DataFrame({"Site": site, "Dx": rng.choice([f"Dx {i}" for i in range(100)], n)})


def test_a_label_that_a_small_site_lacks_is_not_thought_impossible_there():
    answers = (
        ihh.query(ihh.fit(sites(i), "Site -> Dx"), "Dx", {"Site": "Small"}) for i in range(5)
    )
    answer = pd.concat(answers)
    assert ((answer["lower"] < 0.01) & (answer["upper"] > 0.01)).mean() > 0.93


def test_a_prior_that_is_given_is_spread_evenly():
    frame = sites(0)
    counts = pd.crosstab(frame["Site"], frame["Dx"]).loc["Small"]
    answer = ihh.query(ihh.fit(frame, "Site -> Dx", prior=1), "Dx", {"Site": "Small"}, level=None)
    np.testing.assert_allclose(answer["probability"][counts.index], (counts + 0.01) / 103)


@pytest.mark.parametrize("concentration", [0.7, 6])
def test_the_pseudo_rows_are_about_those_that_the_groups_were_drawn_with(concentration, tmp_path):
    rng = np.random.default_rng(0)
    shares = stats.dirichlet(np.full(12, concentration / 12)).rvs(60, rng)
    rows = [(f"S{i}", f"D{j}") for i, p in enumerate(shares) for j in rng.choice(12, 200, p=p)]
    frame = pd.DataFrame(rows, columns=["Site", "Dx"]).sample(frac=1, random_state=0)
    net = ihh.fit(frame, "Site -> Dx")
    assert net.families["Dx"].prior == pytest.approx(concentration, rel=0.2)
    assert ihh.update(ihh.fit(frame[:9_000], "Site -> Dx"), frame[9_000:]).families == net.families
    ihh.save(net, tmp_path / "m.json")
    assert ihh.load(tmp_path / "m.json") == net


@pytest.mark.parametrize("how", ["fit", "learn"])
def test_a_product_fixes_its_drug_but_for_a_placeholder(how):
    rng, n = np.random.default_rng(0), 3_000
    product = rng.choice(500, n, p=(weights := 1 / np.arange(5, 505)) / weights.sum())
    drug = rng.integers(400, size=500)[product]
    product = np.where(rng.random(n) < 0.05, "0", [f"P{i}" for i in product])
    frame = pd.DataFrame({"Product": product, "Drug": [f"D{i}" for i in drug]})
    net = ihh.learn(frame) if how == "learn" else ihh.fit(frame, "Product -> Drug")
    rows = oracles.synthetic(net)
    real, drawn = (x["Product"].astype(str) + x["Drug"].astype(str) for x in (frame, rows))
    assert drawn.isin(real).mean() > 0.98
    assert rows["Drug"][rows["Product"] == "0"].nunique() > 50


def test_a_share_behind_a_table_of_a_million_cells_is_answered_without_drawing_them_all():
    rng, n, k = np.random.default_rng(0), 30_000, 1_000
    dx = rng.integers(k, size=n)
    drug = rng.integers(k, size=(k, 3))[dx, rng.integers(3, size=n)]
    is_admitted = rng.random(n) < rng.beta(2, 8, k)[drug]
    frame = pd.DataFrame({"Dx": dx, "Drug": drug, "Admitted": is_admitted})
    spec = {"columns": {name: {"kind": "categorical"} for name in ("Dx", "Drug")}}
    net = ihh.fit(frame, "Dx -> Drug -> Admitted", spec=spec)
    tracemalloc.start()
    _, lower, upper = ihh.query(net, "Admitted").loc[True]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 8 * k**2  # twenty copies of the table, where an interval has 400 draws
    counted = stats.binomtest(is_admitted.sum(), n).proportion_ci()
    assert lower < is_admitted.mean() < upper
    assert 0.9 < (upper - lower) / (counted.high - counted.low) < 1.5


def test_an_answer_by_sampling_has_the_error_of_the_tables_row_that_it_rests_on():
    rng, n = np.random.default_rng(0), 400
    frame = pd.DataFrame(rng.integers(90, size=(n, 4)), columns=[*"abcd"])
    frame["Site"] = rng.choice(["North", "South"], n, p=[0.8, 0.2])
    frame["Dx"] = np.where(rng.random(n) < 0.3, "Flu", "Other")
    frame["Score"] = np.where(frame["Dx"] == "Flu", "High", "Low")
    net = ihh.fit(frame, "Site -> Dx; a, b, c, d, Dx -> Score")
    answer = ihh.query(net, "Score", {"Site": "South"})
    assert "weighted samples" in answer.attrs["notes"][0]
    south = frame["Dx"][frame["Site"] == "South"] == "Flu"
    counted = stats.beta(south.sum() + 0.5, (~south).sum() + 0.5).interval(0.95)
    assert np.ptp(answer.loc["High"].iloc[1:]) == pytest.approx(np.ptp(counted), rel=0.15)
