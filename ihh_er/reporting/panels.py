"""The numbers behind the report's plots: each conditional, the data beside the model."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, flat_index, length, take, without_blanks
from ihh_er.families.categorical import count
from ihh_er.families.node import Node
from ihh_er.families.normal import Linear
from ihh_er.inference.draws import Draws, posteriors
from ihh_er.inference.intervals import bounds
from ihh_er.inference.query import query
from ihh_er.network.network import Network

_MOST_PANELS, _MOST_LINES, _MOST_LABELS = 12, 24, 12
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_POINTS = 4_000  # drawn from the model for one group's quantiles


class Line(NamedTuple):
    """A share or a mean, in the data and in the model. NaN stands for what there is none of."""

    label: str
    rows: int | None
    data: float
    model: float
    lower: float
    upper: float
    quantiles: tuple[Array, Array] | None = None  # of the data and of the model


class Panel(NamedTuple):
    title: str
    rows: int
    lines: list[Line]


class Plot(NamedTuple):
    node: Node
    panels: list[Panel]
    axis: tuple[float, ...]  # its ends and, for a log scale, the least value that it tells from 0
    omitted: int  # the parent combinations that are not shown


def plot(net: Network, name: str, data: Rows) -> Plot:
    """Shows the commonest parent combinations, over the rows in which the family has no blank."""
    node = net.nodes[name]
    rows = without_blanks(data, node.family)
    group = flat_index([rows[parent] for parent in node.groups], node.shape, length(rows))
    sizes = np.bincount(group, minlength=int(np.prod(node.shape)))
    most = _MOST_LINES if node.size == 2 else _MOST_PANELS
    shown = _commonest(sizes, most)
    if not node.size:
        shown = shown[sizes[shown] > 0]
        lines = [line for g in shown for line in _means(net, node, g, take(rows, group == g))]
        values = [x for line in lines for q in line.quantiles or () for x in (*q, line.model)] or [
            0
        ]
        axis: tuple[float, ...] = (
            min(values),
            max(values) if max(values) > min(values) else min(values) + 1,
        )
        if node.kind == "lognormal":
            axis += (min((x for x in values if x > 0), default=1),)
        return Plot(node, [Panel("", length(rows), lines)], axis, len(sizes) - len(shown))

    counts = count([group, rows[name]], (len(sizes), node.size))
    labels = _commonest(counts.sum(0), _MOST_LABELS)
    panels = [_shares(net, node, g, counts[g], labels) for g in shown]
    if node.size == 2 and node.groups:  # one label tells all, so the groups can share a panel
        lines = [panel.lines[1]._replace(label=panel.title, rows=panel.rows) for panel in panels]
        panels = [Panel(f"Share with {name} = {net.labels(name)[1]}", length(rows), lines)]
    top = np.nanmax([(x.data, x.model, x.upper) for panel in panels for x in panel.lines])
    return Plot(node, panels, (0, max(np.ceil(top * 10) / 10, 0.1)), len(sizes) - len(shown))


def _commonest(counts: Array, most: int) -> Array:
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def _setting(net: Network, node: Node, group: int) -> dict[str, object]:
    codes = np.unravel_index(group, node.shape)
    return {p: net.labels(p)[code] for p, code in zip(node.groups, codes, strict=True)}


def _title(setting: dict[str, object]) -> str:
    """A label such as 2 or Yes means nothing without its column's name."""
    words = (
        str(x) if re.search(r"[^\W\d]{4}", str(x)) and x not in (True, False) else f"{name} {x}"
        for name, x in setting.items()
    )
    return ", ".join(words) or "All rows"


def _shares(net: Network, node: Node, group: int, counts: Array, labels: Array) -> Panel:
    setting, n = _setting(net, node, group), int(counts.sum())
    answer = query(net, node.name, do=setting).to_numpy()
    lines = [
        Line(str(net.labels(node.name)[i]), None, counts[i] / n if n else np.nan, *answer[i])
        for i in labels
    ]
    return Panel(_title(setting), n, lines)


def _means(net: Network, node: Node, group: int, rows: Rows) -> Iterator[Line]:
    """The model at the rows' own continuous parents, split at the first one's median."""
    estimate, rng = net.linear(node.name), np.random.default_rng(0)
    setting = _setting(net, node, group)
    parts = [(_title(setting), rows)]
    for parent in node.regressors[:1]:
        middle = np.median(rows[parent])
        low = rows[parent] <= middle
        parts = [
            (_title(setting | {parent: f"{word} {middle:g}"}), take(rows, half))
            for word, half in (("≤", low), (">", ~low))
            if half.any()
        ]
    completions = posteriors(net, [node.name])
    each = int(np.clip(4_000_000 // node.cells, 40, 1_000)) // len(completions)
    draws = [Draws(net, families, rng, each).linear(node.name) for families in completions]
    for label, part in parts:
        picked = (
            rng.integers(length(part), size=_POINTS)
            if length(part) > _POINTS
            else np.arange(length(part))
        )
        x = np.array([part[parent][picked] for parent in node.regressors]).reshape(-1, len(picked))
        means = np.concatenate([_mean(own, group, x) for own in draws])
        lower, upper = map(float, bounds(means, 0.025, len(draws)))
        values = _simulate(estimate, group, x[:, np.arange(_POINTS) % len(picked)], rng)
        y, model = part[node.name], _mean(estimate, group, x)[0]
        quantiles = np.quantile(y, _QUANTILES), np.quantile(values, _QUANTILES)
        yield Line(label, len(y), y.mean(), model, lower, upper, quantiles)


def _mean(linear: Linear, group: int, x: Array) -> Array:
    """For each parameter draw, the column's mean over rows with the continuous parents `x`."""
    location = linear.intercept[group, :, None] + linear.slopes[group] @ x
    if linear.zero is None:
        return location.mean(1)
    positive = np.exp(np.minimum(location + linear.sd[group, :, None] ** 2 / 2, 600))
    return (1 - linear.zero[group]) * positive.mean(1)


def _simulate(linear: Linear, group: int, x: Array, rng: np.random.Generator) -> Array:
    values = rng.normal(linear.intercept[group] + linear.slopes[group, 0] @ x, linear.sd[group])
    if linear.zero is None:
        return values
    return np.exp(values) * (rng.random(len(values)) >= linear.zero[group])
