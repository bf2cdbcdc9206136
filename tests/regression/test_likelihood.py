import numpy as np
from scipy import special

from ihh_er.regression.design import Design, ExceptionTerm
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Classes
from ihh_er.regression.likelihood import DesignMatrix, Likelihood
from ihh_er.regression.model import Coefficients, one_hot
from ihh_er.schema.column import Column


def problem(n):
    """A child of three labels. One of its two parents has a label that only 5 rows have."""
    rng = np.random.default_rng(0)
    groups, y = [rng.integers(5, size=n), rng.integers(4, size=n)], rng.integers(3, size=n)
    groups[0][:5] = 5
    counts = map(np.bincount, groups)
    parents = tuple(Features.of(Column("", labels=tuple(range(len(own)))), own) for own in counts)
    exception = ExceptionTerm(0, ((1, 3, 0, 2),))
    design = Design(parents, (((0, (1, 2)), (1, (0, 3))),), exceptions=(exception,))
    phi, weights = rng.normal(size=(3, 2)), rng.normal(0, 0.3, (1 + design.size, 2))
    psi, cells = DesignMatrix(design, groups, 500, float), design.exception_cells(3)
    at = Coefficients(rng.normal(size=3), weights, np.array([0.7]))
    return Likelihood(psi, phi, one_hot(y, 3), cells), groups, y, at


def test_the_sparse_runs_give_the_dense_likelihood_and_gradient():
    likelihood, groups, y, at = problem(1_000)
    psi, inside = (
        likelihood.psi.design.matrix(groups),
        np.outer(np.isin(groups[0], (1, 2)), [1, 1, 0]),
    )
    logs = special.log_softmax(
        at.intercepts + psi @ at.weights @ likelihood.phi.T + 0.7 * inside, 1
    )
    value, gradient, *_ = likelihood.evaluate(at)
    residuals = np.eye(3)[y] - np.exp(logs)
    np.testing.assert_allclose(value, logs[np.arange(len(y)), y].sum())
    np.testing.assert_allclose(gradient.intercepts, residuals.sum(0))
    np.testing.assert_allclose(gradient.weights, psi.T @ residuals @ likelihood.phi)
    np.testing.assert_allclose(gradient.exceptions, np.sum(inside * residuals))
    assert likelihood.evaluate(at._replace(weights=2 * at.weights)).value != value


def test_a_sketch_has_the_curvature_of_all_rows_even_for_a_rare_label():
    likelihood, _, _, at = problem(40_000)
    sketch = likelihood.sketch(3_000)
    assert sketch.psi.size < 3_300
    whole, part = (x.hessian(at, False).diagonal() for x in (likelihood, sketch))
    np.testing.assert_allclose(part, whole, rtol=0.15)


def test_intercepts_that_are_thousands_apart_are_merged_exactly():
    """Those of a link with hardly any noise are, and their exponentials underflow."""
    of_state, intercepts = np.array([0, 1, 1, 2]), np.array([900.0, -3.0, -2.0, -4_000.0])
    merged = Classes(of_state, np.array([0, 1, 3]), np.ones(4)).merged(intercepts)
    np.testing.assert_allclose(merged, [900, special.logsumexp([-3, -2]), -4_000])
