"""Releases that choose their own bins and graph, and given graphs with numbers."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from benchmarks import fidelity, hospital
from benchmarks.asking import random_question
from benchmarks.code_books import CODE_BOOKS
from ihh_er.formats.model_json import dumps, loads
from ihh_er.privacy import moment_fit
from ihh_er.privacy.density import StepDensity, smoothed
from tests import oracles
from tests.privacy.recorder import record

SPEC = {"unit": "row", "columns": CODE_BOOKS["visits"]}


def only(*names, **keys):
    return SPEC | {"columns": {name: SPEC["columns"][name] for name in names}} | keys


def visits(seed, n):
    return hospital.visits(np.random.default_rng(seed), n)


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    return record(monkeypatch, seed=0)


@pytest.fixture(scope="module")
def released():
    """The rows, their release, and synthetic rows from that."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        record(monkeypatch, seed=0)
        frame = visits(0, 8_000)
        net = loads(dumps(ihh.release(frame, 1.0, SPEC, learn=True, delta=1e-6)).encode())
    return frame, net, oracles.synthetic(net, 8_000)


def test_synthetic_rows_keep_the_links_that_no_one_named(released):
    frame, _, rows = released
    rng = np.random.default_rng(0)
    shuffled = frame.apply(lambda own: own.sample(frac=1, random_state=rng, ignore_index=True))
    floor, own, broken = (fidelity.pairs(x, frame) for x in (visits(1, 8_000), rows, shuffled))
    assert own - floor < (broken - floor) / 4
    real, synthetic = (fidelity.auc(x, frame, visits(2, 4_000), "admitted") for x in (frame, rows))
    assert synthetic > real - 0.02


def test_numbers_are_on_their_grid_and_blanks_are_where_they_belong(released):
    frame, _, rows = released
    assert list(rows) == list(frame)
    for name, rules in SPEC["columns"].items():
        assert rows[name].isna().mean() == pytest.approx(frame[name].isna().mean(), abs=0.02)
        assert rows[name].isna().any() == frame[name].isna().any()
        if "range" in rules:
            values = rows[name].dropna()
            assert values.between(*rules["range"]).all()
            assert (values % 1 == 0).all()
            assert values.mean() == pytest.approx(frame[name].mean(), abs=frame[name].std() / 10)
    assert rows["pregnant"][rows["sex"] == "M"].isna().mean() > 0.97
    assert rows["saturation"][rows["site"] == "East"].isna().mean() > 0.9


def test_intervals_cover_and_are_not_much_wider_than_the_noise_needs(released):
    frame, net, _ = released
    truth, rng, found = (
        pd.concat([frame, visits(3, 40_000)], ignore_index=True),
        np.random.default_rng(0),
        [],
    )
    while len(found) < 50:
        found += filter(None, [random_question(net, truth, frame.index, rng)])
    covered, width, raw = np.transpose(found)
    assert covered.mean() >= 0.9
    assert 1.2 < np.median(width / raw) < 3


def test_a_release_is_an_ordinary_network_that_needs_no_opendp(released, run, monkeypatch):
    frame, net, _ = released
    monkeypatch.setitem(sys.modules, "opendp", None)
    assert np.isfinite(ihh.log_prob(net, frame[:200])).all()
    assert "odds ratio" in str(net)
    ihh.save(net, "m.json")
    assert abs(len(run("sample", "m.json").out.splitlines()) - len(frame)) < 100
    answer = ihh.compare(net, "admitted", by="sex", adjust="age")
    assert answer.loc[("M", "yes", "difference"), ["lower", "upper"]].prod() < 0
    assert "two at a time" in answer.attrs["notes"][-1]
    _, lower, upper = ihh.query(net, "pulse", {"age": "<10"}).loc["mean"]
    assert lower < frame["pulse"][frame["age"] < 10].mean() < upper < lower + 20


