import numpy as np
import pytest
from scipy import special

from ihh_er.regression.lbfgs import minimum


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
