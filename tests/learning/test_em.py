import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ihh_er as ihh
from ihh_er.learning import em
from tests import oracles
from tests.oracles import blanked


def test_an_incomplete_row_is_not_dropped():
    frame = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 1, None]})
    net = ihh.fit(frame, "A -> B", prior=0)
    assert net.table("A")[1].item() == 0.5
    assert "Read 4 rows" in str(net)
    assert "Blank cells: B 1" in str(net)


@pytest.mark.parametrize("seed", oracles.SEEDS)
def test_the_counts_are_a_fixed_point_of_brute_force_em(seed):
    truth = oracles.random_network(seed)
    frame = blanked(oracles.draw(oracles.joint(truth), np.random.default_rng(seed), 60), 0.3)
    labels = {name: {"labels": truth.labels(name)} for name in truth.nodes}
    net = ihh.fit(frame, truth.graph, spec={"columns": labels})
    cells, expected = oracles.joint(net), 0
    for _, row in frame.iterrows():
        mass = oracles.agreeing(cells, row.dropna())["p"]
        expected += mass / mass.sum()
    for name, node in net.nodes.items():
        counts = expected.groupby([cells[n] for n in node.family]).sum().to_numpy()
        mass = counts.reshape(-1, node.size) + 1 / node.size
        np.testing.assert_allclose(net.table(name), mass / mass.sum(1, keepdims=True), atol=1e-4)


def test_em_finds_the_maximum_likelihood_of_a_mixed_network():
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

    net = ihh.fit(frame, "g -> x; g, x -> w", prior=0)
    zero, *of_w = net.table("w").to_numpy().T
    logits = special.logit([net.table("g")[1].item(), *zero])
    theta = np.concatenate([logits, *net.table("x").to_numpy().T, *of_w])
    assert log_likelihood(theta) == pytest.approx(ihh.log_prob(net, frame).sum())
    assert np.abs(optimize.approx_fprime(theta, log_likelihood, 1e-7)).max() < 0.01


def test_with_blanks_intervals_cover_and_estimates_beat_complete_rows():
    frames = [blanked(oracles.visits(seed, 500), 0.3, seed + 1_000) for seed in range(200)]
    nets = [ihh.fit(frame) for frame in frames]
    assert (oracles.coverage(nets) >= 0.92).all()
    complete = [ihh.fit(frame.iloc[:, 1:].dropna()) for frame in frames]
    errors = [
        np.mean([oracles.distance(net, ihh.er.network()) for net in own])
        for own in (nets, complete)
    ]
    assert errors[0] < 0.85 * errors[1]


def test_filled_in_cells_do_not_narrow_an_interval():
    seen = pd.DataFrame({"A": [0, 1] * 10, "B": [0, 0, 1, 1] * 5})
    more = pd.concat([seen, pd.DataFrame({"A": None, "B": [0, 1] * 500})])
    before, after = (ihh.query(ihh.fit(rows, "A -> B"), "A") for rows in (seen, more))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(em, "MAX_ITERATIONS", 2)
    assert "did NOT converge in 2" in str(ihh.fit(blanked(oracles.visits(0, 200), 0.3)))


def test_update_fills_the_new_rows_blanks(er_frame):
    holed = blanked(er_frame[2_000:], 0.3)
    updated = ihh.update(ihh.fit(er_frame[:2_000]), holed)
    assert oracles.distance(updated, ihh.fit([er_frame[:2_000], holed])) < 1e-6
