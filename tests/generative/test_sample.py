import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from ihh_er.generative.kernels import thresholds
from tests import oracles
from tests.oracles import SEEDS, agreeing, assert_follows, from_tables, joint, random_network

KEY, N, MANY = jax.random.key(0), 40_000, 50_000


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_follow_the_numpyro_model(seed):
    net = random_network(seed)
    assert_follows(ihh.sample(KEY, net, N), joint(net))


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_follow_the_model_under_evidence_and_intervention(seed):
    net, rng = random_network(seed), np.random.default_rng(seed)
    for n in (N, N, MANY):
        one, several, done = rng.permutation(net.graph.nodes)[:3].tolist()
        do = {done: net.labels(done)[-1]} if rng.random() < 0.5 else {}
        cells = joint(net, tuple(do.items()))
        row = oracles.draw(cells, rng, 1).iloc[0]
        given = {one: row[one], several: [row[several], 0]}
        assert_follows(ihh.sample(KEY, net, n, given, do), agreeing(cells, given))


def test_a_label_of_probability_zero_has_no_integer_that_draws_it():
    for row in ([0, 0.5, 0.5], [0.1] * 10 + [0], [0.3, 0, 0, 0.7, 0], [0, 0, 1]):
        edges = np.concatenate([[0], thresholds(np.array(row)), [2**31]])
        widths = np.diff(edges.astype(np.int64))
        padded = np.pad(row, (0, len(widths) - len(row)))
        assert ((widths == 0) == (padded == 0)).all()
        np.testing.assert_allclose(widths / 2**31, padded, atol=1e-9)


def test_a_table_with_more_rows_than_a_code_can_count():
    rng = np.random.default_rng(0)
    table = np.eye(2)[rng.integers(2, size=(300, 300))]
    net = from_tables("a, b -> c", a=[1 / 300] * 300, b=[1 / 300] * 300, c=table)
    rows = ihh.sample(KEY, net, 1_000)
    assert (table[rows["a"], rows["b"], rows["c"]] == 1).all()
    np.testing.assert_allclose(ihh.log_prob(net, rows), -2 * np.log(300), rtol=1e-6)


def test_a_column_with_many_labels_is_drawn_rightly():
    net = from_tables("a; b", a=np.random.default_rng(0).dirichlet(np.ones(300)), b=[0.2, 0.8])
    assert_follows(ihh.sample(KEY, net, N), joint(net))


@pytest.mark.parametrize("most", [4, 9])
@pytest.mark.parametrize("n", [5_000, 100_000])
def test_columns_of_few_labels_are_drawn_rightly_beside_others_in_any_number_of_rows(most, n):
    shares = np.random.default_rng(0).dirichlet
    tables = {"b": shares([3] * 3, 2), "c": shares([3] * most, 3), "d": shares([3] * 2, most)}
    net = from_tables("a -> b -> c -> d", a=[0.3, 0.7], **tables)
    assert_follows(ihh.sample(KEY, net, n), joint(net))


def test_rare_evidence_needs_no_rejection():
    net = from_tables("A -> B", A=[1 - 1e-9, 1e-9], B=np.eye(2))
    assert ihh.sample(KEY, net, 100, given={"B": 1})["A"].tolist() == [1] * 100


def test_the_key_alone_decides_the_rows_also_under_jit_and_vmap():
    net = oracles.fit_normal(oracles.mixed_frame(3, 200), oracles.MIXED)

    def draw(key):
        return ihh.sample(key, net, 50, given={"z": 0.0})

    keys = jax.random.split(KEY, 3)
    mapped = jax.jit(jax.vmap(draw))(keys)  # first, so that a leaked tracer would show below
    for name, values in draw(keys[1]).items():
        np.testing.assert_allclose(mapped[name][1], values, rtol=1e-4, atol=1e-5)
    assert (mapped["x"][0] != mapped["x"][1]).all()
    assert (draw(jax.random.PRNGKey(0))["x"] == draw(KEY)["x"]).all()


