import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import special

import ihh_er as ihh
from tests import oracles

N = 400
CHAIN = oracles.from_tables("a -> b", a=[0.5, 0.5], b=[[0.5, 0.5], [0.5, 0.5]])


def no_yes(p):
    return np.stack([1 - p, p], -1)


def assert_summarizes(answer, draws, atol=1e-9):
    """The interval is that of the draws, up to the gap between two neighbouring ones."""
    ordered = np.sort(draws)
    assert ordered[N // 40 - 2] - atol <= answer["lower"] <= ordered[N // 40 + 1] + atol
    assert ordered[-N // 40 - 2] - atol <= answer["upper"] <= ordered[-N // 40 + 1] + atol


def chain_draws():
    """P(b = 1) is nearly 0.2 in each draw, though its two factors vary far more."""
    rng = np.random.default_rng(0)
    a = rng.uniform(0.54, 0.66, N)
    b = np.column_stack([np.zeros(N), rng.normal(0.2, 0.002, N) / a])
    return {"a.table": no_yes(a), "b.table": no_yes(b)}


def test_intervals_keep_the_correlation_between_tables():
    draws = chain_draws()
    net, a, b = ihh.with_posterior(CHAIN, draws), draws["a.table"], draws["b.table"]
    assert_summarizes(ihh.query(net, "b").loc[1], a[:, 1] * b[:, 1, 1])
    difference = ihh.compare(net, "b", by="a").loc[1, 1, "difference"]
    assert_summarizes(difference, b[:, 1, 1])
    assert difference["value"] == pytest.approx(b[:, 1, 1].mean())


def test_a_column_without_draws_keeps_its_posterior(er_frame):
    fitted = ihh.fit(oracles.blanked(er_frame[:300], 0.1))
    net = ihh.with_posterior(fitted, {"Antibiotics.table": np.full((N, 5, 2, 2), 0.5), "mu": 0})
    assert ihh.query(net, "Antibiotics").to_numpy() == pytest.approx(0.5)
    assert ihh.query(net, "Hospitalized").equals(ihh.query(fitted, "Hospitalized"))


def test_a_learned_networks_intervals_come_from_the_draws(er_frame):
    draws = np.random.default_rng(0).dirichlet(np.ones(7), N)
    net = ihh.learn(er_frame[["Day-of-Week"]])
    net = ihh.with_posterior(net, {"Day-of-Week.table": draws})
    assert_summarizes(ihh.query(net, "Day-of-Week").loc["Monday"], draws[:, 0])


def test_draws_for_one_column_of_a_learned_network_leave_the_other_intervals_alone(er_frame):
    learned = ihh.learn(er_frame, tiers=[[name] for name in er_frame.columns[1:]])
    noise = np.random.default_rng(0).dirichlet(np.full(7, 50), N)
    draws = learned.table("Day-of-Week").to_numpy() + noise - noise.mean(0)  # the same estimate
    net = ihh.with_posterior(learned, {"Day-of-Week.table": draws})
    assert_summarizes(ihh.query(net, "Day-of-Week").loc["Monday"], draws[:, 0])
    for target, given in (("Hospitalized", "Condition"), ("Antibiotics", "Hospitalized")):
        evidence = {given: learned.labels(given)[1]}
        before, after = (ihh.query(x, target, evidence) for x in (learned, net))
        np.testing.assert_allclose(after, before, atol=1e-9)


def line_draws():
    rng = np.random.default_rng(0)
    return {
        "w.intercept": rng.normal([1, 2], 0.1, (N, 2)),
        "w.slopes": rng.normal([[0.2], [-0.1]], 0.05, (N, 2, 1)),
        "w.sd": rng.uniform(0.4, 0.5, (N, 2)),
        "w.zero": rng.beta(20, 80, (N, 2)),
    }


def test_a_lognormal_answers_from_its_draws():
    draws = line_draws()
    net = ihh.with_posterior(oracles.mixed_network(), draws)
    intercept, slope, sd, zero = (x[:, 1].ravel() for x in draws.values())
    means = (1 - zero) * np.exp(intercept + 2 * slope + sd**2 / 2)
    answer = ihh.query(net, "w", {"g": 1, "y": 2}).loc["mean"]
    assert_summarizes(answer, means)
    assert answer["value"] == pytest.approx(means.mean(), rel=0.02)


def regression_draws(net):
    rng, family = np.random.default_rng(0), net.families["admitted"].model
    return {
        f"admitted.{name}": rng.normal(estimate, 0.2, (N, *estimate.shape))
        for name, estimate in (("intercepts", family.intercepts), ("weights", family.weights))
    }


def test_a_regression_answers_as_its_numpyro_model_does_under_each_draw():
    fitted, given = oracles.ward_network(), {"age": 70.0, "pulse": 90.0}
    draws, model = regression_draws(fitted), ihh.numpyro_model(fitted)

    def log_prob(params):
        row = given | {"site": 0, "admitted": 1, "wait": 0.0}
        return handlers.trace(model).get_trace(row, params=params)["admitted"]["fn"].log_prob(1)

    expected = np.exp(jax.jit(jax.vmap(log_prob))(draws)).ravel()
    answer = ihh.query(ihh.with_posterior(fitted, draws), "admitted", given).loc["Yes"]
    assert_summarizes(answer, expected, atol=1e-5)
    assert special.logit(answer["probability"]) == pytest.approx(
        special.logit(expected).mean(), abs=1e-4
    )


def test_an_answer_by_sampling_takes_its_error_from_the_draws(monkeypatch):
    draws = {"b.table": no_yes(np.random.default_rng(0).beta(20, 30, (N, 2)))}
    net = ihh.with_posterior(CHAIN, draws)
    exact = ihh.query(net, "a", {"b": 1})
    monkeypatch.setattr("ihh_er.inference.elimination.problem.Problem.is_exact", lambda *_: False)
    sampled = ihh.query(net, "a", {"b": 1})
    assert "weighted samples" in sampled.attrs["notes"][0]
    np.testing.assert_allclose(sampled, exact, atol=0.02)


@pytest.mark.parametrize("kind", ["table", "line", "regression"])
def test_draws_survive_a_model_file(kind, tmp_path):
    ward = oracles.ward_network()
    net = {
        "table": lambda: ihh.with_posterior(CHAIN, chain_draws()),
        "line": lambda: ihh.with_posterior(oracles.mixed_network(), line_draws()),
        "regression": lambda: ihh.with_posterior(ward, regression_draws(ward)),
    }[kind]()
    ihh.save(net, tmp_path / "drawn.json")
    loaded = ihh.load(tmp_path / "drawn.json")
    assert loaded == net
    assert str(loaded) == str(net)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({"mu": np.zeros(N)}, 'none of .* "a.table", "b.table"'),
        ({"a/table": np.full((N, 2), 0.5)}, '"a/table", but "a" needs "a.table"'),
        ({"a.table": np.full((4, N, 2), 0.5)}, r"needs \(draws, 2\). Join any chains"),
        ({"a.table": np.full((10, 2), 0.5)}, "100 or more"),
        ({"a.table": np.full((N, 2), 0.5), "b.table": np.full((200, 2, 2), 0.5)}, "200, 400"),
        ({"a.table": np.full((N, 2), 0.6)}, "does not sum to 1"),
        ({"a.table": np.full((N, 2), np.nan)}, "out of range"),
        ({"a.table": np.broadcast_to(0.5, (5_000_001, 2))}, "Keep fewer draws"),
        ({"a.table": np.full((N, 2), "half")}, "one array of numbers"),
        ({"a.table": "run.nc"}, "one array of numbers"),
        (pd.DataFrame(), "is a dict"),
    ],
)
def test_draws_that_do_not_fit_are_refused(draws, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.with_posterior(CHAIN, draws)


def test_part_of_a_columns_parameters_is_refused():
    draws = {key: estimate for key, estimate in line_draws().items() if key != "w.sd"}
    with pytest.raises(ihh.InputError, match=r'"w" needs "w\.sd"'):
        ihh.with_posterior(oracles.mixed_network(), draws)


def test_draws_neither_enter_a_private_network_nor_pass_for_a_prior(er_net):
    draws = {"Day-of-Week.table": np.full((N, 7), 1 / 7)}
    with pytest.raises(ihh.InputError, match="private network cannot take draws"):
        ihh.with_posterior(ihh.load(oracles.ROOT / "tests/saved/v2-private.json"), draws)
    with pytest.raises(ihh.InputError, match="as `params`"):
        ihh.numpyro_model(ihh.with_posterior(er_net, draws), priors=True)


def test_a_network_of_draws_says_so_and_cannot_be_updated(er_net, er_frame):
    net = ihh.with_posterior(er_net, {"Day-of-Week.table": np.full((N, 7), 1 / 7)})
    assert "Not private: this model holds posterior draws" in str(net)
    with pytest.raises(ihh.InputError, match="cannot take more rows"):
        ihh.update(net, er_frame)