def test_the_error_falls_as_epsilon_rises():
    frame, spec, errors = visits(0, 3_000), only("age", "pulse", "acuity", "wait"), []
    for epsilon in (0.1, 1, 10):
        net = ihh.release(frame, epsilon, spec, learn=True)
        errors.append(fidelity.pairs(oracles.synthetic(net, 8_000), frame[list(net.columns)]))
    assert errors[0] > 1.2 * errors[1] > 1.2**2 * errors[2]


def test_the_bins_close_in_on_skewed_values_and_heaps_in_a_wide_range():
    rng = np.random.default_rng(0)
    cost = np.where(rng.random(10_000) < 0.4, 0, rng.lognormal(5, 1, 10_000).round(2))
    heat = np.where(rng.random(10_000) < 0.5, 37, rng.normal(37.5, 1, 10_000).round(1))
    columns = {"cost": {"range": [0, 1e7], "step": 0.01}, "heat": {"range": [0, 60], "step": 0.1}}
    frame = pd.DataFrame({"cost": cost, "heat": heat})
    net = ihh.release(frame, 1.0, {"unit": "row", "columns": columns}, learn=True)
    for name, heap in (("cost", 0), ("heat", 37)):
        ranges = net.columns[name].ranges
        assert ranges.rows[ranges.low == heap] == pytest.approx((frame[name] == heap).sum(), 0.05)
        found = ihh.query(net, name, quantiles=[0.9])["value"]
        assert found["90%"] == pytest.approx(frame[name].quantile(0.9), abs=frame[name].std() / 5)
        assert found["mean"] == pytest.approx(frame[name].mean(), abs=frame[name].std() / 3)


def test_a_link_that_is_a_curve_or_a_certainty_is_kept():
    rng = np.random.default_rng(0)
    x, same = rng.integers(100, size=10_000), rng.choice(["a", "b"], 10_000)
    frame = pd.DataFrame({"x": x, "ends": np.abs(x - 50) > 30, "one": same, "two": same})
    columns = {"x": {"range": [0, 99], "step": 1}, "ends": {"labels": [False, True]}}
    columns |= {name: {"labels": ["a", "b"]} for name in ("one", "two")}
    net = ihh.release(frame, 1.0, {"unit": "row", "columns": columns}, learn=True)
    ends = ihh.query(net, "ends", by="x", bins={"x": [0, 15, 25, 75, 85, 100]})["probability"]
    np.testing.assert_allclose(ends.xs(True, level="ends").iloc[::2], [1, 0, 1], atol=0.06)
    assert ihh.query(net, "two", {"one": "a"}).loc["a", "probability"] > 0.97
    assert {frozenset(own) for own in net.privacy.accuracy.links} == {
        frozenset(own) for own in (("x", "ends"), ("one", "two"))
    }


@pytest.mark.parametrize("labels", [20, 2_000])
def test_codes_that_only_look_ordered_keep_their_own_effects_or_get_a_wide_interval(labels):
    rng = np.random.default_rng(0)
    code = rng.zipf(1.2, 60_000) % labels
    frame = pd.DataFrame({"code": code, "y": rng.random(len(code)) < 0.2 + 0.5 * (code % 2)})
    columns = {"code": {"labels": list(range(labels))}, "y": {"labels": [False, True]}}
    net = ihh.release(frame, 3.0, {"unit": "row", "columns": columns}, learn=True)
    found = ihh.query(net, "y", by="code").xs(True, level="y")[1:100]
    truth = 0.2 + 0.5 * (found.index % 2)
    assert ((found["lower"] < truth) & (truth < found["upper"])).mean() >= 0.9
    assert (found["upper"] - found["lower"])[:10].max() < 0.15
    _, lower, upper = ihh.query(net, "y", {"code": found.index[-1]}).loc[True]
    assert lower < truth[-1] < upper
    assert ("no links of their own in: code" in str(net)) == (labels > 100)


