import numpy as np
import pytest

from ihh_er.base.cases import Cases
from ihh_er.regression.bayes_factors import log_bayes_factor
from ihh_er.regression.features import Features
from ihh_er.regression.score_test import Residuals, Scores, ScoreTest
from ihh_er.schema.column import Column

SIZES = {"a": 2, "b": 5, "c": 2, "d": 3, "e": 5}


@pytest.fixture(scope="module")
def linked():
    """Five columns that share a cause, and residuals that follow the first."""
    rng = np.random.default_rng(0)
    cause = rng.random(400)
    rows = {name: rng.binomial(size - 1, cause) for name, size in SIZES.items()}
    features = {
        name: Features.of(Column(name, labels=tuple(range(size))), np.bincount(rows[name]))
        for name, size in SIZES.items()
    }
    values = rng.normal(rows["a"] - rows["a"].mean())[:, None]
    return features, rows, Residuals(values, np.ones((1, 1)), np.ones(1))


def test_a_score_is_what_ridge_regression_on_the_present_parents_leaves(linked):
    features, rows, residuals = linked
    x = {name: (own.matrix * own.usual_sd)[rows[name]] for name, own in features.items()}
    x = {name: own - own.mean(0) for name, own in x.items()}
    present = np.hstack([x["b"], x["d"]])
    ridge = present.T @ present + np.eye(present.shape[1])
    rest = np.eye(400) - present @ np.linalg.solve(ridge, present.T)
    scores = Scores(ScoreTest(features, Cases(rows)), residuals, "bd", "aec")
    found = scores.log_factors("aec")
    for name in "ac":
        score, information = (x[name].T @ rest @ own for own in (residuals.values, x[name]))
        assert found[name] == pytest.approx(log_bayes_factor(score[0], information[0]), abs=1e-3)
    assert found["a"] > 10 > found["e"]


def test_a_parents_support_is_its_evidence_once_its_effect_is_put_back(linked):
    features, rows, residuals = linked
    rng, test = np.random.default_rng(1), ScoreTest(features, Cases(rows))
    weights = {name: rng.normal(0, 0.2, (len(features[name].usual_sd), 1)) for name in "bad"}
    for name, found in test.support(residuals, weights).items():
        effect = (features[name].matrix @ weights[name])[rows[name]]
        without = residuals._replace(values=residuals.values + effect)
        others = [other for other in weights if other != name]
        expected = Scores(test, without, others, [name]).log_factors([name])
        assert found == pytest.approx(expected[name], abs=1e-3)


def test_a_shortlist_keeps_the_columns_that_matter_in_their_order(linked):
    features, rows, residuals = linked
    test = ScoreTest(features, Cases(rows))
    exact = Scores(test, residuals, (), "abcde").log_factors("abcde")
    best = sorted(sorted(exact, key=exact.get)[-2:])
    assert test.shortlist(residuals, "abcde", 2) == best
    assert test.shortlist(residuals, "ec", 2) == ["e", "c"]


def test_products_of_features_allow_for_weights_and_blanks(linked):
    features, rows, residuals = linked
    rng = np.random.default_rng(2)
    rows, weights = (
        {n: np.where(rng.random(400) < 0.2, -1, x) for n, x in rows.items()},
        rng.random(400),
    )
    x = {}
    for name, states in rows.items():
        values, is_known = (features[name].matrix * features[name].usual_sd)[states], states >= 0
        x[name] = (values - np.average(values, 0, weights * is_known)) * is_known[:, None]
    test, everything = ScoreTest(features, Cases(rows, weights)), np.hstack(list(x.values()))
    assert np.allclose(test.cross([*rows], "e"), (everything.T * weights) @ x["e"])
    products = test.correlate(residuals.values, [*rows])
    assert np.allclose(products, everything.T @ residuals.values, atol=1e-3)
