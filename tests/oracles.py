"""Generated networks, and slow answers that share no code with the fast paths."""

import functools
import itertools
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from numpyro.infer.util import log_density
from scipy import special, stats

import ihh_er as ihh
from ihh_er.families.discrete import GivenTable
from ihh_er.schema.column import Column

ROOT = Path(__file__).parent.parent
SEEDS = range(6)


def from_tables(graph, **tables):
    """A network with the labels 0, 1, ... and the given tables."""
    tables = {name: np.array(table, float) for name, table in tables.items()}
    columns = {n: Column(n, labels=tuple(range(t.shape[-1]))) for n, t in tables.items()}
    return ihh.Network(ihh.Graph(graph), columns, {n: GivenTable(t) for n, t in tables.items()})


def random_graph(rng, size, density=0.45):
    names = [f"v{i}" for i in rng.permutation(size)]
    return ihh.Graph(
        {
            name: [p for p in rng.permutation(names[:i]).tolist() if rng.random() < density][:3]
            for i, name in enumerate(names)
        }
    )


@functools.cache
def random_network(seed, sizes=(1, 2, 2, 3, 3, 5)):
    """Six columns with these numbers of labels, and with zeros in the tables."""
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, 6)
    sizes = {name: rng.choice(sizes) for name in graph.nodes}
    tables = {}
    for name in graph.nodes:
        table = rng.dirichlet(np.ones(sizes[name]), [sizes[p] for p in graph.parents(name)])
        table[(table < 0.12) & (table < table.max(-1, keepdims=True))] = 0
        tables[name] = table / table.sum(-1, keepdims=True)
    return from_tables(graph, **tables)


@functools.cache
def joint(net, do=()):
    """Every cell and its probability `p`, by NumPyro's `log_density` of the model function."""
    if do:  # the truncated factorization: each set column's table becomes a point mass
        tables = {name: net.probabilities(name) for name in net.nodes}
        for name, code in do:
            tables[name] = np.broadcast_to(np.eye(net.nodes[name].size)[code], tables[name].shape)
        return joint(from_tables(net.graph, **tables))
    cells = itertools.product(*(range(node.size) for node in net.nodes.values()))
    frame = pd.DataFrame(cells, columns=list(net.nodes))
    model = ihh.numpyro_model(net)
    score = jax.jit(jax.vmap(lambda row: log_density(model, (), {}, row)[0]))
    logs = score({name: frame[name].to_numpy() for name in frame})
    return frame.assign(p=np.exp(np.asarray(logs, float)))


def agreeing(cells, given):
    for name, value in given.items():
        cells = cells.assign(p=cells["p"] * cells[name].isin(np.atleast_1d(value)))
    return cells


def draw(cells, rng, n):
    """`n` rows from a frame of cells."""
    picked = rng.choice(len(cells), n, p=cells["p"] / cells["p"].sum())
    return cells.drop(columns="p").iloc[picked].reset_index(drop=True)


def visits(seed, n):
    """A simulated ER file, drawn by NumPy from the cells of the joint."""
    net = ihh.er.network()
    rows = draw(joint(net), np.random.default_rng(seed), n)
    labelled = {name: np.array(net.labels(name), object)[rows[name]] for name in rows}
    return pd.DataFrame({"Patient ID": np.arange(n)} | labelled)


def blanked(frame, share, seed=0):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


def assert_follows(rows, cells):
    """The rows never hit an impossible cell, and pass a chi-squared test against the others."""
    names = list(cells.columns[:-1])
    shape = [cells[name].max() + 1 for name in names]
    index = np.ravel_multi_index([np.asarray(rows[name]) for name in names], shape)
    observed = np.bincount(index, minlength=len(cells))
    expected = (cells["p"] / cells["p"].sum() * len(index)).to_numpy()
    assert observed[expected == 0].sum() == 0
    common = expected >= 5
    observed = np.append(observed[common], observed[~common].sum())
    expected = np.append(expected[common], expected[~common].sum())
    if np.count_nonzero(expected) > 1:
        assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-4


MIXED = "g -> h; g -> x; h, x -> y; x, y -> z; g, y -> w"
NORMAL = {"columns": {name: {"kind": "normal"} for name in "xyz"} | {"w": {"kind": "lognormal"}}}


def fit_normal(frame, graph=MIXED, **options):
    """With tables for the labels, w lognormal and every other column of floats normal."""
    floats = [name for name in frame.select_dtypes(float) if (frame[name].dropna() % 1).any()]
    kinds = {name: {"kind": "lognormal" if name == "w" else "normal"} for name in floats}
    return ihh.fit(frame, graph, spec={"columns": kinds}, **{"prior": 1} | options)


def mixed_frame(seed, n):
    """g and h are categorical, x, y and z are normal, and w is lognormal with zeros."""
    rng = np.random.default_rng(seed)
    g = (rng.random(n) < 0.4).astype(int)
    h = rng.binomial(2, 0.3 + 0.4 * g)
    x = rng.normal(2 * g - 1, 1 + g)
    y = rng.normal(h + (h - 0.5) * x, 0.5 + 0.3 * h)
    z = rng.normal(0.5 * x - y, 0.7)
    w = rng.lognormal(1 + g + 0.2 * y, 0.5) * (rng.random(n) > 0.1 + 0.2 * g)
    return pd.DataFrame({"g": g, "h": h, "x": x, "y": y, "z": z, "w": w})


@functools.cache
def mixed_network():
    return fit_normal(mixed_frame(0, 4_000))


