"""The numbers behind the report's plots: each conditional, the data beside the model."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array, has_blank, slices
from ihh_er.base.cases import Cases, count
from ihh_er.families.continuous import Linear, as_continuous
from ihh_er.families.discrete import Discrete, as_discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Draws
from ihh_er.inference.questions.spread import beta_bounds, bounds, probability_bounds
from ihh_er.network.network import Network
from ihh_er.schema.column import Column
from ihh_er.tables.dataset import Dataset

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
TAIL = 0.025  # on each side of every interval on the page

_MOST_PANELS, _MOST_LINES, _MOST_LABELS = 12, 24, 12  # that fit on a screen
_MOST_DRAWS, _FEWEST_DRAWS, _DRAWN_CELLS = 1_000, 40, 4_000_000  # of parameters; enough to plot
_POINTS = 4_000  # drawn from the model for one group's quantiles

# Of a plot by one parent at a time.
_MOST_PARENTS, _MOST_GROUPS, _PARTS = 6, 8, 5  # that fit on a screen
_ROWS_FOR_ESTIMATE, _ROWS_FOR_DRAWS, _DRAWS = 5_000, 30, 200  # of each group; enough to plot
_BLOCK = 4_000_000  # probabilities at once: 32 MB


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
    note: str = ""
    labels_omitted: bool = False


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
    return _plot_by_parent(net, node, cases, values)


def _plot_of_table(net: Network, node: Node, cases: Cases) -> Plot:
    counts = node.counts(cases).reshape(-1, node.size)
    groups = commonest(counts.sum(1), _MOST_LINES if node.size == 2 else _MOST_PANELS)
    labels, panels = commonest(counts.sum(0), _MOST_LABELS), []
    for group, figures in zip(groups, _probabilities(net, node, groups), strict=True):
        rows = counts[group].sum()
        shares = counts[group] / rows if rows else np.full(node.size, np.nan)
        lines = [Line(str(node.column.labels[i]), None, shares[i], *figures[i]) for i in labels]
        panels.append(Panel(_title(_setting(node, group)), round(rows), lines))
    if node.size == 2 and node.groups:  # one label tells all, so the groups can share a panel
        lines = [panel.lines[1]._replace(label=panel.title, rows=panel.rows) for panel in panels]
        heading = f"Share with {node.name} = {node.column.labels[1]}"
        panels = [Panel(heading, round(cases.total), lines)]
    axis = share_axis([line for panel in panels for line in panel.lines])
    omitted = len(counts) - len(groups)
    return Plot(node, panels, axis, omitted, labels_omitted=len(labels) < node.size)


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
    axis = _value_axis(lines)
    if node.kind == "lognormal":
        shown = (x for line in lines for q in line.quantiles or () for x in q)
        axis += (min((x for x in shown if x > 0), default=1),)
    return Plot(node, [Panel("", round(cases.total), lines)], axis, len(sizes) - len(groups))


def _halves(node: Node, setting: dict[str, object], cases: Cases) -> Iterator[tuple[str, Cases]]:
    """One group's rows with their title, split at the median of any first continuous parent."""
    if not node.regressors:
        yield _title(setting), cases
        return
    values = node.covariates(cases.rows)[0]
    middle = np.median(values)
    for word, half in (("≤", values <= middle), (">", values > middle)):
        if half.any():
            yield _title(setting | {node.regressors[0]: f"{word} {middle:g}"}), cases.take(half)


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
    both = _quantiles(y, cases.each), np.quantile(values, _QUANTILES)
    figures = float(np.average(y, weights=cases.each)), _mean(estimate, group, x)[0]
    return Line(label, round(cases.total), *figures, lower, upper, both)


def _mean(linear: Linear, group: int, x: list[Array]) -> Array:
    """For each parameter draw, the column's mean over rows with the continuous parents `x`."""
    return np.mean(linear.map(lambda part: part[group, :, None]).mean(x), axis=1)