def test_a_rare_outcome_keeps_its_one_strong_cause():
    columns = {"age": {"range": [0, 99], "step": 1}} | {x: {"labels": [0, 1]} for x in "abcdy"}
    for seed in range(6):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.integers(2, size=(3_000, 4)), columns=list("abcd"))
        frame["age"] = rng.integers(100, size=3_000)
        frame["y"] = 1 * (rng.random(3_000) < 0.3 * np.exp((frame["age"] - 99) / 14))
        net = ihh.release(frame, 1.0, {"unit": "row", "columns": columns}, learn=True, delta=1e-6)
        risk = ihh.query(net, "y", by="age", bins={"age": [0, 70, 100]}, level=None)["probability"]
        assert risk.iloc[3] > 3 * risk.iloc[1], f"seed {seed}"


def test_the_specs_constraints_shape_the_graph():
    keys = {"tiers": [["admitted"], ["acuity"]], "require": "sex -> wait", "max_parents": 2}
    spec = only("sex", "age", "pulse", "acuity", "wait", "admitted", **keys)
    spec |= {"forbid": "age -> pulse; pulse -> age", "ignore": ["site"]}
    spec["columns"] |= {"site": {}}
    graph = ihh.release(visits(0, 5_000), 3.0, spec, learn=True).graph
    assert {("sex", "wait"), ("admitted", "acuity")} <= set(graph.edges)
    assert not {("age", "pulse"), ("pulse", "age")} & set(graph.edges)
    assert max(len(graph.parents(name)) for name in graph.nodes) == 2
    assert "site" not in graph.nodes


def numbers(learn, graph, **ranges):
    columns = {name: {"range": limits, "step": 1} for name, limits in ranges.items()}
    return {"unit": "row", "columns": columns} | ({} if learn else {"graph": graph})


@pytest.mark.parametrize("learn", [True, False])
@pytest.mark.parametrize(("heap", "reach"), [(0, 1_000), (137, 1_000), (2_025, 1_000_000)])
def test_a_heap_inside_a_wide_range_stays_on_its_value(learn, heap, reach):
    rng = np.random.default_rng(0)
    x = heap + np.where(rng.random(20_000) < 0.4, 0, rng.normal(0, 200, 20_000).round())
    net = ihh.release(
        pd.DataFrame({"x": x}), 1.0, numbers(learn, "x", x=[-reach, reach]), learn=learn
    )
    found = ihh.query(net, "x", bins={"x": [-np.inf, heap, heap + 1, np.inf]})["probability"]
    np.testing.assert_allclose(found, [0.3, 0.4, 0.3], atol=0.025)


def test_a_range_too_wide_to_close_in_on_is_named_and_gets_wide_intervals():
    x = 3e11 + np.random.default_rng(0).integers(100, size=5_000)
    net = ihh.release(pd.DataFrame({"x": x}), 1.0, numbers(True, "x", x=[0, 1e12]), learn=True)
    assert "in need of a narrower range: x" in str(net)
    assert "Good for little" in str(net)
    _, lower, upper = ihh.query(net, "x", bins={"x": [0, 3e11 + 50, np.inf]}).iloc[0]
    assert lower < 0.5 < upper


def test_a_strong_link_between_numbers_holds_in_their_tails():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(50, 10, 20_000).round()})
    frame["y"] = frame["x"] + rng.normal(0, 3, 20_000).round()
    net = ihh.release(frame, 5.0, numbers(True, "", x=[0, 120], y=[0, 120]), learn=True)
    for given, rows in ((">=70", frame["x"] >= 70), ("<30", frame["x"] < 30)):
        _, lower, upper = ihh.query(net, "y", {"x": given}).loc["mean"]
        assert lower < frame["y"][rows].mean() < upper < lower + 8


@pytest.mark.parametrize("learn", [True, False])
def test_intervals_and_links_allow_for_a_persons_rows_being_alike(learn):
    people = pd.DataFrame(np.random.default_rng(0).integers(2, size=(1_000, 5)), columns=[*"abcde"])
    frame = people.loc[people.index.repeat(20)].reset_index(names="who")
    spec = {"unit": "who", "max_rows": 20, "columns": {name: {"labels": [0, 1]} for name in people}}
    net = ihh.release(frame, 30.0, spec | ({} if learn else {"graph": "a"}), learn=learn)
    _, lower, upper = ihh.query(net, "a").iloc[0]
    assert upper - lower == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 1_000), rel=0.15)
    assert not (learn and net.privacy.accuracy.links)


