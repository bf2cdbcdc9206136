"""OpenDP's own noise, which takes no seed. Each bound fails by chance less than once in 10^4."""

import itertools
import math
import tomllib
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from opendp import mod, prelude
from scipy import optimize, stats

import ihh_er as ihh
from ihh_er.privacy import accountant
from ihh_er.privacy.accountant import Accountant, Budget
from ihh_er.privacy.units import People
from tests.oracles import ROOT

LABELS = {"labels": ["x", "y"]}
OPEN = {"kind": "categorical"}
NUMBERS = {"range": [0, 5], "step": 1}


def people(rng, n):
    a = rng.choice(["x", "y"], n, p=[0.8, 0.2])
    return pd.DataFrame({"who": range(n), "a": a, "b": rng.choice(["x", "y"], n, p=[0.7, 0.3])})


def epsilon_of(rho, delta):
    """Canonne, Kamath and Steinke (2020), corollary 13, at the best Rényi order."""

    def at(order):
        rest = (order - 1) * math.log1p(-1 / order) - math.log(order * delta)
        return rho * order + rest / (order - 1)

    return optimize.minimize_scalar(at, bounds=(1.01, 1e4), options={"xatol": 1e-9}).fun


def chance_to_pass(threshold, scale, is_gaussian):
    """That the noisy count of a label that one person holds reaches the threshold."""
    noise = np.arange(-100 * threshold, 100 * threshold)
    mass = np.exp(-((noise / scale) ** 2) / 2 if is_gaussian else -np.abs(noise) / scale)
    return mass[1 + noise >= threshold].sum() / mass.sum()


@pytest.mark.parametrize("learn", [True, False])
@pytest.mark.parametrize("is_open", [True, False])
def test_the_costs_of_all_queries_add_up_to_the_stated_budget(
    monkeypatch, tmp_path, learn, is_open
):
    """With `is_open`, the release finds two columns' labels and its bound on a person's rows."""
    thresholds, name = [], "then_gaussian_threshold" if learn else "then_laplace_threshold"
    real = getattr(prelude.m, name)
    monkeypatch.setattr(prelude.m, name, lambda *x: thresholds.append(x) or real(*x))
    labels = OPEN if is_open else LABELS
    spec = {"unit": "who", "columns": {"a": labels, "b": labels, "n": NUMBERS}}
    spec |= ({} if learn else {"graph": "a, b -> n"}) | ({} if is_open else {"max_rows": 3})
    frame, delta = people(np.random.default_rng(0), 300).assign(n=2), 1e-6 * (learn or is_open)
    ihh.save(ihh.release(frame, 0.7, spec, learn=learn, delta=delta or None), tmp_path / "m.json")
    privacy = ihh.load(tmp_path / "m.json").privacy
    ratios = np.array([charge.sensitivity / charge.scale for charge in privacy.charges])
    costs = ratios**2 / 2 if learn else ratios
    np.testing.assert_allclose([charge.cost for charge in privacy.charges], costs, rtol=1e-12)
    deltas = [charge.delta for charge in privacy.charges if charge.delta]
    for scale, threshold in thresholds:
        assert min(deltas) / 10 < chance_to_pass(threshold, scale, learn) <= min(deltas)
    assert bool(thresholds) == is_open
    assert sum(deltas) <= delta
    spent = epsilon_of(costs.sum(), delta - sum(deltas)) if learn else costs.sum()
    assert 0.7 - 1e-6 < spent <= 0.7
    assert (privacy.epsilon, privacy.delta) == (0.7, delta)
    assert (len(costs), len(deltas)) == (6 + learn + 3 * is_open, 2 * is_open)


@pytest.mark.parametrize(("rows", "epsilon"), [(2, 2.1), (5, 5.6), (10, 12), (50, 92)])
def test_a_group_of_rows_is_protected_as_the_manual_says(rows, epsilon):
    rho = Accountant(Budget(1.0, 1e-9, True), [1.0]).total
    assert 0.98 * epsilon < epsilon_of(rows**2 * rho, 1e-9) <= epsilon
    assert f"| {rows} | {epsilon} |" in (ROOT / "docs/privacy.md").read_text("utf-8")


