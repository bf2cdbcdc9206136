import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

import ihh_er as ihh
from ihh_er.families.normal import Moments
from tests import oracles
from tests.oracles import MIXED, mixed_frame, mixed_network


def log_beta(alpha):
    """The normalizer of a Dirichlet distribution in each row."""
    return special.gammaln(alpha).sum() - special.gammaln(alpha.sum(-1)).sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.study
def test_the_log_joint_less_the_log_posterior_is_the_marginal_likelihood(seed):
    """Bayes' rule at parameter values drawn from the posterior, with NumPyro for the joint."""
    frame = mixed_frame(1, 40)
    net = ihh.fit(frame, MIXED, prior=2, spec=oracles.NORMAL)
    rng, point, posterior = np.random.default_rng(seed), {}, 0.0

    def dirichlet(site, family):
        alpha = (family.counts + 2 * family.base).reshape(-1, family.counts.shape[-1])
        table = [rng.dirichlet(row) for row in alpha]
        point[site] = np.reshape(table, family.counts.shape)
        return sum(map(stats.dirichlet.logpdf, table, alpha))

    def regression(name, belief):
        law = stats.invgamma(belief.dof / 2, scale=belief.squares / 2)
        variance = point[f"{name}.standard_variance"] = np.atleast_1d(law.rvs(random_state=rng))
        groups = zip(belief.coefficients, variance, belief.precision, strict=True)
        laws = [stats.multivariate_normal(m, v * np.linalg.inv(p)) for m, v, p in groups]
        beta = [np.atleast_1d(own.rvs(random_state=rng)) for own in laws]
        point[f"{name}.standard_coefficients"] = np.array(beta)
        return law.logpdf(variance).sum() + sum(
            o.logpdf(b) for o, b in zip(laws, beta, strict=True)
        )

    posterior += sum(dirichlet(f"{name}.table", net.families[name]) for name in "gh")
    posterior += sum(regression(name, net.families[name].posterior) for name in "xyz")
    posterior += dirichlet("w.positive_or_zero", net.families["w"].zeros)
    posterior += regression("w", net.families["w"].logs.posterior)
    model = ihh.numpyro_model(net, priors=True)
    joint = log_density(model, (ihh.encode(net, frame),), {}, jax.device_put(point))[0]
    tables = [net.families["g"], net.families["h"], net.families["w"].zeros]
    normals = [*(net.families[name] for name in "xyz"), net.families["w"].logs]
    marginal = sum(normal.log_marginal_likelihood(normal.prior_belief) for normal in normals)
    marginal -= np.log(frame["w"][frame["w"] > 0]).sum()
    for table in tables:
        alpha = np.broadcast_to(table.prior * table.base, table.counts.shape)
        marginal += log_beta(alpha + table.counts) - log_beta(alpha)
    assert joint - posterior == pytest.approx(marginal, abs=2e-3)


def test_without_a_prior_each_group_is_least_squares():
    frame = mixed_frame(0, 500)
    table = oracles.fit_normal(frame, "h, x, z -> y", prior=0).table("y")
    for h, rows in frame.groupby("h"):
        design = np.column_stack([np.ones(len(rows)), rows["x"], rows["z"]])
        beta, squares, *_ = np.linalg.lstsq(design, rows["y"])
        np.testing.assert_allclose(table.loc[h], [*beta, np.sqrt(squares[0] / len(rows))])


def test_the_log_likelihood_of_the_statistics_is_that_of_the_rows():
    net, frame = mixed_network(), mixed_frame(0, 4_000)
    total = sum(net.families[name].log_likelihood() for name in "xyzw")
    expected = ihh.log_prob(net, frame).sum() - ihh.log_prob(net, frame[["g", "h"]]).sum()
    assert total == pytest.approx(expected)


def test_the_default_prior_does_not_blur_groups_that_are_far_apart():
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], 500)
    frame = pd.DataFrame({"g": group, "y": rng.normal(1e4 * group - 5, 1)})
    expected = frame.groupby("g")["y"].agg(["mean", "std"])
    np.testing.assert_allclose(oracles.fit_normal(frame, "g -> y").table("y"), expected, atol=0.01)


