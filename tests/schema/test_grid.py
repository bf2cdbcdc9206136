"""A number's grid and shape survive stray values, heaps, vast ranges and float32."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests.oracles import synthetic

LEVELS = [0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99]


def fitted(values):
    return ihh.fit(pd.DataFrame({"x": values}), "x", spec={"columns": {"x": {"kind": "number"}}})


def drawn_from(net, n=40_000):
    """By NumPy, since JAX would compile once for each of many networks."""
    rng, ranges = np.random.default_rng(0), net.columns["x"].ranges
    states = rng.choice(ranges.size, n, p=net.probabilities("x"))
    return ranges.values(states, *rng.random((2, n)))


def assert_same_shape(drawn, values):
    """Each quantile of the draws lies between two nearby ones of the values."""
    assert values.min() <= drawn.min() <= drawn.max() <= values.max()
    slack = 0.012 + 6 / len(values)
    for level, quantile in zip(LEVELS, np.quantile(drawn, LEVELS, method="lower"), strict=True):
        assert (values < quantile).mean() - slack <= level <= (values <= quantile).mean() + slack


@pytest.mark.parametrize("spread", [0.55, 3], ids=["few values", "many values"])
@pytest.mark.parametrize(
    "strays", [[4e15], [1e20], [-1e99], [4000123456789012, 4000123456789013, 1e20, -7e30]], ids=str
)
def test_stray_values_leave_the_others_as_they_were(spread, strays):
    values = np.append(np.random.default_rng(0).normal(37, spread, 2_000).round(1), strays)
    net = fitted(values)
    drawn = drawn_from(net)
    is_usual = np.abs(drawn - 37) < 50
    assert net.columns["x"].ranges.step == 0.1
    assert np.array_equal(drawn[is_usual], drawn[is_usual].round(1))
    assert (~is_usual).mean() < 2 * len(strays) / len(values)
    quantiles = net.table("x")[["5%", "50%", "95%"]].iloc[0]
    np.testing.assert_allclose(quantiles, np.quantile(values, [0.05, 0.5, 0.95]), atol=0.11)


@pytest.mark.parametrize("heaps", [[0], [0, 30], [0, 5, 10, 15]], ids=str)
@pytest.mark.parametrize("others", [2_700, 150])
def test_common_values_do_not_set_the_grid_of_the_others(heaps, others):
    rng = np.random.default_rng(0)
    values = np.append(rng.choice(heaps, 300_000), rng.lognormal(0, 1, others).round(3))
    net = fitted(values)
    assert net.columns["x"].ranges.step == 0.001
    table = net.table("x")
    assert table["mean"].item() == pytest.approx(values.mean(), rel=0.02)
    is_other = ~np.isin(drawn_from(net, 1_000_000), heaps)
    assert is_other.mean() == pytest.approx(others / len(values), rel=0.15)


def test_a_few_finer_values_are_rounded_to_the_grid_of_the_rest():
    values = np.append(np.random.default_rng(0).integers(2_000, size=5_000), [3.5, 71.25])
    assert fitted(values).columns["x"].ranges.step == 1


def test_values_over_many_orders_of_magnitude_keep_their_small_end():
    values = np.exp(np.random.default_rng(0).normal(0, 6, 5_000))
    assert_same_shape(synthetic(fitted(values))["x"].to_numpy(), values)


THROUGH_FLOAT32 = {
    "float32": lambda x: x.astype(np.float32),
    "widened": lambda x: x.astype(np.float32).astype(float),
    "half of them": lambda x: np.where(np.arange(len(x)) % 2, x.astype(np.float32), x),
    "printed in full": lambda x: np.array([f"{v:.8g}" for v in x.astype(np.float32)], float),
    "multiplied": lambda x: (x * 10).round().astype(np.float32) * np.float32(0.1),
    "float64 arithmetic": lambda x: (x + 100) - 100,
}


@pytest.mark.parametrize("spread", [0.55, 9], ids=["few values", "many values"])
@pytest.mark.parametrize("way", THROUGH_FLOAT32)
def test_the_error_of_a_float_does_not_hide_tenths(way, spread):
    tenths = np.random.default_rng(0).normal(37, spread, 1_000).round(1)
    ranges = fitted(THROUGH_FLOAT32[way](tenths)).columns["x"].ranges
    assert ranges == fitted(tenths).columns["x"].ranges


def test_cents_are_found_in_float32_charges():
    charges = np.random.default_rng(0).uniform(0, 20_000, 1_000).round(2)
    assert fitted(charges.astype(np.float32).astype(float)).columns["x"].ranges.step == 0.01


@pytest.mark.parametrize(
    "values", [[1_000_000.01, 2_000_000], [10_000_001, 20_000_000], [0, 1e-300, 0.5]], ids=str
)
def test_a_small_difference_is_not_taken_for_the_error_of_a_float(values):
    assert set(drawn_from(fitted(values * 5))) == set(values)


def wild_values(rng):
    """A random shape, scale, offset and rounding, perhaps with a heap and with stray values."""
    n = int(10 ** rng.uniform(2, 4))
    normal = rng.normal(size=n)
    shapes = [normal, np.exp(normal * rng.uniform(1, 15)), normal**3, rng.standard_cauchy(n)]
    shapes += [rng.beta(0.3, 2, n), normal + 1e6 * rng.integers(3, size=n), 1_000 + normal / 1e5]
    values = shapes[rng.integers(len(shapes))]
    if rng.random() < 0.5:
        values = values.round(rng.integers(5))
    values = values * rng.choice([1, 1, 1, -1, 1e-40, 1e40])
    if rng.random() < 0.3:
        values[rng.random(n) < rng.uniform(0.1, 0.95)] = 0
    if rng.random() < 0.3:
        values[:3] = rng.choice([-1, 1], 3) * 10 ** rng.uniform(5, 90, 3)
    return values


@pytest.mark.parametrize("seed", range(100))
def test_any_shape_keeps_its_ends_quantiles_and_zeros_and_can_be_saved(tmp_path, seed):
    values = wild_values(np.random.default_rng(seed))
    net = fitted(values)
    drawn = drawn_from(net)
    # The values may have lost the error of a float, so both sides are compared without it.
    assert_same_shape(*(without_last_digits(numbers) for numbers in (drawn, values)))
    assert (drawn == 0).mean() == pytest.approx((values == 0).mean(), abs=0.012 + 3 / len(values))
    assert np.isfinite(ihh.log_prob(net, pd.DataFrame({"x": values}))).all()
    ihh.save(net, tmp_path / "m.json")
    assert ihh.load(tmp_path / "m.json") == net


def without_last_digits(values):
    fraction, exponent = np.frexp(values)
    return np.ldexp(fraction.round(12), exponent)


@pytest.mark.parametrize("kind", ["number", "normal"])
@pytest.mark.parametrize("size", [1e-300, 1e-160, 1e160])
def test_values_beyond_the_limits_are_refused_at_the_fit(kind, size):
    frame = pd.DataFrame({"x": size * np.random.default_rng(0).uniform(1, 2, 300)})
    with pytest.raises(ihh.InputError, match=r'"x".*[Cc]hange the.* unit'):
        ihh.fit(frame, "x", spec={"columns": {"x": {"kind": kind}}})


@pytest.mark.parametrize("size", [1e-85, 1e95])
def test_values_just_within_the_limits_are_sampled(size):
    values = size * np.random.default_rng(0).uniform(1, 2, 300)
    assert_same_shape(synthetic(fitted(values))["x"].to_numpy(), values)