def test_the_oldest_opendp_allowed_has_an_unbiased_sampler():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    (oldest,) = (requirement.removeprefix("opendp>=") for requirement in extras["privacy"])
    assert tuple(map(int, oldest.split("."))) >= (0, 14, 2)


def test_opendp_refuses_a_query_past_the_budget():
    spender = Accountant(Budget(1.0, 1e-6, True), [1.0])
    spender.hold(People.of_single_rows({"a": np.zeros(1)}))
    spender.measure("one", lambda rows: np.zeros(1, int), 1)
    spender.charges.clear()  # our own count of the queries is not what stops it
    with pytest.raises(mod.OpenDPException, match="out of queries"):
        spender.measure("two", lambda rows: np.zeros(1, int), 1)


@pytest.mark.parametrize("learn", [True, False])
@pytest.mark.parametrize("epsilon", [1e-6, 1_000])
def test_no_label_of_under_five_people_is_found_at_either_end_of_epsilon(epsilon, learn):
    """The last is not "common", though OpenDP would cut it at the NUL."""
    labels = ["common"] * 50 + ["rare"] * 400 + ["common\0 and more"]
    frame = pd.DataFrame({"who": [*range(54), *[50] * 396, 99], "a": labels})
    spec = {"unit": "who", "columns": {"a": OPEN}} | ({} if learn else {"graph": "a"})
    net = ihh.release(frame, epsilon, spec, learn=learn, delta=1e-12)
    assert net.labels("a") == ("common",) * (epsilon > 1) + ("Other (rare)",)


@pytest.mark.parametrize("is_gaussian", [True, False])
@pytest.mark.parametrize("epsilon", [0.3, 1.0, 3.0, 10.0, 30.0, 100.0])
def test_one_persons_label_reaches_the_threshold_within_delta(monkeypatch, epsilon, is_gaussian):
    """By the exact sum, since OpenDP's own delta leaves out a count that equals the threshold."""
    name = "then_gaussian_threshold" if is_gaussian else "then_laplace_threshold"
    asked, noise = [], getattr(prelude.m, name)
    monkeypatch.setattr(prelude.m, name, lambda *args: asked.append(args) or noise(*args))
    books = Accountant(Budget(epsilon, 1e-9, is_gaussian, 1), [0.1, 0.9])
    books.hold(People.of_single_rows({"a": np.zeros(1)}))
    books.measure_common("labels", lambda _: {"mine": 1}, 1)
    (scale, threshold), draws = asked[-1], np.arange(-10_000, 10_001)
    chances = np.exp(-((draws / scale) ** 2) / 2 if is_gaussian else -np.abs(draws) / scale)
    assert chances[1 + draws >= threshold].sum() / chances.sum() <= books.charges[0].delta


def halve_the_noise(monkeypatch):
    """Each exact answer is doubled behind OpenDP's back, and each noisy one is halved."""
    measure, measure_common = Accountant.measure, Accountant.measure_common

    def of_sums(self, what, query, bound):
        noisy, scale = measure(self, what, lambda people: 2 * query(people), bound)
        return noisy / 2, scale

    def of_labels(self, what, query, fewest):
        noisy = measure_common(self, what, lambda people: query(people) + query(people), fewest)
        return {label: count / 2 for label, count in noisy.items()}

    monkeypatch.setattr(Accountant, "measure", of_sums)
    monkeypatch.setattr(Accountant, "measure_common", of_labels)


def breaches_pure_dp(monkeypatch, epsilon, runs=600):
    """Whether a lower confidence bound on the loss between two neighbouring files passes epsilon.

    The event is that both released counts reach those of the larger file, where the loss peaks.
    """
    columns = {name: {"labels": [0], "blanks": "state"} for name in "ab"}
    spec = {"graph": "a; b", "unit": "who", "max_rows": 2, "columns": columns}
    smaller = pd.DataFrame({"who": range(30), "a": 0, "b": 0})
    larger = pd.concat([smaller, pd.DataFrame({"who": 99, "a": [0] * 5, "b": 0})])
    hits = []
    for frame in (larger, smaller):
        nets = (ihh.release(frame, epsilon, spec) for _ in range(runs))
        hits.append(sum(min(m.counts[0] for m in net.privacy.measurements) >= 32 for net in nets))
    low, high = (stats.binomtest(n, runs).proportion_ci(1 - 1e-3) for n in hits)
    return math.log(low.low / high.high) > epsilon