@pytest.mark.parametrize("wide", [5, 1_000])
def test_the_default_prior_does_not_let_a_wide_group_blur_a_narrow_one(wide):
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], [60, 1_000])
    frame = pd.DataFrame({"g": group, "y": rng.normal(0, np.where(group, wide, 1))})
    sd = oracles.fit_normal(frame, "g -> y").table("y").loc[0, "sd"]
    assert sd == pytest.approx(frame["y"][:60].std(), rel=0.02)


def test_a_tiny_group_does_not_blow_up_a_lognormal_mean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.geometric(0.5, 2_000), "w": rng.lognormal(3, 1, 2_000)})
    mean, lower, upper = ihh.query(oracles.fit_normal(frame, "g -> w"), "w").loc["mean"]
    assert 0.85 * mean < lower < upper < 1.3 * mean


def test_a_lognormal_column_with_no_zeros_is_given_none():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.geometric(0.4, 200), "w": rng.lognormal(3.6, 0.02, 200)})
    net = oracles.fit_normal(frame, "g -> w")
    assert oracles.synthetic(net, 200_000)["w"].min() > 30
    assert ihh.query(net, "w").loc["sd", "upper"] < 1.3 * frame["w"].std()


@pytest.mark.parametrize("apart", [0, 0.7])
@pytest.mark.study
def test_thin_lognormal_groups_borrow_from_the_rest(apart):
    shares = np.arange(1, 36) ** -1.5 / np.sum(np.arange(1, 36) ** -1.5)
    centres = 3 + apart * np.random.default_rng(0).normal(size=35)
    mean = shares @ np.exp(centres + 0.5)
    truth, bounds = np.array([mean, np.sqrt(shares @ np.exp(2 * centres + 2) - mean**2)]), []
    for rng in map(np.random.default_rng, range(50)):
        g = rng.choice(35, 1_000, p=shares)
        frame = pd.DataFrame({"g": [f"ward {i}" for i in g], "w": rng.lognormal(centres[g], 1)})
        bounds.append(ihh.query(oracles.fit_normal(frame, "g -> w"), "w")[["lower", "upper"]])
    lower, upper = np.transpose(bounds, (2, 0, 1))
    assert (((lower < truth) & (truth < upper)).mean(0) >= 0.9).all()
    assert (np.median(upper, 0) < [1.2, 1.6] * truth).all()


def test_units_do_not_matter():
    frame = mixed_frame(0, 30)
    plain = ihh.query(oracles.fit_normal(frame, "g, x -> y"), "y", {"x": 1.0})
    scaled = frame.assign(x=frame["x"] * 1e-6, y=frame["y"] * 1e6)
    np.testing.assert_allclose(
        ihh.query(oracles.fit_normal(scaled, "g, x -> y"), "y", {"x": 1e-6}), plain * 1e6
    )


@pytest.mark.parametrize("prior", [0, 1])
def test_degenerate_continuous_columns_stay_finite(prior):
    x = np.random.default_rng(0).normal(size=50)
    frame = pd.DataFrame(
        {"g": [0] * 49 + [1], "x": x, "copy": x, "flat": -2.5, "y": x + x[::-1] ** 2}
    )
    spec = {
        "columns": {"g": {"labels": [0, 1, 2]}}
        | {name: {"kind": "normal"} for name in frame.columns[1:]}
    }
    net = ihh.fit(frame, "x -> copy; g, x, copy, flat -> y", spec=spec, prior=prior)
    assert np.isfinite(ihh.log_prob(net, frame)).all()
    assert np.isfinite(ihh.query(net, "y", do={"g": 2})["value"]).all()
    assert ihh.query(net, "flat")["value"].tolist() == pytest.approx([-2.5, 0], abs=1e-5)
    assert ihh.query(net, "copy", {"x": 1.0})["value"].tolist() == pytest.approx([1, 0], abs=1e-5)


def test_moments_merge_exactly_at_a_large_offset():
    rng = np.random.default_rng(0)
    values, group = rng.normal(1e9, 1, (2, 1_000)), rng.integers(2, size=1_000)
    parts = [Moments.of(group[s], [3], values[:, s]) for s in (slice(10), slice(10, None))]
    merged = parts[0] + parts[1]
    expected = np.cov(values[:, group == 1] - 1e9, ddof=0)
    np.testing.assert_allclose(merged.scatter[1] / merged.n[1], expected, atol=1e-6)
    assert merged.n[2] == 0