@pytest.mark.parametrize("given", [{}, {"z": 1.0}, {"w": 9.0, "h": 1}, {"w": 0, "x": 0.5}])
def test_mixed_rows_have_the_exact_moments(given):
    net = oracles.mixed_network()
    rows = pd.DataFrame(ihh.sample(KEY, net, N, given))
    for name in rows:
        if name in given:
            assert (rows[name] == given[name]).all()
            continue
        found = [rows[name].mean(), rows[name].std()]
        if name in "gh":
            found = np.bincount(rows[name]) / N
        expected = oracles.mixed_answer(net, name, given)
        np.testing.assert_allclose(found, expected, rtol=0.06 if name == "w" else 0.02, atol=0.04)


def test_hidden_continuous_columns_keep_their_correlation():
    net, given = oracles.mixed_network(), {"z": 1.0, "g": 1, "h": 2}
    rows = ihh.sample(KEY, net, N, given)
    expected = oracles.mixture(net, given)[-1]["cov"][:2, :2]
    np.testing.assert_allclose(np.cov(rows["x"], rows["y"]), expected, rtol=0.05)


def test_a_variance_is_not_taken_for_an_sd():
    z = stats.zscore(np.linalg.qr(stats.zscore(np.random.default_rng(0).normal(size=(99, 2))))[0])
    frame = pd.DataFrame({"X": 4 * z[:, 0], "Y": 1 + 8 * z[:, 0] + 3 * z[:, 1]})
    net = oracles.fit_normal(frame, "X -> Y", prior=0)
    assert ihh.query(net, "Y").loc["sd", "value"] ** 2 == pytest.approx(73)
    assert ihh.sample(KEY, net, N)["Y"].var() == pytest.approx(73, rel=0.03)


def test_a_large_offset_keeps_its_sd():
    x = np.random.default_rng(0).normal(1e9, 1, 5_000)
    net = oracles.fit_normal(pd.DataFrame({"x": x, "y": x + x[::-1] - 1e9}), "x -> y")
    assert net.table("x")["sd"].item() == pytest.approx(1, abs=0.03)
    assert ihh.query(net, "x", {"y": 1e9}).loc["sd", "value"] == pytest.approx(0.707, abs=0.03)
    rows = ihh.sample(KEY, net, N)
    assert ihh.decode(net, rows)["x"].std() == pytest.approx(1, abs=0.03)
    assert ihh.log_prob(net, rows).mean() == pytest.approx(-np.log(2 * np.pi * np.e), abs=0.05)
    with pytest.raises(ihh.InputError, match="float32"):
        jax.jit(lambda key: ihh.sample(key, net, 5))(KEY)


def test_a_drawn_value_can_be_evidence_but_a_traced_one_cannot():
    net = oracles.mixed_network()

    def given_x(x):
        return ihh.sample(KEY, net, 2, given={"x": x})["x"]

    x = ihh.sample(KEY, net, 2)["x"][0]
    assert (given_x(x) == x).all()
    with pytest.raises(ihh.InputError, match="is traced"):
        jax.jit(given_x)(x)


@pytest.mark.parametrize(
    ("key", "n"), [(0, 5), (jax.random.split(KEY), 5), (KEY, -1), (KEY, 2.5), (KEY, 10**10)]
)
def test_bad_arguments_are_refused(key, n):
    with pytest.raises(ihh.InputError):
        ihh.sample(key, ihh.er.network(), n)


def test_codes_are_wide_enough_to_be_added_up():
    net = ihh.er.network()
    rows = ihh.sample(KEY, net, 200_000, given={"Day-of-Week": "Sun"})
    for own in (rows, ihh.encode(net, ihh.decode(net, rows))):
        assert {values.dtype.name for values in own.values()} == {"int32"}
    h = rows["Hospitalized"]
    assert h.cumsum()[-1] == h @ h == np.sum(np.asarray(h), dtype=np.int64) > 2**15


def test_the_verbs_work_under_strict_promotion_and_with_nans_trapped():
    for net in (oracles.mixed_network(), oracles.ward_network()):
        with jax.numpy_dtype_promotion("strict"), jax.debug_nans(True):
            rows = ihh.sample(KEY, net, 33)
            name = next(iter(rows))
            scores = ihh.log_prob(net, rows | {name: rows[name].at[0].set(-1)})
        assert np.isfinite(scores).all()