@pytest.mark.parametrize("learn", [True, False])
def test_with_the_same_noisy_answers_two_files_give_the_same_release(monkeypatch, seeded, learn):
    spec = only("sex", "age", "pregnant") | ({} if learn else {"graph": "sex, age -> pregnant"})
    first = dumps(ihh.release(visits(0, 2_000), 1.0, spec, learn=learn))
    replayed = record(monkeypatch, seed=0)
    monkeypatch.setattr(
        type(seeded[0]).__base__, "hold", lambda self, _: setattr(self, "people", seeded[0].people)
    )
    other = visits(1, 50).iloc[::-1, ::-1].assign(sex="Secret")
    assert dumps(ihh.release(other, 1.0, spec, learn=learn)) == first
    assert len(replayed) == 1


@pytest.mark.parametrize("rows", [0, 1, 40])
@pytest.mark.parametrize("epsilon", [1e-6, 1_000])
def test_a_table_with_next_to_nothing_in_it_is_released(rows, epsilon):
    frame = visits(0, rows).assign(saturation=np.nan, sex="F")
    for names in (["age"], ["age", "saturation", "sex", "one"]):
        columns = SPEC["columns"] | {"one": {"labels": ["F"], "from": "sex"}}
        spec = {"unit": "row", "columns": {name: columns[name] for name in names}}
        net = loads(dumps(ihh.release(frame, epsilon, spec, learn=True)).encode())
        _, lower, upper = ihh.query(net, "age", bins={"age": [0, 40, 200]}).iloc[0]
        assert upper - lower > 0.2
        assert "Good for" in str(net)


def test_the_summary_says_what_the_noise_drowned(released):
    assert "Good for: shares, means and links between pairs" in str(released[1])
    frame = visits(0, 1_267).assign(rare=lambda own: np.where(own.index < 5, "yes", "no"))
    twice = {f"{name} 2": rules | {"from": name} for name, rules in SPEC["columns"].items()}
    columns = SPEC["columns"] | twice | {"rare": {"labels": ["no", "yes"]}}
    text = str(ihh.release(frame, 1.0, SPEC | {"columns": columns}, learn=True, delta=1e-6))
    assert "cannot give much" in text
    assert "rare" in text.split("stands out of the noise: ")[1].splitlines()[0]
    assert "rare" in text.split("no clear link: ")[1].splitlines()[0]


def test_a_given_graph_takes_numbers_and_stays_pure():
    frame, spec = visits(0, 10_000), only("site", "age", "saturation", "admitted", "pregnant")
    spec["columns"]["pregnant"] = spec["columns"]["pregnant"] | {"blanks": "state"}
    spec["graph"] = "site -> saturation; age -> admitted; age -> pregnant"
    net = loads(dumps(ihh.release(frame, 1.0, spec)).encode())
    assert (net.privacy.delta, "Laplace" in net.privacy.mechanism) == (0, True)
    rows = oracles.synthetic(net, 8_000)
    assert (rows["age"] % 1 == 0).all()
    assert rows["saturation"][rows["site"] == "East"].isna().mean() > 0.95
    assert rows["pregnant"][rows["age"] > 60].isna().mean() > 0.95
    old = frame["age"] >= 65
    _, lower, upper = ihh.query(net, "admitted", {"age": ">=65"}).loc["yes"]
    assert lower < (frame["admitted"][old] == "yes").mean() < upper < lower + 0.1
    _, lower, upper = ihh.query(net, "age").loc["mean"]
    assert lower < frame["age"].mean() < upper < lower + 3


