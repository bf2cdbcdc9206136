"""The numbers behind the report's plots: each conditional, the data beside the model."""

from collections.abc import Iterator

import numpy as np

from ihh_er.base.arrays import Array, has_blank
from ihh_er.base.cases import Cases, count
from ihh_er.families.continuous import Linear, as_continuous
from ihh_er.families.discrete import as_discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Draws
from ihh_er.inference.questions.spread import beta_bounds, bounds, probability_bounds
from ihh_er.network.network import Network
from ihh_er.reporting.network.by_parent import plot_by_parent
from ihh_er.reporting.network.plots import (
    QUANTILES,
    TAIL,
    Line,
    Panel,
    Plot,
    commonest,
    quantiles,
    share_axis,
    title,
    value_axis,
)
from ihh_er.tables.dataset import Dataset

_MOST_PANELS, _MOST_LINES, _MOST_LABELS = 12, 24, 12  # that fit on a screen
_MOST_DRAWS, _FEWEST_DRAWS, _DRAWN_CELLS = 1_000, 40, 4_000_000  # of parameters; enough to plot
_POINTS = 4_000  # drawn from the model for one group's quantiles


def plot(net: Network, name: str, dataset: Dataset) -> Plot:
    """Shows the commonest parent combinations, over the rows in which the family is known.

    A number, a column with a blank state and a large regression are shown by one parent at a time.
    """
    node, cases = net.nodes[name], dataset.cases.complete(net.nodes[name].members)
    if not node.has_states:
        return _plot_of_lines(net, node, cases)
    if net.discrete(name).image is not None:
        return Plot(node, [], (0, 1), 0, f"Each {node.groups[0]} has just one {name}.")
    is_plain = node.column.is_categorical and not node.column.has_blank_state
    if is_plain and net.discrete(name).is_listed(node):
        return _plot_of_table(net, node, cases)
    values = dataset.values[name][~has_blank(dataset.cases.rows, node.members)]
    return plot_by_parent(net, node, cases, values)


def _plot_of_table(net: Network, node: Node, cases: Cases) -> Plot:
    counts = node.counts(cases).reshape(-1, node.size)
    groups = commonest(counts.sum(1), _MOST_LINES if node.size == 2 else _MOST_PANELS)
    labels, panels = commonest(counts.sum(0), _MOST_LABELS), []
    for group, figures in zip(groups, _probabilities(net, node, groups), strict=True):
        rows = counts[group].sum()
        shares = counts[group] / rows if rows else np.full(node.size, np.nan)
        lines = [Line(str(node.column.labels[i]), None, shares[i], *figures[i]) for i in labels]
        panels.append(Panel(title(_setting(node, group)), round(rows), lines))
    if node.size == 2 and node.groups:  # one label tells all, so the groups can share a panel
        lines = [panel.lines[1]._replace(label=panel.title, rows=panel.rows) for panel in panels]
        heading = f"Share with {node.name} = {node.column.labels[1]}"
        panels = [Panel(heading, round(cases.total), lines)]
    omitted = len(counts) - len(groups)
    return Plot(node, panels, share_axis(panels), omitted, labels_omitted=len(labels) < node.size)


def _setting(node: Node, group: int) -> dict[str, object]:
    states = zip(node.groups, np.unravel_index(group, node.shape), strict=True)
    return {parent: node.columns[parent].state_names[state] for parent, state in states}


def _probabilities(net: Network, node: Node, groups: Array) -> Array:
    """Shape (groups, labels, 3): each probability and its bounds."""
    parents = np.unravel_index(groups, node.shape) if node.groups else ()
    estimate = net.discrete(node.name).probabilities(parents).reshape(len(groups), -1)
    posteriors = [as_discrete(families[node.name]) for families in net.posteriors([node.name])]
    if not net.uncertainty.has_intervals:
        lower = upper = np.full_like(estimate, np.nan)
    elif len(posteriors) == 1 and posteriors[0].dirichlet is not None:
        alpha = posteriors[0].dirichlet.reshape(-1, node.size)[groups]
        lower, upper = beta_bounds(alpha, alpha.sum(1, keepdims=True) - alpha, TAIL)
    else:
        rng, each = np.random.default_rng(0), _draw_count(estimate.size) // len(posteriors)
        drawn = [x.draw_probabilities(parents, Draws.of(rng, each)) for x in posteriors]
        by_label = np.concatenate(drawn, -2).reshape(len(groups), -1, node.size).swapaxes(1, 2)
        lower, upper = probability_bounds(by_label, TAIL, len(posteriors))
    return np.stack([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)], -1)


def _draw_count(cells: int) -> int:
    return int(np.clip(_DRAWN_CELLS // cells, _FEWEST_DRAWS, _MOST_DRAWS))


def _plot_of_lines(net: Network, node: Node, cases: Cases) -> Plot:
    group = np.broadcast_to(node.group(cases.rows), len(cases))
    sizes = count([group], [int(np.prod(node.shape))], cases.weights)
    groups = [x for x in commonest(sizes, _MOST_PANELS) if sizes[x]]
    rng, posteriors = np.random.default_rng(0), net.posteriors([node.name])
    each = _draw_count(node.cells) // len(posteriors)
    drawn = [as_continuous(x[node.name]).draw(Draws.of(rng, each)) for x in posteriors]
    lines = [
        _mean_line(label, node, x, part, net.linear(node.name), drawn)
        for x in groups
        for label, part in _halves(node, _setting(node, x), cases.take(group == x))
    ]
    axis = value_axis(lines)
    if node.kind == "lognormal":
        shown = (x for line in lines for q in line.quantiles or () for x in q)
        axis += (min((x for x in shown if x > 0), default=1),)
    return Plot(node, [Panel("", round(cases.total), lines)], axis, len(sizes) - len(groups))


def _halves(node: Node, setting: dict[str, object], cases: Cases) -> Iterator[tuple[str, Cases]]:
    """One group's rows with their title, split at the median of any first continuous parent."""
    if not node.regressors:
        yield title(setting), cases
        return
    values = node.covariates(cases.rows)[0]
    middle = np.median(values)
    for word, half in (("≤", values <= middle), (">", values > middle)):
        if half.any():
            yield title(setting | {node.regressors[0]: f"{word} {middle:g}"}), cases.take(half)


def _mean_line(
    label: str, node: Node, group: int, cases: Cases, estimate: Linear, drawn: list[Linear]
) -> Line:
    """The model at the rows' own continuous parents."""
    rng, y = np.random.default_rng(0), cases.rows[node.name]
    points = (np.arange(_POINTS) + 0.5) / _POINTS * cases.total
    picked = np.searchsorted(cases.each.cumsum()[:-1], points)
    x = [values[picked] for values in node.covariates(cases.rows)]
    means = np.concatenate([_mean(lines, group, x) for lines in drawn])
    lower, upper = map(float, bounds(means, TAIL, len(drawn)))
    values = estimate.at(group).value(x, rng.standard_normal(_POINTS), rng.random(_POINTS))
    both = quantiles(y, cases.each), np.quantile(values, QUANTILES)
    figures = float(np.average(y, weights=cases.each)), _mean(estimate, group, x)[0]
    return Line(label, round(cases.total), *figures, lower, upper, both)


def _mean(linear: Linear, group: int, x: list[Array]) -> Array:
    """For each parameter draw, the column's mean over rows with the continuous parents `x`."""
    lines = Linear._make(part if part is None else part[group, :, None] for part in linear)
    return np.mean(lines.mean(x), axis=1)
