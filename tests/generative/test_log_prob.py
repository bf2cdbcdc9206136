import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import compute_log_probs, log_density

import ihh_er as ihh
from tests import oracles
from tests.oracles import SEEDS, agreeing, blanked, from_tables, joint, random_network

M = from_tables("a -> b", a=[0.2, 0.8], b=[[0.9, 0.1], [0.3, 0.7]])


@pytest.mark.parametrize("seed", SEEDS)
def test_every_cell_scores_as_in_the_numpyro_model(seed):
    net = random_network(seed)
    cells = joint(net)
    codes = {name: cells[name].to_numpy() for name in net.nodes}
    for rows in (codes, cells):
        np.testing.assert_allclose(np.exp(ihh.log_prob(net, rows)), cells["p"], rtol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_blanks_and_absent_columns_are_summed_out(seed):
    net = random_network(seed)
    cells = joint(net)
    frame = blanked(cells.sample(30, replace=True, random_state=seed).iloc[:, 1:-1], 0.4)
    expected = [agreeing(cells, row.dropna())["p"].sum() for _, row in frame.iterrows()]
    codes = ihh.encode(net, frame)
    compiled = jax.jit(lambda rows: ihh.log_prob(net, rows))
    for scores in (ihh.log_prob(net, frame), ihh.log_prob(net, codes), compiled(codes)):
        np.testing.assert_allclose(np.exp(scores), expected, rtol=1e-4)


def test_a_blank_is_not_scored_as_certain():
    frame = pd.DataFrame({"a": [None, None], "b": [0, None]})
    assert ihh.log_prob(M, frame).tolist() == pytest.approx([np.log(0.42), 0])
    mapped = jax.vmap(lambda b: ihh.log_prob(M, {"b": b}))(jnp.array([0, -1]))
    assert mapped.tolist() == pytest.approx([np.log(0.42), 0], abs=1e-6)


@pytest.mark.parametrize("code", [2, 99, -2, 2**32])
def test_a_code_out_of_range_raises(code):
    with pytest.raises(ihh.InputError, match=f'Row 1, column "a": {code} is not a code'):
        ihh.log_prob(M, {"a": [0, code], "b": 0})


def test_under_jit_a_code_out_of_range_scores_minus_infinity():
    scores = jax.jit(lambda a: ihh.log_prob(M, {"a": a, "b": 0}))(jnp.array([0, 2, -2]))
    assert scores.tolist() == pytest.approx([np.log(0.18), -np.inf, -np.inf])


def test_constant_rows_can_be_scored_inside_jit():
    scaled = jax.jit(lambda x: x * ihh.log_prob(M, {"a": np.array([0, 1]), "b": 0}))(2.0)
    np.testing.assert_allclose(scaled, 2 * np.log([0.18, 0.24]), rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": ["x"]}, "integer codes"),
        ({"a": [0.5]}, "integer codes"),
        ({"c": [0]}, "not a column"),
        ({"a": [0, 1], "b": [0, 1, 0]}, "do not broadcast"),
        (pd.DataFrame({"c": [0]}), 'no column "a"'),
    ],
)
def test_rows_that_are_not_the_networks_are_refused(rows, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.log_prob(M, rows)


def test_mixed_rows_score_as_in_scipy_whatever_is_blank():
    net, frame = oracles.mixed_network(), oracles.mixed_frame(5, 60)
    for rows in (frame, blanked(frame, 0.4)):
        parts = [oracles.mixture(net, row.dropna().to_dict()) for _, row in rows.iterrows()]
        expected = np.log([sum(part["p"] for part in own) for own in parts])
        np.testing.assert_allclose(ihh.log_prob(net, rows), expected, atol=1e-9)
        np.testing.assert_allclose(ihh.log_prob(net, ihh.encode(net, rows)), expected, atol=1e-4)
    total = log_density(ihh.numpyro_model(net), (ihh.encode(net, frame),), {}, {})[0]
    assert total == pytest.approx(ihh.log_prob(net, frame).sum(), rel=1e-5)
    assert ihh.log_prob(net, frame.assign(w=-1.0)).max() == -np.inf


def test_the_score_has_a_gradient_in_a_continuous_value():
    net, row = oracles.mixed_network(), {"g": 0, "h": 0, "x": 0.0, "y": 0.0, "w": 1.0}
    z = net.table("z").iloc[0]
    slope = jax.grad(lambda value: ihh.log_prob(net, row | {"z": value}))(1.0)
    assert slope == pytest.approx((z["intercept"] - 1) / z["sd"] ** 2, rel=1e-4)
    for lacking in ({}, row | {"h": -1}):
        assert np.isnan(jax.grad(lambda z, rest=lacking: ihh.log_prob(net, rest | {"z": z}))(1.0))


def test_no_rows_get_no_scores():
    net = oracles.mixed_network()
    assert ihh.log_prob(net, ihh.sample(jax.random.key(0), net, 0)).shape == (0,)
    assert ihh.log_prob(net, {"w": np.zeros(0)}).shape == (0,)


def test_the_number_of_a_blank_state_is_not_a_code():
    frame = pd.DataFrame({"a": ["x", "y", "y", None] * 10})
    net = ihh.fit(frame, "a", spec={"blanks": "state"}, prior=0)
    np.testing.assert_allclose(
        np.exp(ihh.log_prob(net, {"a": [0, 1, -1]})), [0.25, 0.5, 0.25], 1e-6
    )
    with pytest.raises(ihh.InputError, match="2 is not a code"):
        ihh.log_prob(net, {"a": [0, 2]})


def test_many_rows_of_numbers_and_regressions_score_as_in_the_numpyro_model():
    net = oracles.ward_network()
    rows = ihh.encode(net, oracles.ward_frame(1, 1_100))
    rows["age"][:2] = -3, 120  # outside every range
    model = ihh.numpyro_model(net)
    expected = jax.jit(lambda x: sum(compute_log_probs(model, (x,), {}, {}, False)[0].values()))
    for scores in (ihh.log_prob(net, rows), jax.jit(lambda x: ihh.log_prob(net, x))(rows)):
        np.testing.assert_allclose(scores, expected(rows), rtol=1e-5)


def test_a_network_of_many_tables_scores_as_the_sum_of_their_cells():
    rng = np.random.default_rng(0)
    graph = oracles.random_graph(rng, 40)
    sizes = {name: rng.integers(1, 6) for name in graph.nodes}
    tables = {
        name: rng.dirichlet(np.ones(size), [sizes[parent] for parent in graph.parents(name)])
        for name, size in sizes.items()
    }
    rows = {name: rng.integers(size, size=50) for name, size in sizes.items()}
    cells = (tables[x][*(rows[own] for own in (*graph.parents(x), x))] for x in sizes)
    scores = ihh.log_prob(from_tables(graph, **tables), rows)
    np.testing.assert_allclose(scores, sum(map(np.log, cells)), rtol=1e-5)