def mixture(net, given):
    """For each (g, h): p(g, h, given), P(w = 0), and the normal of (x, y, z, log w) given it."""
    names, parts = ["x", "y", "z", "w"], []
    for g, h in itertools.product(range(2), range(3)):
        weight = net.table("g").iloc[0, g] * net.table("h").iloc[g, h]
        weight *= given.get("g", g) == g and given.get("h", h) == h
        slopes, intercepts, sds = np.zeros((4, 4)), np.zeros(4), np.zeros(4)
        for i, (name, row) in enumerate(zip(names, [g, h, 0, g], strict=True)):
            table = net.table(name).iloc[row].rename(lambda key: key.removeprefix("log "))
            intercepts[i], sds[i] = table.get("mean", table.get("intercept")), table["sd"]
            slopes[i] = [table.get(f"slope on {other}", 0) for other in names]
        total = np.linalg.inv(np.eye(4) - slopes)
        mean, covariance = total @ intercepts, total @ np.diag(sds**2) @ total.T
        zero, seen = table["P(0)"], {n: given[n] for n in names if n in given}
        if seen.get("w") == 0:
            weight *= zero
            del seen["w"]
        elif "w" in seen:
            weight *= (1 - zero) / seen["w"]
            seen["w"] = np.log(seen["w"])
        if seen:
            at, values = [names.index(name) for name in seen], np.array([*seen.values()])
            block = covariance[np.ix_(at, at)]
            weight *= stats.multivariate_normal(mean[at], block).pdf(values)
            gain = covariance[:, at] @ np.linalg.inv(block)
            mean, covariance = mean + gain @ (values - mean[at]), covariance - gain @ covariance[at]
        parts.append({"g": g, "h": h, "p": weight, "zero": zero, "mean": mean, "cov": covariance})
    return parts


def mixed_answer(net, target, given):
    """The target's probabilities, or its mean and sd."""
    parts = mixture(net, given)
    weights = np.array([part["p"] for part in parts]) / sum(part["p"] for part in parts)
    if target in "gh":
        return np.bincount([part[target] for part in parts], weights)
    i, moments = "xyzw".index(target), []
    for part in parts:
        mean, sd = part["mean"][i], np.sqrt(part["cov"][i, i])
        law = stats.lognorm(sd, scale=np.exp(mean)) if target == "w" else stats.norm(mean, sd)
        share = 1 - part["zero"] if target == "w" else 1
        moments.append([share * law.moment(1), share * law.moment(2)])
    first, second = weights @ moments
    return np.array([first, np.sqrt(second - first**2)])


WARD = "site, age -> pulse; age, pulse -> admitted; site, admitted -> wait"


def ward_frame(seed, n):
    """Bounded, rounded, heaped and skewed numbers. Site C never records the wait."""
    rng = np.random.default_rng(seed)
    site, age = rng.choice(list("ABC"), n), np.minimum(rng.gamma(4, 11, n).round(), 90)
    pulse = rng.normal(100 - 0.4 * age + 6 * (site == "B"), 11)
    pulse = np.where(site == "A", pulse.round(-1), pulse.round())
    admitted = rng.random(n) < special.expit(-1 + (age - 45) / 20 + (pulse - 85) / 15)
    wait = rng.lognormal(3 + (site == "B") - admitted, 0.8).round(1) * (rng.random(n) > 0.1)
    wait, admitted = np.where(site == "C", np.nan, wait), np.where(admitted, "Yes", "No")
    return pd.DataFrame(
        {"site": site, "age": age, "pulse": pulse, "admitted": admitted, "wait": wait}
    )


@functools.cache
def ward_network():
    return ihh.fit(ward_frame(0, 3_000), WARD)


def synthetic(net, n=20_000, **evidence):
    return ihh.decode(net, ihh.sample(jax.random.key(0), net, n, **evidence))


def saved_text(net):
    with tempfile.TemporaryDirectory() as folder:
        ihh.save(net, Path(folder, "model.json"))
        return Path(folder, "model.json").read_text("utf-8")


def compiled_scores(net, frame):
    return jax.jit(lambda rows: ihh.log_prob(net, rows))(ihh.encode(net, frame))


def tutorial_pair():
    """The data of the tutorial "Conditional Bivariate Gaussians"."""
    rng = np.random.RandomState(37)
    x = rng.normal(1, 1, 1000)
    return x, rng.normal(1 + 3.5 * x, 1, 1000)


QUESTIONS = [
    ("Hospitalized", {"Day-of-Week": ["Saturday", "Sunday"]}, "Yes"),
    ("Condition", {"Hospitalized": "Yes", "Antibiotics": "No"}, "High Fever"),
    ("Antibiotics", {"Condition": "Allergic Reaction", "Hospitalized": "Yes"}, "Yes"),
]


def coverage(nets, questions=QUESTIONS):
    """For each question, the share of the ER networks whose 95% interval holds the truth.

    Also the intervals' mean width, over the width that the scatter of the estimates calls for.
    """
    truth = [ihh.query(ihh.er.network(), t, given)["probability"][x] for t, given, x in questions]
    answers = [[ihh.query(net, t, given).loc[x] for t, given, x in questions] for net in nets]
    estimate, lower, upper = np.transpose(answers, (2, 0, 1))
    needed = 3.92 * np.sqrt(np.mean((estimate - truth) ** 2, axis=0))
    return ((lower <= truth) & (truth <= upper)).mean(0), (upper - lower).mean(0) / needed


def distance(one, other):
    """The total variation distance between two categorical networks' joints."""
    joints = [ihh.query(net, list(one.nodes), level=None)["probability"] for net in (one, other)]
    return (joints[0] - joints[1]).abs().sum() / 2