def test_a_value_takes_its_nearest_grid_point_even_outside_the_range(seeded, caplog):
    frame = pd.DataFrame({"x": [0, 7.4, 7.5, 22.5, 100, -1, 101, 1e300, None, "old"]})
    spec = {"unit": "row", "columns": {"x": {"range": [0, 100], "step": 15}}}
    ihh.release(frame, np.int64(1), spec, learn=True)
    assert seeded[0].people.rows["x"].tolist() == [0, 0, 1, 2, 6, 0, 6, 6, 7, 7]
    assert '"x" is blank or cannot be read in 2 rows' in caplog.text
    assert '"x" has values outside its range' in caplog.text


def test_a_spec_that_matches_no_cell_is_blamed():
    text = str(
        ihh.release(visits(0, 5_000).assign(sex="?", age="?"), 1.0, only("sex", "age"), learn=True)
    )
    assert "outside the spec's labels: sex, age" in text
    assert "Check the spec" in text


@pytest.mark.parametrize(
    ("spec", "keys", "message"),
    [
        (SPEC, {}, "has no `graph`.*--learn"),
        (SPEC | {"graph": "age"}, {"learn": True}, "Remove `graph`"),
        (SPEC | {"graph": "age"}, {"delta": 1e-6}, "Leave `delta` out"),
        (SPEC, {"learn": True, "delta": 0.1}, "`delta` is from"),
        (SPEC, {"learn": True, "delta": 0}, "`delta` is from"),
        (only("age", blanks="fill"), {"learn": True}, "keeps blanks as a state"),
        (only("age", ignore=["age"]), {"learn": True}, "0 columns to release"),
        ({"columns": {"age": {"range": [0, 9]}}}, {"learn": True}, "step = 1"),
        ({"columns": {"age": {"range": [0, 1e9], "step": 1e-9}}}, {"learn": True}, "raise `step`"),
    ],
)
def test_a_spec_or_budget_that_cannot_be_used_says_what_to_change(spec, keys, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.release(visits(0, 5), 1.0, spec, **keys)


def test_a_damaged_record_of_the_noise_is_refused(released):
    saved = json.loads(dumps(released[1]))
    del saved["privacy"]["accuracy"]["count_sd"]["age"]
    with pytest.raises(ihh.InputError, match="damaged"):
        loads(json.dumps(saved).encode())


def test_with_no_noise_the_moment_fit_finds_the_regression_that_made_the_moments():
    rng = np.random.default_rng(0)
    psi, phi = rng.normal(size=(2_000, 3)).astype(np.float32), rng.normal(size=(5, 2))
    weights = np.array([[0.8, -0.3], [0.0, 0.0], [0.4, 0.5]])
    p = np.exp(psi @ weights @ phi.T + rng.normal(size=5))
    p /= p.sum(1, keepdims=True)
    moments, (column, row) = (psi - psi.mean(0)).T @ p @ phi / len(p), np.indices((2, 3))
    row, column, ones = row.ravel(), column.ravel(), np.ones(6)
    targets = moment_fit.Targets(row, column, row, moments[row, column], ones * 1e-8, ones)
    fit, found = moment_fit.fit_to_correlations(psi, phi, p.mean(0), 0, targets, 1e9, [], 3)
    np.testing.assert_allclose(found, p, atol=2e-3)
    np.testing.assert_allclose(fit.weights, weights[fit.targets.row, fit.targets.column], atol=0.01)


def test_smoothing_a_noisy_histogram_brings_it_nearer_to_the_truth():
    rng, edges = np.random.default_rng(0), np.arange(41)
    truth = 200 * np.exp(-(((edges[:-1] - 14) / 6) ** 2) / 2)
    noisy = truth + rng.normal(0, 30, 40)
    sums, clipped = np.vstack([np.eye(40), np.ones(40)]), np.maximum(noisy, 1e-3)
    found = smoothed(
        edges, StepDensity(edges, clipped), sums, np.append(noisy, truth.sum()), np.full(41, 30)
    )
    assert np.abs(found.rows - truth).sum() < np.abs(clipped - truth).sum() * 0.7
