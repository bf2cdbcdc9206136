"""The strongest links in the data, each as a sentence and a small plot, and a graph of them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ihh_er.base.arrays import Array, has_blank, is_blank
from ihh_er.base.cases import count
from ihh_er.families.table import counts_log_likelihood
from ihh_er.graph.graph import Edge, Graph
from ihh_er.inference.questions.spread import beta_bounds, jeffreys
from ihh_er.network.network import Network
from ihh_er.reporting.comparing.sides import coarse
from ihh_er.reporting.network.panels import TAIL, Line, commonest, share_axis
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import span
from ihh_er.tables.dataset import Dataset

# These choose only what is shown, and were set by hand.
_MOST_FINDINGS, _MOST_GROUPS = 6, 7  # that fit on a screen
_PARTS, _MOST_LABELS = 5, 50  # into which a number is cut, and that are told apart
_FEWEST_ROWS = 20  # in a group
_DAMPING = 20  # added to a column's total entropy, so that a nearly constant one does not lead
_BY_DEFINITION = 0.9  # the share of its entropy explained, from which a link is no news
_MOST_DRAWN = 30  # edges in a graph that can still be followed


class Finding(NamedTuple):
    """Each line's figure is the data's own, with its 95% interval."""

    parent: str
    child: str
    label: str | None  # the label whose share is shown; None for a mean
    lines: list[Line]
    axis: tuple[float, ...]
    lowest: Line
    highest: Line


def as_floats(values: Array) -> Array:
    """Codes or numbers, with NaN for a blank."""
    return np.where(is_blank(values), np.nan, values)


def edge_strengths(net: Network, dataset: Dataset) -> dict[Edge, float]:
    """For each edge, strongest first, the share of the child's entropy that the parent explains.

    It is taken over the rows that record both, with numbers in fifths, and less what chance gives.
    """
    cells, strengths = {}, {}
    for name, column in net.columns.items():
        values, bins = as_floats(dataset.values[name]), _MOST_LABELS if column.labels else _PARTS
        cells[name] = coarse(values, values, column.is_categorical, bins)
    for parent, child in net.graph.edges:
        both = (cells[parent] > 0) & (cells[child] > 0)
        shape = [int(cells[name].max()) + 1 for name in (parent, child)]
        table = count([cells[parent][both], cells[child][both]], shape, dataset.cases.each[both])
        entropy = -counts_log_likelihood(table.sum(0)[None])
        by_chance = (np.count_nonzero(table.sum(0)) - 1) * (np.count_nonzero(table.sum(1)) - 1) / 2
        explained = entropy + counts_log_likelihood(table) - by_chance
        strengths[parent, child] = explained / (entropy + _DAMPING)
    return dict(sorted(strengths.items(), key=lambda item: -item[1]))


def legible(graph: Graph, strengths: Mapping[Edge, float]) -> Graph:
    """The graph itself or, if it has many edges, each column with its strongest parent."""
    if len(graph.edges) <= _MOST_DRAWN:
        return graph
    strongest = {child: parent for parent, child in reversed(list(strengths))}
    return Graph({name: [strongest[name]] if name in strongest else [] for name in graph.nodes})


def findings(net: Network, dataset: Dataset, strengths: Mapping[Edge, float]) -> list[Finding]:
    """At most one for each column, and only where the two ends' intervals do not overlap."""
    by_child: dict[str, Finding] = {}
    for (parent, child), strength in strengths.items():
        if child not in by_child and strength < _BY_DEFINITION and len(by_child) < _MOST_FINDINGS:
            finding = _finding(net.columns[parent], net.columns[child], dataset)
            if finding and finding.lowest.upper < finding.highest.lower:
                by_child[child] = finding
    return list(by_child.values())


def _finding(parent: Column, child: Column, dataset: Dataset) -> Finding | None:
    known = np.flatnonzero(~has_blank(dataset.values, (parent.name, child.name)))
    groups = dict(_groups(parent, dataset, known)) if len(known) else {}
    if len(groups) < 2:
        return None
    label, outcomes = _outcomes(child, dataset, list(groups.values()))
    lines = [_line(name, outcomes, x, dataset, label is not None) for name, x in groups.items()]
    least, greatest = min(line.lower for line in lines), max(line.upper for line in lines)
    axis = share_axis(lines) if label else (least, max(greatest, least + 1e-9))
    in_order = sorted(lines, key=lambda line: line.model)
    return Finding(parent.name, child.name, label, lines, axis, in_order[0], in_order[-1])


def _is_scale(column: Column) -> bool:
    """Whether its labels are numbers, and too many to show one by one."""
    return bool(column.labels_as_ranges) and len(column.labels) > _MOST_GROUPS


def _as_numbers(column: Column, values: Array) -> Array:
    return np.array(column.labels, float).take(values, mode="clip") if column.labels else values


def _groups(parent: Column, dataset: Dataset, known: Array) -> Iterator[tuple[str, Array]]:
    """The rows in each of the parent's commonest labels, or in each of its fifths."""
    values, weights = dataset.values[parent.name][known], dataset.cases.each[known]
    has_labels = parent.is_categorical and not _is_scale(parent)
    values = values if has_labels else _as_numbers(parent, values)
    cells = values if has_labels else coarse(values, values, False, _PARTS)
    sizes = np.bincount(cells, weights)
    for cell in commonest(sizes, _MOST_GROUPS):
        if sizes[cell] >= _FEWEST_ROWS:
            inside = values[cells == cell]
            name = parent.labels[cell] if has_labels else span(inside.min(), inside.max(), 6)
            yield str(name), known[cells == cell]


def _outcomes(child: Column, dataset: Dataset, groups: list[Array]) -> tuple[str | None, Array]:
    """What to take the mean of: the label that differs most and its indicator, or the value."""
    values, weights = dataset.values[child.name], dataset.cases.each
    if not child.is_categorical or _is_scale(child):
        return None, _as_numbers(child, values)
    shares = [
        np.bincount(values[x], weights[x] / weights[x].sum(), len(child.labels)) for x in groups
    ]
    code = 1 if len(child.labels) == 2 else int(np.ptp(shares, axis=0).argmax())
    return str(child.labels[code]), 1.0 * (values == code)


def _line(name: str, outcomes: Array, positions: Array, dataset: Dataset, is_share: bool) -> Line:
    values, weights = outcomes[positions], dataset.cases.each[positions]
    mean = float(np.average(values, weights=weights))
    rows = weights.sum() / dataset.design_effect(values[:, None], positions)
    if is_share:
        lower, upper = map(float, beta_bounds(*jeffreys(np.array(mean), rows), TAIL))
    else:
        dof, variance = max(rows - 1, 1), np.average((values - mean) ** 2, weights=weights)
        reach = stdtrit(dof, 1 - TAIL) * np.sqrt(variance / dof)
        lower, upper = mean - reach, mean + reach
    return Line(name, round(weights.sum()), np.nan, mean, lower, upper)
