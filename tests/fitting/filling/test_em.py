import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ihh_er as ihh
from ihh_er.fitting.filling import e_step, em
from tests import oracles
from tests.oracles import blanked


@pytest.fixture(params=[0, 500, 10**9], ids=["elimination", "both", "enumeration"])
def each_e_step(request, monkeypatch):
    monkeypatch.setattr(e_step, "_ALL_ENTRIES", request.param)


def test_an_incomplete_row_is_not_dropped():
    frame = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 1, None]})
    net = ihh.fit(frame, "A -> B", prior=0)
    assert net.table("A")[1].item() == 0.5
    assert "Read 4 rows" in str(net)
    assert "Blank cells: B 1" in str(net)


@pytest.mark.parametrize("seed", oracles.SEEDS)
def test_the_counts_are_a_fixed_point_of_brute_force_em(seed, each_e_step):
    truth = oracles.random_network(seed)
    frame = blanked(oracles.draw(oracles.joint(truth), np.random.default_rng(seed), 60), 0.3)
    labels = {name: {"labels": truth.labels(name)} for name in truth.nodes}
    net = ihh.fit(frame, truth.graph, spec={"columns": labels}, prior=1)
    cells, expected = oracles.joint(net), 0
    for _, row in frame.iterrows():
        mass = oracles.agreeing(cells, row.dropna())["p"]
        expected += mass / mass.sum()
    for name, node in net.nodes.items():
        counts = expected.groupby([cells[n] for n in node.members]).sum().to_numpy()
        mass = counts.reshape(-1, node.size) + 1 / node.size
        np.testing.assert_allclose(net.table(name), mass / mass.sum(1, keepdims=True), atol=1e-4)


def test_em_finds_the_maximum_likelihood_of_a_mixed_network(each_e_step):
    frame = blanked(oracles.mixed_frame(0, 300)[["g", "x", "w"]], 0.3)
    g, x, w = frame.to_numpy().T
    grid, weights = np.polynomial.hermite_e.hermegauss(80)

    def log_likelihood(theta):
        p, zero = special.expit(theta[0]), special.expit(theta[1:3])
        means, sds, a, b, noise = theta[3:5], theta[5:7], theta[7:9], theta[9:11], theta[11:13]
        total = 0
        for k in (0, 1):  # sum over g, and integrate a blank x by quadrature
            xs = np.where(np.isnan(x)[:, None], means[k] + sds[k] * grid, x[:, None])
            density = stats.lognorm.pdf(w[:, None], noise[k], scale=np.exp(a[k] + b[k] * xs))
            of_w = np.select(
                [w > 0, w == 0], [(1 - zero[k]) * density @ weights / weights.sum(), zero[k]], 1
            )
            of_x = np.where(np.isnan(x), 1, stats.norm.pdf(x, means[k], sds[k]))
            total = total + (g != 1 - k) * [1 - p, p][k] * of_x * of_w
        return np.log(total).sum()

    net = oracles.fit_normal(frame, "g -> x; g, x -> w", prior=0)
    zero, *of_w = net.table("w").to_numpy().T
    logits = special.logit([net.table("g")[1].item(), *zero])
    theta = np.concatenate([logits, *net.table("x").to_numpy().T, *of_w])
    assert log_likelihood(theta) == pytest.approx(ihh.log_prob(net, frame).sum())
    assert np.abs(optimize.approx_fprime(theta, log_likelihood, 1e-7)).max() < 0.01


def linked_normals(offset):
    """Two labels, a number, a diamond of normal columns, and a lognormal that has zeros."""
    rng = np.random.default_rng(0)
    g, h, k = rng.integers(2, size=200), rng.integers(3, size=200), rng.integers(6, size=200)
    a, b, c, d, e = rng.normal(size=(5, 200)).cumsum(0) + g + h * k / 5
    w = np.exp(e / 4) * (rng.random(200) > 0.2)
    frame = pd.DataFrame(
        dict(zip("ghkabcdw", (g, h, k, a + offset, b - offset, c, d, w), strict=True))
    )
    kinds = dict.fromkeys("abcd", "normal") | {"k": "number", "w": "lognormal"}
    spec = {"columns": {name: {"kind": kind} for name, kind in kinds.items()}, "blanks": "fill"}
    return blanked(frame, 0.35), "g -> h, a; a, h -> b; a, k -> c; b, c -> d; d, g -> w", spec


def test_a_large_offset_changes_nothing_among_linked_normals(monkeypatch):
    monkeypatch.setattr(em, "MAX_ITERATIONS", 3)
    monkeypatch.setattr(em, "COMPLETIONS", 1)
    near, far = (ihh.fit(x, graph, spec=spec) for x, graph, spec in map(linked_normals, (0, 1e7)))
    for name in near.nodes:
        tables = (net.table(name).filter(regex="^(?!.*(mean|intercept))") for net in (near, far))
        np.testing.assert_allclose(*tables, 1e-5, 1e-5)


