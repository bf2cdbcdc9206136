"""Regressions against brute force over the NumPyro model, NUTS and SciPy."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy import optimize, special, stats

import ihh_er as ihh
from ihh_er.families.regression import Regression
from ihh_er.generative import sample
from ihh_er.inference.elimination import batches, problem
from ihh_er.inference.elimination.evidence import read_evidence
from ihh_er.inference.questions import intervals, spread
from ihh_er.regression import fit as fitting
from tests import oracles

KEY = jax.random.key(0)


@functools.cache
def small_network(seed):
    """Numbers of a few values each, so that every row can be listed. x and c have blank states."""
    rng, n = np.random.default_rng(seed), 1_500
    a = rng.integers(3, size=n)
    x = rng.binomial(5, 0.3 + 0.2 * a) / 2
    b = (rng.random(n) < special.expit(np.where(a == 1, 2, -1) * (x - 1.2) * 2)).astype(int)
    y = rng.binomial(6, special.expit(x - b - 1)) / 10
    c = rng.binomial(2, special.expit(5 * y - x))
    frame = pd.DataFrame({"a": a, "x": x, "b": b, "y": y, "c": c})
    frame[["x", "c"]] = oracles.blanked(frame[["x", "c"]], 0.15, seed)
    return ihh.fit(frame, "a -> x; a, x -> b; x, b -> y; a, x, y -> c", spec={"blanks": "state"})


@functools.cache
def cells_of(net):
    """Every row that can be drawn, with its log-density in the NumPyro model."""
    values = [range(3), [*np.arange(6) / 2, np.nan], range(2), np.arange(7) / 10, [0, 1, 2, -1]]
    cells = pd.DataFrame(itertools.product(*values), columns=list("axbyc"))
    score = jax.jit(jax.vmap(lambda row: log_density(ihh.numpyro_model(net), (), {}, row)[0]))
    logs = np.asarray(score({name: cells[name].to_numpy() for name in cells}), float)
    return cells.assign(log=logs, p=np.exp(logs) * 0.1 * np.where(cells["x"].isna(), 1, 0.5))


def given_of(cells, given):
    for name, value in given.items():
        blank = cells[name].isna() | (cells[name] == -1)
        cells = cells.assign(
            p=cells["p"] * (blank if value is None else cells[name].isin(np.atleast_1d(value)))
        )
    return cells


def answer_of(cells, target):
    recorded = cells[cells[target] >= 0]
    mass = recorded.groupby(target)["p"].sum() / recorded["p"].sum()
    if target in "abc":
        return mass.to_numpy()
    mean = mass @ mass.index
    return np.array([mean, np.sqrt(mass @ (mass.index - mean) ** 2)])


@pytest.fixture(params=["tabulated", "sliced"])
def net(request, monkeypatch):
    """A fresh network, whose regressions are looked up in tables or worked out as needed."""
    if request.param == "sliced":
        monkeypatch.setattr(Regression, "is_tabulated", False)
    found = small_network(request.param == "sliced")
    found._derived.clear()
    yield found
    found._derived.clear()


@pytest.fixture
def sampling(monkeypatch):
    """Makes every question with a regression too large for elimination, until it is undone."""
    monkeypatch.setattr(problem.Problem, "is_exact", lambda self, budget=0: not self.logits)
    return monkeypatch


QUESTIONS = [
    ("b", {}),
    ("y", {"a": 1}),
    ("a", {"y": 0.3, "c": 2}),
    ("x", {"c": [0, 1], "b": 1}),
    ("c", {"x": None}),
    ("b", {"c": None, "x": 1.5}),
]


def test_every_row_scores_as_in_the_numpyro_model(net):
    cells = cells_of(net)
    assert net.families["b"].model.design.rules
    rows = {name: cells[name].to_numpy() for name in net.columns}
    compiled = jax.jit(lambda rows: ihh.log_prob(net, rows))
    for scores in (compiled(rows), ihh.log_prob(net, ihh.decode(net, rows))):
        np.testing.assert_allclose(scores, cells["log"], atol=2e-4)
    assert cells["p"].sum() == pytest.approx(1, abs=2e-3)


def test_an_absent_column_is_summed_out_and_a_blank_state_is_evidence(net):
    cells = cells_of(net)
    margin = cells.groupby(["a", "b", "c"], as_index=False)["p"].sum()
    frame = ihh.decode(net, dict(margin[["a", "b", "c"]]))
    for rows in (frame, ihh.encode(net, frame)):
        np.testing.assert_allclose(np.exp(ihh.log_prob(net, rows)), margin["p"], rtol=3e-3)


@pytest.mark.parametrize(("target", "given"), QUESTIONS)
def test_answers_agree_with_brute_force(net, target, given):
    expected = answer_of(given_of(cells_of(net), given), target)
    np.testing.assert_allclose(ihh.query(net, target, given).iloc[:, 0], expected, atol=3e-4)
    if not any(isinstance(value, list) for value in given.values()) and given:
        np.testing.assert_allclose(
            ihh.predict(net, target, pd.DataFrame([given])).iloc[0], expected, atol=3e-4
        )


def test_an_intervention_is_the_truncated_factorization(net):
    cells = cells_of(net)
    without_y = cells.groupby(["a", "x", "b"], dropna=False)["p"].transform("sum")
    with_y = cells.groupby(["a", "x", "b", "y"], dropna=False)["p"].transform("sum")
    truncated = given_of(cells.assign(p=cells["p"] * without_y / with_y), {"y": 0.5})
    expected = answer_of(truncated, "c")
    np.testing.assert_allclose(
        ihh.query(net, "c", do={"y": 0.5})["probability"], expected, atol=3e-4
    )
    drawn = oracles.synthetic(net, do={"y": 0.5})["c"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(drawn, expected, atol=0.012)


def assert_follows(net, given):
    cells, rows = given_of(cells_of(net), given), ihh.sample(KEY, net, 40_000, given)
    codes = {name: np.asarray(values) for name, values in rows.items()}
    codes |= {"x": np.nan_to_num(2 * codes["x"], nan=6), "y": 10 * codes["y"], "c": codes["c"] % 4}
    listed = pd.DataFrame(np.ndindex(3, 7, 2, 7, 4), columns=list("axbyc")).assign(p=cells["p"])
    oracles.assert_follows({name: own.round().astype(int) for name, own in codes.items()}, listed)


@pytest.mark.parametrize("given", [{}, {"a": 2}, {"y": 0.3, "c": [0, 1]}, {"x": None, "c": 1}])
def test_rows_follow_the_numpyro_model(net, given):
    assert_follows(net, given)


def test_rows_by_rejection_follow_the_model_also_under_jit(net, sampling):
    given = {"y": 0.3, "c": [0, 1]}
    assert sample._program(net, read_evidence(net, given, None)).rejection
    assert_follows(net, given)
    compiled = jax.jit(lambda key: ihh.sample(key, net, 50, given))(KEY)
    np.testing.assert_array_equal(compiled["b"], ihh.sample(KEY, net, 50, given)["b"])


@pytest.mark.parametrize(("target", "given"), QUESTIONS)
def test_an_answer_by_sampling_agrees_with_elimination_within_its_stated_error(
    target, given, sampling
):
    net = small_network(0)
    sampled = ihh.query(net, target, given)
    assert sampled.equals(ihh.query(net, target, given))
    sampling.undo()
    exact = ihh.query(net, target, given)
    error = float(sampled.attrs["notes"][0].split("at most ")[1].split()[0])
    assert 0 < error < 0.02
    assert (sampled - exact).iloc[:, 0].abs().max() < 4 * error + 1e-9
    widths = [own["upper"] - own["lower"] for own in (sampled, exact)]
    assert (widths[0] / widths[1]).between(0.85, 1.3).all()


def test_groups_and_joint_targets_by_sampling_agree_with_elimination(sampling):
    question = small_network(0), ["b", "c"], {"a": [0, 2]}, None, "a"
    sampled = ihh.query(*question)
    sampling.undo()
    pd.testing.assert_frame_equal(sampled, ihh.query(*question), atol=0.02)


def test_rows_by_sampling_agree_with_elimination_and_say_so(sampling, caplog):
    net = small_network(0)
    frame = oracles.synthetic(net, 60)[["a", "c"]]
    sampled = ihh.log_prob(net, frame), ihh.predict(net, "y", frame), ihh.predict(net, "b", frame)
    assert "weighted samples" in caplog.text
    sampling.undo()
    exact = ihh.log_prob(net, frame), ihh.predict(net, "y", frame), ihh.predict(net, "b", frame)
    for found, expected, tolerance in zip(sampled, exact, (0.1, 0.02, 0.07), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_an_interval_by_the_delta_method_matches_one_by_draws(monkeypatch):
    net, question = oracles.ward_network(), ("admitted", {"site": "B"})
    by_draws = ihh.query(net, *question)
    monkeypatch.setattr(intervals, "_QUICK", 0)
    by_delta = ihh.query(net, *question)
    assert not by_delta.equals(by_draws)
    np.testing.assert_allclose(by_delta, by_draws, atol=0.005)


@functools.cache
def wide_network():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000, 6)).round(2)
    frame = (
        pd.DataFrame(x).add_prefix("x").assign(y=(x.sum(1) + rng.normal(0, 0.5, 1_000)).round(2))
    )
    frame["z"] = (frame["y"] + rng.normal(0, 0.3, 1_000)).round(2)
    return ihh.fit(frame, f"{', '.join(frame.columns[:6])} -> y -> z"), frame


def test_a_family_too_large_to_enumerate_is_exact_with_its_blanket_known(caplog):
    net, frame = wide_network()
    for target in ("x0", "y"):
        row = frame.iloc[0].drop(target).to_dict()
        values = np.arange(-1_000, 1_001) / 100
        mass = special.softmax(ihh.log_prob(net, pd.DataFrame(row | {target: values})))
        answer = ihh.query(net, target, row)
        assert answer.loc["mean", "value"] == pytest.approx(mass @ values, abs=2e-3)
        np.testing.assert_allclose(ihh.predict(net, target, frame[:1]).iloc[0], answer["value"])
    assert "samples" not in caplog.text
    assert "weighted samples" in ihh.query(net, "x0", {"z": 1.0}).attrs["notes"][0]


def test_evidence_that_too_few_samples_bear_on_is_refused():
    net, frame = wide_network()
    given = {"y": frame["y"].max(), "x0": frame["x0"].min(), "x1": frame["x1"].min()}
    with pytest.raises(ihh.InputError, match="samples only about"):
        ihh.query(net, "x2", given)
    with pytest.raises(ihh.InputError, match="samples only about"):
        ihh.sample(KEY, net, 10, given)


def test_a_network_of_tables_is_never_answered_by_sampling(er_net, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_FOR_A_ROW", 0)
    monkeypatch.setattr(problem.Problem.is_exact, "__defaults__", (0,))
    assert ihh.query(er_net, "Condition", {"Antibiotics": "No"}).attrs["notes"] == []
    assert ihh.log_prob(er_net, pd.DataFrame({"Antibiotics": ["No", "Yes"]})) == pytest.approx(
        np.log(ihh.query(er_net, "Antibiotics")["probability"])
    )


def test_a_yes_no_child_of_yes_no_parents_is_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(400, 8))
    y = rng.random(400) < special.expit(x @ np.linspace(-1.5, 1.5, 8))
    net = ihh.fit(pd.DataFrame(x).add_prefix("x").assign(y=y), {"y": [f"x{i}" for i in range(8)]})
    family = net.families["y"].model
    products = [np.all([np.isin(x[:, i], on) for i, on in rule], 0) for rule in family.design.rules]
    assert len(products) == 28
    x = np.column_stack([x, *products])

    def loss(beta):
        logits = beta[0] + x @ beta[1:]
        return (
            np.sum(np.logaddexp(0, logits) - y * logits)
            + np.sum((beta[1:] / family.prior_sd[:, 0]) ** 2) / 2
        )

    np.testing.assert_allclose(
        family.weights[:, 0], optimize.minimize(loss, np.zeros(37)).x[1:], atol=0.02
    )


@pytest.mark.study
def test_intervals_agree_with_nuts():
    rng, n = np.random.default_rng(0), 400
    g = rng.integers(2, size=n)
    x = rng.binomial(6, 0.35 + 0.25 * g) / 2
    frame = pd.DataFrame({"g": g, "x": x, "y": rng.binomial(2, special.expit(x - 1.5 - g / 2))})
    net = ihh.fit(frame, "g -> x; g, x -> y")
    model = ihh.numpyro_model(net, priors=True)
    mcmc = MCMC(NUTS(model, dense_mass=True), num_warmup=400, num_samples=1_200, progress_bar=False)
    mcmc.run(KEY, ihh.encode(net, frame))

    def density(draw, **row):
        trace = log_density(model, (), {}, draw | {"g": 1, "x": 1.5, "y": 2} | row)[1]
        return {name: trace[name]["fn"].log_prob(trace[name]["value"]) for name in "xy"}

    def answers(draw):
        grid = np.arange(7) / 2
        mass = jax.nn.softmax(jax.vmap(lambda x: density(draw, x=x)["x"])(grid))
        return mass @ grid, jax.numpy.exp(density(draw)["y"])

    mean, share = jax.jit(jax.vmap(answers))(mcmc.get_samples())
    found = (
        ihh.query(net, "x", {"g": 1}).loc["mean"],
        ihh.query(net, "y", {"g": 1, "x": 1.5}).loc[2],
    )
    for answer, draws in zip(found, (mean, share), strict=True):
        expected = np.quantile(draws, [0.5, 0.025, 0.975])
        np.testing.assert_allclose(answer, expected, atol=0.12 * (expected[2] - expected[1]))


def test_the_factored_laplace_approximation_is_close_to_the_whole_one(monkeypatch):
    monkeypatch.setattr(spread, "_BUDGET", 10**9)  # or the draws' own error would blur the ratio
    frame, widths = oracles.ward_frame(1, 1_500), []
    for most in (0, 10_000):
        monkeypatch.setattr(fitting, "_MOST_EXACT", most)
        net = ihh.fit(frame, "site, age -> pulse")
        answers = pd.concat(
            [ihh.query(net, "pulse", given, by="site") for given in ({}, {"age": 70})]
        )
        widths.append(answers["upper"] - answers["lower"])
    assert (widths[0] / widths[1]).between(0.8, 1.5).all()


@pytest.mark.study
def test_intervals_cover_on_a_shape_that_the_model_does_not_assume():
    truth, hits, widths = {"A": 40 * 0.8, "B": 40 * np.exp(0.5) * 0.8}, [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        site = rng.choice(["A", "B"], 600)
        wait = rng.gamma(1.5, 40 / 1.5 * np.exp(0.5 * (site == "B"))) * (rng.random(600) < 0.8)
        frame = pd.DataFrame({"site": site, "wait": wait.round(1)})
        answer = ihh.query(ihh.fit(frame, "site -> wait"), "wait", by="site").xs("mean", level=1)
        hits += [
            answer.loc[x, "lower"] < mean < answer.loc[x, "upper"] for x, mean in truth.items()
        ]
        widths += list(
            (answer["upper"] - answer["lower"]) / frame.groupby("site")["wait"].sem() / 3.92
        )
    assert np.mean(hits) >= 0.9
    assert 0.85 < np.mean(widths) < 1.15


def test_a_group_of_two_rows_does_not_blow_up_an_overall_mean():
    wait = np.random.default_rng(0).lognormal(3, 1.2, 2_000).round()
    frame = pd.DataFrame({"g": ["rare"] * 2 + ["a", "b"] * 999, "wait": wait})
    mean, lower, upper = ihh.query(ihh.fit(frame, "g -> wait"), "wait").loc["mean"]
    assert mean == pytest.approx(wait.mean(), rel=1e-3)
    assert upper - lower == pytest.approx(3.92 * stats.sem(wait), rel=0.25)


def test_the_table_shows_odds_ratios_that_queries_bear_out():
    net = oracles.ward_network()
    table = net.table("admitted")
    (age, *_, old), pulse = table.loc["age"].index, table.loc["pulse"].index[2]
    reference = table.loc["age"].index[2]
    shares = [
        ihh.query(net, "admitted", {"age": x, "pulse": pulse})["probability"]["Yes"]
        for x in (reference, old)
    ]
    ratio, lower, upper = table.loc[("age", old), ["odds ratio", "lower", "upper"]]
    assert ratio == pytest.approx(np.exp(np.diff(special.logit(shares))).item())
    assert lower < np.exp((old - reference) / 20) < upper
    assert table.loc[("age", age), "odds ratio"] < 1
    assert "p(admitted | age, pulse), categorical, as a regression" in str(net)
    assert list(net.table("wait"))[:2] == ["mean", "sd"]


def test_a_number_can_be_the_parent_of_a_normal_column():
    frame = oracles.ward_frame(0, 2_000)
    net = ihh.fit(frame, "site, age -> pulse", spec={"columns": {"pulse": {"kind": "normal"}}})
    slopes = [np.polyfit(own["age"], own["pulse"], 1)[0] for _, own in frame.groupby("site")]
    np.testing.assert_allclose(net.table("pulse")["slope on age"], slopes, atol=0.005)
    ages = pd.DataFrame({"site": "B", "age": np.sort(frame["age"].unique()), "pulse": 70.0})
    mass = special.softmax(ihh.log_prob(net, ages))
    given = {"site": "B", "pulse": 70.0}
    assert ihh.query(net, "age", given).loc["mean", "value"] == pytest.approx(mass @ ages["age"])
    assert oracles.synthetic(net, given=given)["age"].mean() == pytest.approx(
        mass @ ages["age"], abs=0.5
    )
    np.testing.assert_allclose(
        oracles.compiled_scores(net, ages), ihh.log_prob(net, ages), atol=1e-4
    )