class _Group(NamedTuple):
    heading: str  # of its panel
    label: str
    positions: Array  # of its rows


# A group, the model's distribution over its recorded states, and draws of shape (draws, states).
_Compared = tuple[_Group, Array, Array]


def _plot_by_parent(net: Network, node: Node, cases: Cases, values: Array) -> Plot:
    """A conditional beside the data, by one parent at a time, over the rows that record the column.

    The model's figure for a group of rows is its conditional averaged over those rows' own parents,
    so a gap between the two is a fault of this conditional alone. `cases` holds states, and
    `values` the column's own.
    """
    is_recorded, notes = cases.rows[node.name] < node.column.recorded_states, []
    groups = [group for group in _groups(node, cases, is_recorded) if len(group.positions)]
    compared = _averages(net, node, cases, groups) if groups else ()
    parts = (list(alike) for _, alike in itertools.groupby(compared, lambda x: x[0].heading))
    panels = [_panel(node.column, part, values, cases.each) for part in parts]
    lines = [line for panel in panels for line in panel.lines]
    axis = _value_axis(lines) if node.column.ranges else share_axis(lines)
    if node.column.has_blank_state and len(cases):
        share = np.average(~is_recorded, weights=cases.each)
        notes.append(f"It is blank in {share:.1%} of rows, and these are the others.")
    if len(node.groups) > _MOST_PARENTS:
        notes.append(f"Only the first {_MOST_PARENTS} columns that point to it are shown.")
    return Plot(node, panels, axis, 0, " ".join(notes))


def _groups(node: Node, cases: Cases, among: Array) -> Iterator[_Group]:
    """Each parent's commonest labels, or a number's fifths."""
    if not node.groups:
        yield _Group("", "All rows", np.flatnonzero(among))
    for parent in node.groups[:_MOST_PARENTS]:
        column, part = node.columns[parent], cases.rows[parent]
        names = list(map(str, column.state_names))
        if column.ranges:
            part_of, spans = column.ranges.parts(_PARTS)
            names, part = [*spans, "blank"], np.append(part_of, len(spans))[part]
        for i in commonest(np.bincount(part[among], cases.each[among], len(names)), _MOST_GROUPS):
            yield _Group(f"By {parent}", names[i], np.flatnonzero(among & (part == i)))


def _panel(column: Column, compared: list[_Compared], values: Array, weights: Array) -> Panel:
    """Of a number's mean in each group, or of the share of one label."""
    groups = [group for group, _, _ in compared]
    heading, ranges, lines = groups[0].heading, column.ranges, []
    if ranges:
        of_states = ranges.means
    else:
        code = _telling_label(column, values, weights, [group.positions for group in groups])
        values, of_states = values == code, np.arange(len(column.labels)) == code
        heading = f"Share with {column.name} = {column.labels[code]}. {heading}".rstrip(". ")
    for (_, label, rows), estimate, draws in compared:
        mean = float(np.average(values[rows], weights=weights[rows]))
        expected = float(estimate @ of_states)
        ends, both = np.quantile(draws @ of_states, [TAIL, 1 - TAIL]), None
        if ranges:
            of_model = ranges.quantiles(estimate, np.array(_QUANTILES))
            both = _quantiles(values[rows], weights[rows]), of_model
        lower, upper = ends if ranges else ends.clip(0, 1)
        lines.append(Line(label, round(weights[rows].sum()), mean, expected, lower, upper, both))
    return Panel(heading, sum(line.rows or 0 for line in lines), lines)


def _telling_label(column: Column, codes: Array, weights: Array, groups: list[Array]) -> int:
    """The label whose share differs most between groups of rows or, in a tie, the commoner."""
    size = len(column.labels)
    shares = np.array([np.bincount(codes[x], weights[x] / weights[x].sum(), size) for x in groups])
    return 1 if size == 2 else int((np.ptp(shares, axis=0) + 1e-6 * shares[0]).argmax())


