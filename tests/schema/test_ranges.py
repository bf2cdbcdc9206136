"""A number keeps its range, rounding, shape and mean, whatever the shape."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from tests import oracles
from tests.oracles import synthetic

SHAPES = {
    "bell in tenths": lambda rng, n: rng.normal(-3, 40, n).round(1),
    "heavy tail": lambda rng, n: rng.pareto(0.9, n).round(2),
    "mostly zero": lambda rng, n: rng.lognormal(6, 1, n).round() * (rng.random(n) < 0.3),
    "two far peaks": lambda rng, n: rng.normal(rng.choice([0, 1e5], n), 80).round(),
    "one outlier": lambda rng, n: np.append(rng.gamma(2, 30, n - 1).round(1), 1e6),
    "fives": lambda rng, n: 5 * rng.integers(400, size=n),
    "unrounded": lambda rng, n: rng.lognormal(0, 1, n),
    "far from zero": lambda rng, n: (1e9 + rng.normal(0, 9, n)).round(2),
    "tiny": lambda rng, n: rng.integers(1, 900, n) / 1e9,
}
STEPS = dict(zip(SHAPES, [0.1, 0.01, 1, 1, 0.1, 5, None, 0.01, 1e-9], strict=True))


def fitted(values, **keys):
    return ihh.fit(
        pd.DataFrame({"x": values}), "x", spec={"columns": {"x": {"kind": "number"} | keys}}
    )


@pytest.mark.parametrize("n", [300, 5_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_number_keeps_its_range_grid_mean_and_quantiles(shape, n):
    values = SHAPES[shape](np.random.default_rng(n), n)
    net = fitted(values)
    drawn = synthetic(net)["x"]
    assert values.min() <= drawn.min() <= drawn.max() <= values.max()
    if step := STEPS[shape]:
        assert net.columns["x"].ranges.step == step
        decimals = max(-int(np.floor(np.log10(step))), 0)
        assert drawn.equals(drawn.round(decimals))
        np.testing.assert_allclose(drawn / step, (drawn / step).round(), rtol=1e-13, atol=1e-6)
    mean, sd = ihh.query(net, "x")["value"]
    assert mean == pytest.approx(values.mean(), abs=1e-4 * values.std())
    assert sd == pytest.approx(values.std(), rel=0.02)
    assert stats.ks_2samp(drawn, values).statistic < 0.012 + 4 / n
    assert np.isfinite(ihh.log_prob(net, pd.DataFrame({"x": values}))).all()


def test_few_distinct_values_are_the_only_ones_drawn():
    for values in ([1 / 3, 2 / 3, 1 / 7], [4019, 25000, 78650, 3], [2.5]):
        assert set(synthetic(fitted(values * 9))["x"]) == set(values)


def test_the_density_is_mass_over_step_and_finite_where_nothing_was_seen():
    values = np.random.default_rng(0).gamma(2, 9, 1_500).round(1)
    net, grid = fitted(values), pd.DataFrame({"x": np.arange(-500, 3_000) / 10})
    mass = pd.Series(np.exp(ihh.log_prob(net, grid)) * 0.1, grid["x"])
    assert (mass > 0).all()
    assert 0.999 < mass.sum() <= 1
    assert mass[-0.1] > mass[-5.0] > mass[-50.0]
    shares = synthetic(net, 300_000)["x"].value_counts(normalize=True)
    assert shares.sub(mass, fill_value=0).abs().sum() / 2 < 0.02


def test_new_rows_score_about_as_well_as_under_the_true_density():
    rng, law = np.random.default_rng(0), stats.lognorm(1)
    new = law.rvs(5_000, random_state=rng)
    scores = ihh.log_prob(fitted(law.rvs(5_000, random_state=rng)), pd.DataFrame({"x": new}))
    assert scores.mean() == pytest.approx(law.logpdf(new).mean(), abs=0.15)


def test_the_model_does_not_grow_with_the_rows():
    nets = (fitted(np.random.default_rng(0).normal(size=n)) for n in (50_000, 1_000_000))
    small, large = (len(oracles.saved_text(net)) for net in nets)
    assert large < 1.3 * small


def test_the_spec_overrides_the_step_and_bounds_the_range():
    values = np.random.default_rng(0).uniform(0.3, 9.7, 500)
    assert set(synthetic(fitted(values, step=0.5, range=[0, 10]))["x"]) == set(np.arange(1, 20) / 2)
    with pytest.raises(
        ihh.InputError, match=r'row \d+, column "x": .* outside the spec\'s `range`'
    ):
        fitted(values, range=[0, 9])
    with pytest.raises(ihh.InputError, match="`range` and `step` are for"):
        fitted(values, kind="normal", step=1)


def test_under_jit_the_values_are_on_the_grid_too():
    net = fitted(SHAPES["bell in tenths"](np.random.default_rng(0), 2_000))
    rows = jax.jit(lambda key: ihh.sample(key, net, 5_000))(jax.random.key(0))
    drawn = ihh.decode(net, rows)["x"]
    assert drawn.equals(drawn.round(1))
    assert (drawn == synthetic(net, 5_000)["x"]).mean() > 0.995
    np.testing.assert_allclose(
        oracles.compiled_scores(net, drawn.to_frame()),
        ihh.log_prob(net, drawn.to_frame()),
        atol=1e-4,
    )
