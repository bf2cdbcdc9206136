"""A number's distribution in a stand-in, against the one that its rows were drawn from."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ihh_er.export.gate import Gate
from ihh_er.export.learning.density import density_of

SHAPES = {
    "normal": lambda rng, n: rng.normal(80, 12, n).round(1),
    "long tail": lambda rng, n: rng.lognormal(6, 1.5, n).round(2),
    "far apart": lambda rng, n: rng.normal(rng.choice([5, 9_000], n), 1).round(2),
    "on no grid": lambda rng, n: -rng.exponential(1e-9, n),
    "zeros and amounts": lambda rng, n: rng.gamma(2, 40, n).round() * (rng.random(n) < 0.3),
    "counts": lambda rng, n: rng.poisson(25, n) * 1.0,
    "rounded by habit": lambda rng, n: (
        (rng.normal(130, 22, n) / (unit := rng.choice([1, 2, 10], n))).round() * unit
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [400, 15_000])
def test_the_stand_in_is_about_as_near_to_the_truth_as_the_rows_are(drawn, shape, rows):
    real, truth = (SHAPES[shape](np.random.default_rng(n), n) for n in (rows, 200_000))
    ours = drawn(pd.DataFrame({"Result": real}), n=100_000)[1]["Result"]
    # The rows themselves are further than this from the truth once in a thousand times.
    assert stats.ks_2samp(ours, truth).statistic < 1.95 / np.sqrt(rows)
    assert ours.between(*np.sort(real)[[4, -5]]).all()


def test_results_that_are_mostly_written_to_fewer_digits_still_are(drawn):
    rng = np.random.default_rng(0)
    exact = rng.lognormal(2.5, 0.6, 600)
    real = pd.DataFrame({"Result": np.where(rng.random(600) < 0.7, exact.round(1), exact.round(2))})
    rows = drawn(real, n=20_000)[1]
    shares = [(x["Result"] == x["Result"].round(1)).mean() for x in (real, rows)]
    assert shares[1] == pytest.approx(shares[0], abs=0.04)


def test_round_values_keep_their_pull_and_a_gap_stays_empty(drawn):
    rng = np.random.default_rng(0)
    real = pd.DataFrame({x: SHAPES[x](rng, 600) for x in ("rounded by habit", "far apart")})
    rows = drawn(real, n=50_000)[1]
    for unit in (2, 5, 10):
        shares = [(x["rounded by habit"] % unit == 0).mean() for x in (real, rows)]
        assert shares[1] == pytest.approx(shares[0], abs=0.04)
    assert not rows["far apart"].between(20, 8_980).any()


ODD_SHAPES = {
    "forty powers of ten": lambda rng, n: rng.beta(0.1, 0.1, n),
    "far from zero": lambda rng, n: rng.normal(1e15, 1e6, n),
    "heaps between ticks": lambda rng, n: rng.choice(rng.laplace(0, 0.1, 500), n).round(5),
    "cut to three bytes": lambda rng, n: (rng.gamma(6, 2, n).round(1).view("i8") >> 40 << 40).view(
        float
    ),
    "fractions": lambda rng, n: rng.integers(1, 9, n) / rng.integers(1, 9, n),
}


@pytest.mark.parametrize("shape", ODD_SHAPES)
@pytest.mark.parametrize("seed", range(6))
def test_an_odd_shape_gives_a_density_within_its_values_that_has_its_rows(shape, seed):
    rng, n = np.random.default_rng(seed), [40, 500, 20_000][seed % 3]
    values, people = ODD_SHAPES[shape](rng, n), np.arange(n) // (1 + seed // 3)
    ranges = density_of(values, Gate(people, 5))
    assert values.min() <= ranges.low[0] <= ranges.high[-1] <= values.max()
    assert ranges.rows.sum() == pytest.approx(n, rel=0.15)


def test_infants_keep_their_tenths_of_a_year_among_whole_ages(drawn):
    rng = np.random.default_rng(0)
    ages = np.append(rng.integers(1, 10, 600) / 10, rng.integers(1, 100, 4_400))
    ours = drawn(pd.DataFrame({"Age": rng.permutation(ages)}), n=20_000)[1]["Age"]
    assert ours.between(0.05, 0.95).mean() == pytest.approx(0.12, abs=0.015)