def _averages(net: Network, node: Node, cases: Cases, groups: list[_Group]) -> Iterator[_Compared]:
    """Each group, with the conditional averaged over its rows."""
    rng, family, weights = np.random.default_rng(0), net.discrete(node.name), cases.each
    order = rng.permutation(len(cases))  # one for all groups, so that they share rows
    rows = [group.positions for group in groups]
    many = [x[order[x].argsort()[:_ROWS_FOR_ESTIMATE]] for x in rows]
    few = [rng.choice(x, _ROWS_FOR_DRAWS, p=weights[x] / weights[x].sum()) for x in rows]
    estimates = _mean_probabilities(family, node, cases, many)
    # Draws are over a few rows, and are moved to lie around the estimate from many.
    shifts = estimates - _mean_probabilities(family, node, Cases(cases.rows), few)
    posteriors = [as_discrete(families[node.name]) for families in net.posteriors([node.name])]
    step = max(_BLOCK // (_ROWS_FOR_DRAWS * _DRAWS * node.size), 1)
    for part in slices(len(groups), step):
        positions, each = np.array(few[part]), _DRAWS // len(posteriors)
        parents = [states[positions] for states in node.parent_states(cases.rows)]
        drawn = [x.draw_probabilities(parents, Draws.of(rng, each)) for x in posteriors]
        shares = _among_recorded(node, np.concatenate(drawn, -2))
        draws = np.broadcast_to(shares, (*positions.shape, *shares.shape[-2:])).mean(1)
        draws += shifts[part, None] if net.uncertainty.has_intervals else np.nan
        yield from zip(groups[part], estimates[part], draws, strict=True)


def _mean_probabilities(family: Discrete, node: Node, cases: Cases, groups: list[Array]) -> Array:
    """Shape (groups, recorded states). A row that is in several groups is worked out once."""
    used, position = np.unique(np.concatenate(groups), return_inverse=True)
    shares = np.concatenate([cases.each[x] / cases.each[x].sum() for x in groups])
    places = np.arange(len(groups)).repeat(list(map(len, groups))), position
    weights = sparse.csc_array((shares, places))
    means, step = np.zeros((len(groups), node.column.recorded_states)), _BLOCK // node.size
    for part in slices(len(used), step):
        parents = [states[used[part]] for states in node.parent_states(cases.rows)]
        recorded = _among_recorded(node, family.probabilities(parents))
        means += weights[:, part] @ np.broadcast_to(recorded, (len(used[part]), means.shape[1]))
    return means


def _among_recorded(node: Node, probabilities: Array) -> Array:
    recorded = probabilities[..., : node.column.recorded_states] + 1e-300
    return recorded / recorded.sum(-1, keepdims=True)


def commonest(counts: Array, most: int) -> Array:
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def _quantiles(values: Array, weights: Array) -> Array:
    return np.quantile(values, _QUANTILES, weights=weights, method="inverted_cdf")


def _title(setting: dict[str, object]) -> str:
    """A label such as 2 or Yes means nothing without its column's name."""

    def in_words(name: str, label: object) -> str:
        has_a_word = re.search(r"[^\W\d]{4}", str(label)) and label not in (True, False)
        return str(label) if has_a_word else f"{name} {label}"

    return ", ".join(in_words(name, label) for name, label in setting.items()) or "All rows"


def _value_axis(lines: list[Line]) -> tuple[float, ...]:
    values = [x for line in lines for q in line.quantiles or () for x in (*q, line.model)] or [0]
    return min(values), max(values) if max(values) > min(values) else min(values) + 1


def share_axis(lines: list[Line]) -> tuple[float, ...]:
    top = np.nanmax([0, *(x for line in lines for x in (line.data, line.model, line.upper))])
    return 0, max(np.ceil(top * 10) / 10, 0.1)