def breaches_zcdp(monkeypatch, epsilon, runs=20):
    """Whether a learned release tells neighbours apart better than its rho allows.

    The auditor knows both files, and sees each query and its noisy answer. It projects the noise on
    the direction in which the person moves the answer, as the likelihood ratio test does. Under
    rho-zCDP by Gaussian noise, the person moves that sum by √(2 rho) of its sd at most.
    """
    spec = {"unit": "who", "columns": {"a": OPEN, "b": LABELS}}
    frame = people(np.random.default_rng(0), 1_500).assign(who=lambda rows: rows["who"] // 2)
    frame = pd.concat([frame, pd.DataFrame({"who": 999, "a": ["y"] * 5, "b": "y"})])
    held, shifts, noises = [], [], []
    hold, measure, measure_common = Accountant.hold, Accountant.measure, Accountant.measure_common

    def watch(query, noisy, scale):
        rows, sizes, keys = vars(held[-1]).values()
        without = People({name: cells[:-5] for name, cells in rows.items()}, sizes[:-1], keys[:-1])
        exact, other = query(held[-1]), query(without)
        shifts.append(((exact - other) ** 2).sum() / scale**2)
        noises.append((noisy - exact) / scale)

    def of_sums(self, what, query, bound):
        noisy, scale = measure(self, what, query, bound)
        watch(query, noisy, scale)
        return noisy, scale

    def of_labels(self, what, query, fewest):
        noisy = measure_common(self, what, query, fewest)
        counts, scale = np.array([*noisy.values()]), self.charges[-1].scale
        watch(lambda people: np.array([query(people)[label] for label in noisy]), counts, scale)
        return noisy

    monkeypatch.setattr(Accountant, "hold", lambda self, x: held.append(x) or hold(self, x))
    monkeypatch.setattr(Accountant, "measure", of_sums)
    monkeypatch.setattr(Accountant, "measure_common", of_labels)
    for _ in range(runs):
        ihh.release(frame, epsilon, spec, learn=True, delta=1e-6)
    assert len(shifts) == 9 * runs
    noise = np.concatenate(noises)
    variance = noise @ noise / stats.chi2.ppf(1e-5, len(noise))  # an upper confidence bound
    return epsilon_of(sum(shifts) / runs / variance / 2, 1e-6 / 2) > epsilon


def breaches_on_labels(monkeypatch, epsilon, runs=400):
    """Whether one person changes the chance that a label at the threshold is shown by too much."""
    budget = Budget(epsilon, 1e-6, False, 1)

    def is_shown(holders):
        spender = Accountant(budget, [1.0])
        spender.hold(People.of_single_rows({"a": np.full(holders, "x", object)}))
        return bool(spender.measure_common("labels", lambda x: Counter(x.rows["a"]), 1))

    least = next(n for n in itertools.count(1) if sum(is_shown(n) for _ in range(20)) > 10)
    hits = [sum(is_shown(holders) for _ in range(runs)) for holders in (least, least - 1)]
    more, fewer = (stats.binomtest(n, runs).proportion_ci(1 - 1e-4) for n in hits)
    return max(more.low / fewer.high, (1 - fewer.high) / (1 - more.low)) > math.exp(epsilon)


@pytest.mark.parametrize(
    ("finds_a_breach", "epsilon"),
    [
        pytest.param(breaches_pure_dp, 2, marks=pytest.mark.study),
        pytest.param(breaches_on_labels, 2, marks=pytest.mark.study),
        (breaches_zcdp, 1),
    ],
)
@pytest.mark.parametrize("is_halved", [False, True])
def test_an_audit_on_neighbouring_files_fails_just_when_the_noise_is_halved(
    monkeypatch, finds_a_breach, epsilon, is_halved
):
    if is_halved:
        halve_the_noise(monkeypatch)
    assert finds_a_breach(monkeypatch, epsilon) == is_halved


@pytest.mark.parametrize("features", [set(), {"contrib"}])
def test_a_release_leaves_opendps_flags_as_they_were(er_frame, monkeypatch, features):
    monkeypatch.setattr(mod, "GLOBAL_FEATURES", set(features))
    accountant._largest_total.cache_clear()
    ihh.release(er_frame, 1.0)
    assert features == mod.GLOBAL_FEATURES
