import numpy as np
from scipy import special

from ihh_er.regression.design import Design
from ihh_er.regression.features import Features
from ihh_er.regression.likelihood import DesignMatrix, Likelihood, one_hot
from ihh_er.regression.model import Coefficients
from ihh_er.schema.column import Column


def problem(n):
    """A child of three labels. One of its two parents has a label that only 5 rows have."""
    rng = np.random.default_rng(0)
    groups, y = [rng.integers(5, size=n), rng.integers(4, size=n)], rng.integers(3, size=n)
    groups[0][:5] = 5
    counts = map(np.bincount, groups)
    parents = tuple(Features.of(Column("", labels=tuple(range(len(own)))), own) for own in counts)
    design = Design(parents, (((0, (1, 2)), (1, (0, 3))),))
    phi, weights = rng.normal(size=(3, 2)), rng.normal(0, 0.3, (1 + design.size, 2))
    likelihood = Likelihood(DesignMatrix(design, groups, 500, float), phi, one_hot(y, 3))
    return likelihood, design.matrix(groups), y, rng.normal(size=3), weights


def test_the_sparse_runs_give_the_dense_likelihood_and_gradient():
    likelihood, psi, y, theta, weights = problem(1_000)
    logs = special.log_softmax(theta + psi @ weights @ likelihood.phi.T, 1)
    value, margin, slope = likelihood.evaluate(Coefficients(theta, weights))
    np.testing.assert_allclose(value, logs[np.arange(len(y)), y].sum())
    np.testing.assert_allclose(margin, np.exp(logs).sum(0))
    np.testing.assert_allclose(slope, psi.T @ (np.eye(3)[y] - np.exp(logs)) @ likelihood.phi)
    assert likelihood.evaluate(Coefficients(theta, 2 * weights)).value != value


def test_a_sketch_has_the_curvature_of_all_rows_even_for_a_rare_label():
    likelihood, _, _, theta, weights = problem(40_000)
    sketch = likelihood.sketch(3_000)
    assert sketch.psi.size < 3_300
    whole, part = (
        own.hessian(Coefficients(theta, weights), False).diagonal() for own in (likelihood, sketch)
    )
    np.testing.assert_allclose(part, whole, rtol=0.15)
