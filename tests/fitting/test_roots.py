import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import ihh_er as ihh
from tests.oracles import assert_follows, blanked, joint, synthetic

INDEPENDENT = {"roots": "independent"}
ADMISSION = "Age, Site -> Admitted"
CHAIN = "a, b, c -> y"


def admissions(seed=0, n=6_000):
    """Age decides the site and admission. The site does nothing."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 90, n)
    site = np.where(rng.random(n) < special.expit((age - 54) / 8), "B", "A")
    admitted = rng.random(n) < special.expit((age - 60) / 15)
    return pd.DataFrame({"Age": age, "Site": site, "Admitted": admitted})


def chain(seed=0, n=4_000):
    """b follows a, and c follows b."""
    rng = np.random.default_rng(seed)
    a = rng.random(n) < 0.4
    b = rng.binomial(2, 0.2 + 0.6 * a)
    c = rng.random(n) < 0.15 + 0.35 * b
    y = rng.random(n) < 0.1 + 0.3 * a + 0.1 * b + 0.3 * c
    return pd.DataFrame({"a": a, "b": b, "c": c, "y": y}).astype(int)


@pytest.fixture(scope="module")
def linked():
    return ihh.fit(chain(), CHAIN, prior=1)


def pairs(net):
    return {"".join(sorted(link)) for link in net.links}


def test_a_crude_comparison_is_the_datas_and_adjusting_or_setting_is_as_without_links():
    frame = admissions()
    net, textbook = (ihh.fit(frame, ADMISSION, spec=spec) for spec in ({}, INDEPENDENT))
    shares = frame.groupby("Site")["Admitted"].mean()
    odds = shares / (1 - shares)

    def odds_ratio(net, **options):
        return ihh.compare(net, "Admitted", "Site", **options).loc["B", True, "odds ratio"]["value"]

    assert odds_ratio(net) == pytest.approx(odds["B"] / odds["A"], rel=0.03)
    assert odds_ratio(net) > 4 > 1.3 > odds_ratio(textbook)
    adjusted = odds_ratio(textbook, adjust="Age")
    assert odds_ratio(net, adjust="Age") == pytest.approx(adjusted, rel=0.01)
    for do in ({"Site": "B"}, {"Age": 80}):
        answers = (ihh.query(x, "Admitted", do=do) for x in (net, textbook))
        np.testing.assert_allclose(*answers, atol=0.005)
    assert net.graph == ihh.Graph(ADMISSION)
    assert 'roots = "independent"' in str(net)
    assert not textbook.links


@pytest.mark.parametrize("do", [{"a": 1}, {"b": 0}, {"c": 1}, {"a": 0, "b": 2}])
@pytest.mark.parametrize("given", [{}, {"y": 1}])
def test_under_do_the_other_roots_keep_their_joint(linked, do, given):
    assert pairs(linked) == {"ab", "bc"}
    cells = joint(linked).groupby(list("abc"), as_index=False)["p"].sum().assign(**do)
    cells = cells.merge(pd.DataFrame({"y": [0, 1]}), how="cross")
    cells["p"] *= linked.probabilities("y")[cells["a"], cells["b"], cells["c"], cells["y"]]
    cells = cells[cells["y"].isin(given.values())] if given else cells
    free = [name for name in "abcy" if name not in do | given]
    expected = cells.groupby(free)["p"].sum() / cells["p"].sum()
    np.testing.assert_allclose(ihh.query(linked, free, given, do)["probability"], expected, 1e-5)
    rows = ihh.sample(jax.random.key(0), linked, 20_000, given, do)
    assert list(rows) == list("abcy")
    assert_follows(rows, expected.reset_index())


def test_setting_one_root_leaves_a_linked_number_as_it_was():
    net = ihh.fit(blanked(admissions(n=2_000), 0.05), ADMISSION)
    assert net.links
    for name, do in (("Age", {"Site": "B"}), ("Site", {"Age": 85})):
        np.testing.assert_allclose(ihh.query(net, name, do=do), ihh.query(net, name), rtol=0.01)
    assert synthetic(net, do={"Age": 85})["Site"].eq("B").mean() == pytest.approx(0.5, abs=0.04)


def test_links_are_saved_pickled_updated_and_written_to_bif(linked, tmp_path):
    for name in ("m.json", "m.bif"):
        ihh.save(linked, tmp_path / name)
    assert ihh.load(tmp_path / "m.json") == pickle.loads(pickle.dumps(linked)) == linked
    assert ihh.load(tmp_path / "m.bif").graph == linked.graph.with_edges(linked.links)
    updated = ihh.update(linked, chain(1))
    both = ihh.fit(pd.concat([chain(), chain(1)]), linked.full_graph, prior=1)
    assert updated.links == linked.links
    for name in "abcy":
        np.testing.assert_allclose(updated.probabilities(name), both.probabilities(name))


def test_a_table_of_counts_and_rows_with_blanks_give_the_same_links():
    counted = chain().value_counts().reset_index()
    assert pairs(ihh.fit(counted, CHAIN, spec={"count": "count"})) == {"ab", "bc"}
    assert pairs(ihh.fit(blanked(chain(), 0.03), CHAIN, prior=1)) >= {"ab", "bc"}


def test_normal_columns_are_linked():
    rng = np.random.default_rng(0)
    g, x = rng.integers(0, 2, 2_000), rng.normal(size=2_000)
    frame = pd.DataFrame({"g": g, "x": x + g, "z": x + g + rng.normal(size=2_000)})
    frame["y"] = frame["x"] + frame["z"] + rng.normal(size=2_000)
    net = ihh.fit(frame, "g, x, z -> y", spec={"columns": {x: {"kind": "normal"} for x in "xyz"}})
    assert pairs(net) == {"gx", "xz"}
    assert ihh.query(net, "y").loc["sd", "value"] == pytest.approx(frame["y"].std(), rel=0.02)
    mean = ihh.query(net, "y", do={"x": 3}).loc["mean", "value"]
    assert mean == pytest.approx(3 + frame["z"].mean(), abs=0.15)


def unrelated(seed, n=300):
    rng = np.random.default_rng(seed)
    columns = {"a": rng.random(n) < 0.1, "b": rng.choice(list("xyz"), n), "c": rng.gamma(2, 9, n)}
    return pd.DataFrame(columns | {"d": [chr(64 + x) for x in rng.zipf(2, n).clip(max=26)]})


@pytest.mark.parametrize(
    ("rows", "spec"),
    [
        (unrelated, {}),
        (lambda seed: unrelated(seed).reset_index().loc[np.arange(3_000) % 300], {"unit": "index"}),
        (
            lambda seed: unrelated(seed).assign(
                w=np.random.default_rng(seed + 99).gamma(1, 1, 300)
            ),
            {"weight": "w"},
        ),
    ],
)
def test_independent_roots_are_seldom_linked(rows, spec):
    assert sum(bool(ihh.fit(rows(seed), "a; b; c; d", spec=spec).links) for seed in range(30)) <= 1