def test_a_column_in_two_units_and_a_constant_one_are_filled_exactly():
    rng = np.random.default_rng(0)
    kg, g = rng.normal(70, 10, 300), rng.integers(2, size=300)
    frame = blanked(pd.DataFrame({"g": g, "kg": kg, "lb": 2.2 * kg, "same": 0.1}), 0.2)
    net = oracles.fit_normal(frame, "g -> kg, same; kg -> lb")
    assert net.reading.converged
    assert net.table("lb")["slope on kg"].item() == pytest.approx(2.2, abs=1e-6)
    np.testing.assert_allclose(net.table("same")["mean"], 0.1)


@pytest.mark.study
def test_with_blanks_intervals_cover_and_estimates_beat_complete_rows():
    frames = [blanked(oracles.visits(seed, 500), 0.3, seed + 1_000) for seed in range(100)]
    nets = [ihh.fit(frame) for frame in frames]
    rates, widths = oracles.coverage(nets)
    assert (rates >= 0.92).all()
    assert (widths < 1.35).all()
    complete = [ihh.fit(frame.iloc[:, 1:].dropna()) for frame in frames]
    errors = [
        np.mean([oracles.distance(net, ihh.er.network()) for net in own])
        for own in (nets, complete)
    ]
    assert errors[0] < 0.85 * errors[1]


def two_columns(seed, n, recorded):
    """X is fair and Y copies it 7 times in 10. Where Y is 1, only a share of X is recorded."""
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=n)
    y = x ^ (rng.random(n) < 0.3)
    return pd.DataFrame({"X": np.where(y & (rng.random(n) > recorded), np.nan, x), "Y": y})


def test_an_interval_matches_the_exact_posterior_when_blanks_depend_on_another_column():
    """The oracle is a grid over the three parameters, in which Jeffreys' prior is flat."""
    frame = two_columns(0, 300, 0.2)
    (n00, n01), (n10, n11) = pd.crosstab(frame["X"], frame["Y"]).to_numpy()
    grid = np.sin(np.linspace(0, np.pi / 2, 202)[1:-1]) ** 2
    p, y0, y1 = np.meshgrid(grid, grid, grid, indexing="ij", sparse=True)
    cells = (1 - p) * (1 - y0), (1 - p) * y0, p * (1 - y1), p * y1, (1 - p) * y0 + p * y1
    counts = n00, n01, n10, n11, frame["X"].isna().sum()
    weights = special.softmax(sum(map(special.xlogy, counts, cells))).sum((1, 2))
    exact = np.quantile(grid, [0.025, 0.975], weights=weights, method="inverted_cdf")
    _, lower, upper = ihh.query(ihh.fit(frame, "X -> Y", spec={"blanks": "fill"}), "X").loc[1]
    assert 0.8 < (upper - lower) / np.ptp(exact) < 1.5
    np.testing.assert_allclose([lower, upper], exact, atol=0.06)


def test_what_no_row_settles_is_wide_and_what_every_row_shows_is_not():
    frame = two_columns(0, 4_000, 0)
    net = ihh.fit(frame, "X -> Y", spec={"blanks": "fill"})
    _, lower, upper = ihh.query(net, "X").loc[1]
    assert lower < 0.25 < 0.55 < upper
    np.testing.assert_allclose(ihh.query(net, "Y"), ihh.query(ihh.fit(frame, "Y"), "Y"), atol=0.005)


def test_a_continuous_interval_allows_for_blanks_that_depend_on_another_column():
    errors = []
    for seed in range(12):
        x, noise = np.random.default_rng(seed).normal(size=(2, 600))
        y = 0.5 * x + noise
        net = oracles.fit_normal(pd.DataFrame({"X": np.where(y > 0, np.nan, x), "Y": y}), "X -> Y")
        mean, lower, upper = ihh.query(net, "X").loc["mean"]
        errors.append(mean / ((upper - lower) / 4))
    assert 0.4 < np.sqrt(np.mean(np.square(errors))) < 1.4  # in standard errors


def test_update_keeps_the_doubt_about_earlier_blanks():
    frame = oracles.visits(0, 4_000)
    frame.loc[:1_999, "Condition"] = None
    net = ihh.update(ihh.fit(frame[:2_010]), frame[2_010:])
    _, lower, upper = ihh.query(net, "Hospitalized", {"Condition": "High Fever"}).loc["Yes"]
    assert lower < 0.7 < upper


def test_too_many_cells_to_fill_are_refused():
    labels = {name: {"labels": range(100)} for name in "abc"}
    with pytest.raises(ihh.InputError, match=r'limit is 250,000\. Remove edges into "c"'):
        ihh.fit(
            pd.DataFrame({"a": [0, None], "b": 0, "c": 0}),
            "a, b -> c",
            spec={"columns": labels},
            prior=1,
        )


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(em, "MAX_ITERATIONS", 2)
    assert "did NOT converge in 2" in str(ihh.fit(blanked(oracles.visits(0, 200), 0.3)))


def test_update_fills_the_new_rows_blanks(er_frame):
    holed = blanked(er_frame[2_000:], 0.3)
    updated = ihh.update(ihh.fit(er_frame[:2_000]), holed)
    assert oracles.distance(updated, ihh.fit([er_frame[:2_000], holed])) < 1e-6
