"""From a file to synthetic rows, on the shapes that hospitals export."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ihh_er as ihh
from tests import oracles
from tests.oracles import synthetic

N = 2_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_ages_stay_whole_and_temperatures_in_tenths(rng):
    frame = pd.DataFrame({"age": rng.integers(91, size=N), "temp": rng.normal(37, 0.6, N).round(1)})
    rows = synthetic(ihh.learn(frame))
    assert set(rows["age"]) == set(range(91))
    assert set(rows["temp"]) <= set(frame["temp"])


def test_a_ceiling_and_a_share_of_blanks_are_kept(rng):
    spo2 = np.minimum(rng.normal(98, 3, N).round(), 100)
    frame = pd.DataFrame(
        {"spo2": spo2, "ward": rng.choice(["a", "b", None], N, p=[0.36, 0.35, 0.29])}
    )
    rows = synthetic(ihh.learn(frame))
    assert rows["spo2"].astype(float).max() == 100
    assert (rows["spo2"] == 100).mean() == pytest.approx((spo2 == 100).mean(), abs=0.01)
    assert rows["ward"].isna().mean() == pytest.approx(frame["ward"].isna().mean(), abs=0.01)


@pytest.mark.parametrize("make", [ihh.learn, lambda frame: ihh.fit(frame, "sex -> pregnant")])
def test_men_are_not_pregnant(rng, make):
    sex = rng.choice(["F", "M"], N)
    pregnant = np.where(sex == "F", rng.choice(["yes", "no"], N, p=[0.2, 0.8]), None)
    rows = synthetic(make(pd.DataFrame({"sex": sex, "pregnant": pregnant})))
    blank = rows["pregnant"].isna().groupby(rows["sex"]).mean()
    assert blank["M"] > 0.99 > 0.01 > blank["F"]


def test_a_skewed_pair_keeps_its_link_and_its_zeros(rng):
    cost = (rng.lognormal(5, 1, N) * (rng.random(N) > 0.69)).round(2)
    frame = pd.DataFrame({"cost": cost, "bill": (50 + 1.2 * cost + rng.normal(0, 4, N)).round(2)})
    rows = synthetic(ihh.learn(frame))
    assert rows["cost"].corr(rows["bill"]) > 0.9
    assert (rows["cost"] == 0).mean() == pytest.approx((cost == 0).mean(), abs=0.01)
    assert (rows.min() >= frame.min()).all()


def test_a_number_can_be_the_parent_of_an_outcome(rng):
    age = rng.integers(18, 95, N)
    frame = pd.DataFrame({"age": age, "died": (rng.random(N) < special.expit((age - 75) / 6)) * 1})
    rows = synthetic(ihh.fit(frame, "age -> died")).astype(int)
    found, real = (own.groupby(own["age"] >= 65)["died"].mean() for own in (rows, frame))
    np.testing.assert_allclose(found, real, atol=0.015)


def test_columns_come_out_in_the_files_order(run):
    frame = oracles.ward_frame(0, 1_000).iloc[:, ::-1]
    frame.to_csv("ward.csv", index=False)
    run("learn", "ward.csv", "-o", "model.json")
    assert any(family.tag == "regression" for family in ihh.load("model.json").families.values())
    net = ihh.load("model.json")
    assert net.graph.nodes != tuple(frame)
    assert list(synthetic(net)) == list(frame) == list(synthetic(ihh.fit(frame, oracles.WARD)))
    run("sample", "model.json", "-o", "rows.csv")
    rows = pd.read_csv("rows.csv")
    assert (list(rows), len(rows)) == (list(frame), len(frame))
    assert rows.dtypes["age"] == np.int64
    assert rows["wait"].dropna().equals(rows["wait"].dropna().round(1))
    assert rows["wait"].isna().groupby(rows["site"]).mean().round(1).tolist() == [0, 0, 1]


def test_a_code_is_drawn_only_with_its_own_text(rng):
    codes = rng.integers(60, size=N)
    frame = pd.DataFrame(
        {"dx": [f"K{i:02}" for i in codes], "text": [f"illness {i}" for i in codes]}
    )
    for net in (ihh.learn(frame), ihh.fit(frame, "dx -> text")):
        rows = synthetic(net).astype(str)
        assert set(rows.itertuples(index=False)) == set(frame.itertuples(index=False))
        assert np.isfinite(ihh.log_prob(net, frame.assign(text="illness 1"))).all()


def test_thousands_of_codes_are_modelled(rng):
    codes = np.append(np.arange(3_000), rng.zipf(1.3, 25_000) % 3_000)
    admitted = rng.random(len(codes)) < np.where(codes % 2, 0.7, 0.1)
    frame = pd.DataFrame({"icd": [f"A{i // 10:02}.{i % 10}" for i in codes], "admitted": admitted})
    rows = synthetic(ihh.learn(frame), 60_000)
    assert rows["icd"].nunique() > 2_500
    common = frame["icd"].value_counts().index[:10]
    found, real = (
        own["admitted"].astype(float).groupby(own["icd"].astype(str)).mean()[common]
        for own in (rows, frame)
    )
    np.testing.assert_allclose(found, real, atol=0.07)


def test_an_interaction_with_no_main_effect_is_kept(rng):
    x, group = rng.normal(size=N).round(2), rng.integers(2, size=N)
    frame = pd.DataFrame(
        {"x": x, "g": group, "y": (np.where(group, x, -x) + rng.normal(0, 0.5, N)).round(2)}
    )
    rows = synthetic(ihh.fit(frame, "x, g -> y")).astype(float)
    found = [own["x"].corr(own["y"]) for _, own in rows.groupby("g")]
    assert found[0] < -0.75 < 0.75 < found[1]


@pytest.mark.parametrize("make", [ihh.learn, lambda frame: ihh.fit(frame, "icd -> text, admitted")])
def test_thousands_of_codes_keep_their_texts(rng, make, tmp_path):
    codes = np.append(np.arange(4_000), rng.zipf(1.2, 30_000) % 4_000)
    frame = pd.DataFrame(
        {"icd": [f"A{i}.1" for i in codes], "text": [f"illness {i // 2}" for i in codes]}
    )
    frame["admitted"] = rng.random(len(frame)) < 0.3
    ihh.save(make(frame), tmp_path / "m.json")
    net = ihh.load(tmp_path / "m.json")
    assert (tmp_path / "m.json").stat().st_size < 1_000_000
    rows = synthetic(net, 2_000)
    assert set(zip(rows["icd"], rows["text"], strict=True)) <= set(
        zip(frame["icd"], frame["text"], strict=True)
    )
    np.testing.assert_allclose(
        oracles.compiled_scores(net, rows), ihh.log_prob(net, rows), atol=1e-4
    )
    assert set(synthetic(net, 500, given={"text": "illness 1"})["icd"]) == {"A2.1", "A3.1"}
    more = pd.DataFrame({"icd": ["Z9"], "text": ["new"], "admitted": [True]})
    if make is ihh.learn:
        with pytest.raises(ihh.InputError, match='"Z9" is a new label of "icd"'):
            ihh.update(net, more)
        more = more.assign(text="illness 0")
    else:
        assert ihh.update(net, more).table("text").loc["Z9"].item() == "new"
    with pytest.raises(ihh.InputError, match='"icd" fixes "text", and in the new rows it does not'):
        ihh.update(net, more.assign(icd="A2.1"))


def test_an_age_is_drawn_only_with_its_own_band(rng):
    age = rng.integers(90, size=N)
    rows = synthetic(
        ihh.learn(pd.DataFrame({"band": [f"{x // 20 * 20}+" for x in age], "age": age}))
    )
    assert rows["band"].astype(str).tolist() == [f"{x // 20 * 20:.0f}+" for x in rows["age"]]


def test_a_curve_along_a_sum_of_parents_is_kept(rng):
    x = rng.normal(size=(4_000, 3)).round(2)
    frame = pd.DataFrame(x, columns=list("abc"))
    frame["y"] = (x.sum(1) + np.sin(3 * x.sum(1)) + rng.normal(0, 0.2, len(x))).round(2)
    net = ihh.fit(frame, "a, b, c -> y")
    rows = synthetic(net, 5_000)
    total = rows[list("abc")].sum(axis=1)
    assert (rows["y"] - total - np.sin(3 * total)).abs().median() < 0.25
    np.testing.assert_allclose(
        oracles.compiled_scores(net, rows), ihh.log_prob(net, rows), atol=2e-3
    )
    assert net.families["y"].model.design.index
