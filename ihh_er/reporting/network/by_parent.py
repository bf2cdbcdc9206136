"""A conditional beside the data, by one parent at a time.

The model's figure for a group of rows is its conditional averaged over those rows' own parents, so
a gap between the two is a fault of this conditional alone.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases
from ihh_er.families.discrete import Discrete, as_discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Draws
from ihh_er.network.network import Network
from ihh_er.reporting.network.plots import (
    QUANTILES,
    TAIL,
    Line,
    Panel,
    Plot,
    commonest,
    quantiles,
    share_axis,
    value_axis,
)
from ihh_er.schema.ranges import Ranges

_MOST_PARENTS, _MOST_LABELS, _PARTS = 6, 8, 5  # that fit on a screen
_ROWS_FOR_ESTIMATE, _ROWS_FOR_DRAWS, _DRAWS = 5_000, 30, 200  # of each group; enough to plot
_BLOCK = 4_000_000  # probabilities at once: 32 MB


class _Group(NamedTuple):
    heading: str  # of its panel
    label: str
    positions: Array  # of its rows


class _Comparison(NamedTuple):
    """One group's rows beside the model's distribution over the recorded states, and its draws."""

    label: str
    values: Array
    weights: Array
    estimate: Array
    draws: Array

    @property
    def rows(self) -> int:
        return round(self.weights.sum())


def plot_by_parent(net: Network, node: Node, cases: Cases, values: Array) -> Plot:
    """Over the rows that record the column. `cases` holds states, and `values` the column's own."""
    is_recorded, ranges = cases.rows[node.name] < node.column.recorded_states, node.column.ranges
    groups = [group for group in _groups(node, cases, is_recorded) if len(group.positions)]
    averages = _averages(net, node, cases, [group.positions for group in groups]) if groups else ()
    comparisons = (
        (x.heading, _Comparison(x.label, values[x.positions], cases.each[x.positions], *average))
        for x, average in zip(groups, averages, strict=True)
    )
    panels = []
    for heading, pairs in itertools.groupby(comparisons, lambda pair: pair[0]):
        alike = [comparison for _, comparison in pairs]
        panels.append(_means(heading, alike, ranges) if ranges else _shares(heading, alike, node))
    lines = [line for panel in panels for line in panel.lines]
    axis = value_axis(lines) if ranges else share_axis(panels)
    return Plot(node, panels, axis, 0, " ".join(_notes(node, cases, is_recorded)))


def _notes(node: Node, cases: Cases, is_recorded: Array) -> Iterator[str]:
    if node.column.has_blank_state and len(cases):
        share = np.average(~is_recorded, weights=cases.each)
        yield f"It is blank in {share:.1%} of rows, and these are the others."
    if len(node.groups) > _MOST_PARENTS:
        yield f"Only the first {_MOST_PARENTS} columns that point to it are shown."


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
        for i in commonest(np.bincount(part[among], cases.each[among], len(names)), _MOST_LABELS):
            yield _Group(f"By {parent}", names[i], np.flatnonzero(among & (part == i)))


def _means(heading: str, groups: list[_Comparison], ranges: Ranges) -> Panel:
    lines = []
    for group in groups:
        mean = float(np.average(group.values, weights=group.weights))
        lower, upper = np.quantile(group.draws @ ranges.means, [TAIL, 1 - TAIL])
        of_model = ranges.quantiles(group.estimate, np.array(QUANTILES))
        both = quantiles(group.values, group.weights), of_model
        expected = float(group.estimate @ ranges.means)
        lines.append(Line(group.label, group.rows, mean, expected, lower, upper, both))
    return Panel(heading, sum(group.rows for group in groups), lines)


def _shares(heading: str, groups: list[_Comparison], node: Node) -> Panel:
    """Of the label that differs most between the groups or, in a tie, of the commoner."""
    labels = node.column.labels
    shares = np.array(
        [np.bincount(x.values, x.weights / x.weights.sum(), len(labels)) for x in groups]
    )
    code = 1 if len(labels) == 2 else int((np.ptp(shares, axis=0) + 1e-6 * shares[0]).argmax())
    lines = []
    for group, share in zip(groups, shares[:, code], strict=True):
        lower, upper = np.quantile(group.draws[:, code], [TAIL, 1 - TAIL]).clip(0, 1)
        lines.append(Line(group.label, group.rows, share, group.estimate[code], lower, upper))
    heading = f"Share with {node.name} = {labels[code]}. {heading}".rstrip(". ")
    return Panel(heading, sum(group.rows for group in groups), lines)


def _averages(
    net: Network, node: Node, cases: Cases, groups: list[Array]
) -> Iterator[tuple[Array, Array]]:
    """Each group's distribution over recorded states, and its draws, of shape (draws, states)."""
    rng, family, weights = np.random.default_rng(0), net.discrete(node.name), cases.each
    order = rng.permutation(len(cases))  # one for all groups, so that they share rows
    many = [positions[order[positions].argsort()[:_ROWS_FOR_ESTIMATE]] for positions in groups]
    few = [rng.choice(x, _ROWS_FOR_DRAWS, p=weights[x] / weights[x].sum()) for x in groups]
    estimates = _mean_probabilities(family, node, cases, many)
    # Draws are over a few rows, and are moved to lie around the estimate from many.
    shifts = estimates - _mean_probabilities(family, node, Cases(cases.rows), few)
    posteriors = [as_discrete(families[node.name]) for families in net.posteriors([node.name])]
    step = max(_BLOCK // (_ROWS_FOR_DRAWS * _DRAWS * node.size), 1)
    for part in (slice(start, start + step) for start in range(0, len(groups), step)):
        positions, each = np.array(few[part]), _DRAWS // len(posteriors)
        parents = [states[positions] for states in node.parent_states(cases.rows)]
        drawn = [x.draw_probabilities(parents, Draws.of(rng, each)) for x in posteriors]
        shares = _among_recorded(node, np.concatenate(drawn, -2))
        draws = np.broadcast_to(shares, (*positions.shape, *shares.shape[-2:])).mean(1)
        draws += shifts[part, None] if net.uncertainty.has_intervals else np.nan
        yield from zip(estimates[part], draws, strict=True)


def _mean_probabilities(family: Discrete, node: Node, cases: Cases, groups: list[Array]) -> Array:
    """Shape (groups, recorded states). A row that is in several groups is worked out once."""
    used, position = np.unique(np.concatenate(groups), return_inverse=True)
    shares = np.concatenate(
        [cases.each[positions] / cases.each[positions].sum() for positions in groups]
    )
    places = np.arange(len(groups)).repeat(list(map(len, groups))), position
    weights = sparse.csc_array((shares, places))
    means, step = np.zeros((len(groups), node.column.recorded_states)), _BLOCK // node.size
    for part in (slice(start, start + step) for start in range(0, len(used), step)):
        parents = [states[used[part]] for states in node.parent_states(cases.rows)]
        recorded = _among_recorded(node, family.probabilities(parents))
        means += weights[:, part] @ np.broadcast_to(recorded, (len(used[part]), means.shape[1]))
    return means


def _among_recorded(node: Node, probabilities: Array) -> Array:
    recorded = probabilities[..., : node.column.recorded_states] + 1e-300
    return recorded / recorded.sum(-1, keepdims=True)
