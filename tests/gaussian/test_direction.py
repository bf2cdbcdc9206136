import numpy as np
import pytest

import ihh_er as ihh
from tests.oracles import tutorial_pair


def test_equal_noise_finds_the_tutorials_direction():
    x, y = tutorial_pair()
    found = ihh.infer_direction(x, y, assume="equal-noise")
    assert found.direction == "x->y"
    assert found.scores == pytest.approx({"x->y": -2807.50, "y->x": -4695.44}, abs=0.005)
    assert ihh.infer_direction(y, x, assume="equal-noise").direction == "y->x"
    assert ihh.infer_direction(x, y, assume="non-gaussian").direction is None


@pytest.mark.parametrize("noise", ["uniform", "laplace", "exponential"])
def test_non_gaussian_noise_shows_the_direction_in_any_units(noise):
    x, e = getattr(np.random.default_rng(0), noise)(size=(2, 3_000))
    assert ihh.infer_direction(100 * x, e - x, assume="non-gaussian").direction == "x->y"
    assert ihh.infer_direction(e - x, x, assume="non-gaussian").direction == "y->x"


@pytest.mark.parametrize("seed", range(10))
def test_evidence_within_its_noise_gives_none(seed):
    rng = np.random.default_rng(seed)
    x, e = rng.normal(size=(2, 500))
    assert ihh.infer_direction(x, x + e, assume="non-gaussian").direction is None
    assert ihh.infer_direction(x, 0.6 * x + 0.8 * e, assume="equal-noise").direction is None
    for assume in ("equal-noise", "non-gaussian"):
        assert ihh.infer_direction(rng.random(500), 9 * e, assume=assume).direction is None


def test_an_unknown_assumption_is_refused():
    with pytest.raises(ihh.InputError, match='Did you mean "equal-noise"'):
        ihh.infer_direction(*tutorial_pair(), assume="equal_noise")
