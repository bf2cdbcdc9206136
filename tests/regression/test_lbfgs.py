import numpy as np
import pytest
from scipy import special

from ihh_er.regression.lbfgs import guided, minimum


def test_a_round_bowl_takes_one_step_however_far_its_bottom():
    bottom, points = np.array([300.0, -40.0, 5.0]), []

    def loss(x):
        points.append(x)
        return (x - bottom) @ (x - bottom) / 2, x - bottom

    x, has_converged = minimum(loss, 3, 1e-9, 10)
    assert has_converged
    assert len(points) == 2
    np.testing.assert_allclose(x, bottom)


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_the_mode_of_a_multinomial_is_its_shares_whatever_the_scale(scale):
    counts = np.array([900, 90, 9, 1])

    def loss(x):
        logs = special.log_softmax(scale * x)
        return -counts @ logs, scale * (counts.sum() * np.exp(logs) - counts)

    x, has_converged = minimum(loss, 4, 1e-5 * scale, 100)
    assert has_converged
    np.testing.assert_allclose(special.softmax(scale * x), counts / counts.sum(), rtol=1e-4)
    assert not minimum(loss, 4, 1e-5 * scale, 3)[1]


def least_squares(x, y, calls):
    def loss(point):
        calls.append(point)
        errors = x @ point - y
        return np.mean(errors**2) / 2, x.T @ errors / len(y)

    return loss


def test_a_tenth_of_the_rows_guides_to_the_solution_of_all_in_few_passes_over_them():
    rng, passes = np.random.default_rng(0), []
    x = rng.normal(size=(20_000, 20)) * np.geomspace(0.3, 2, 20)
    y = rng.normal(x.sum(1))
    whole, part = least_squares(x, y, passes), least_squares(x[:2_000], y[:2_000], [])
    found = guided(whole, part, 20, 1e-5, 100)
    np.testing.assert_allclose(found, np.linalg.lstsq(x, y)[0], atol=2e-4)
    assert len(passes) < 10


def test_a_misleading_guide_leaves_the_point_where_it_was():
    x, y = np.eye(3), np.ones(3)
    assert not guided(least_squares(x, y, []), least_squares(x / 10, y, []), 3, 1e-5, 100).any()
