"""The strongest links in the data, each as a sentence and a small plot, and a graph of them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ihh_er.base.arrays import Array, Rows, is_blank
from ihh_er.families.categorical import count, counts_log_likelihood
from ihh_er.graph.graph import Edge, Graph
from ihh_er.inference.intervals import jeffreys
from ihh_er.network.network import Network
from ihh_er.reporting.fidelity import coarse
from ihh_er.reporting.plots import Line, Panel, commonest, share_axis
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import span

_MOST_FINDINGS, _MOST_GROUPS, _FEWEST_ROWS = 6, 7, 20
_BY_DEFINITION = 0.9  # the share of a column's entropy that a parent explains
_MOST_DRAWN = 30  # edges in a graph that can still be followed


class Finding(NamedTuple):
    """Each line's figure is the data's own, with its 95% interval."""

    parent: str
    child: str
    label: str | None  # the label whose share is shown; None for a mean
    panel: Panel
    axis: tuple[float, ...]
    lowest: Line
    highest: Line


def edge_strengths(net: Network, rows: Rows) -> dict[Edge, float]:
    """For each edge, strongest first, the share of the child's entropy that the parent explains.

    It is taken over the rows that record both, with numbers in fifths, and less what chance gives.
    """
    cells = {name: coarse(column, rows[name], rows[name]) for name, column in net.columns.items()}
    strengths = {}
    for parent, child in net.graph.edges:
        both = (cells[parent] > 0) & (cells[child] > 0)
        shape = [max(int(cells[name].max()), 0) + 1 for name in (parent, child)]
        table = count([cells[parent][both], cells[child][both]], shape)
        entropy = -counts_log_likelihood(table.sum(0)[None])
        by_chance = (np.count_nonzero(table.sum(0)) - 1) * (np.count_nonzero(table.sum(1)) - 1) / 2
        strengths[parent, child] = (entropy + counts_log_likelihood(table) - by_chance) / (
            entropy + _FEWEST_ROWS
        )
    return dict(sorted(strengths.items(), key=lambda item: -item[1]))


def legible(graph: Graph, strengths: Mapping[Edge, float]) -> Graph:
    """The graph itself or, if it has many edges, each column with its strongest parent."""
    if len(graph.edges) <= _MOST_DRAWN:
        return graph
    strongest = {child: parent for parent, child in reversed(list(strengths))}
    return Graph({name: [strongest[name]] if name in strongest else [] for name in graph.nodes})


def findings(net: Network, rows: Rows, strengths: Mapping[Edge, float]) -> list[Finding]:
    """At most one for each column, and only where the two ends' intervals do not overlap."""
    found: dict[str, Finding] = {}
    for (parent, child), strength in strengths.items():
        if child not in found and strength < _BY_DEFINITION and len(found) < _MOST_FINDINGS:
            finding = _finding(net.columns[parent], net.columns[child], rows)
            if finding and finding.lowest.upper < finding.highest.lower:
                found[child] = finding
    return list(found.values())


def _finding(parent: Column, child: Column, rows: Rows) -> Finding | None:
    known = ~is_blank(rows[parent.name]) & ~is_blank(rows[child.name])
    groups = (
        dict(_groups(parent, rows[parent.name][known], rows[child.name][known]))
        if known.any()
        else {}
    )
    if len(groups) < 2:
        return None
    sizes, label = np.array(list(map(len, groups.values()))), None
    if child.is_categorical and not (child.labels_as_ranges and len(child.labels) > _MOST_GROUPS):
        shares = (
            np.array([np.bincount(own, minlength=len(child.labels)) for own in groups.values()])
            / sizes[:, None]
        )
        code = 1 if len(child.labels) == 2 else int(np.ptp(shares, axis=0).argmax())
        label, figures = str(child.labels[code]), shares[:, code]
        lower, upper = (own[:, 0] for own in jeffreys(figures[:, None], sizes, 0.025))
    else:
        values = [np.array(child.labels)[own] if child.labels else own for own in groups.values()]
        figures = np.array([own.mean() for own in values])
        reach = (
            stdtrit(sizes - 1, 0.975)
            * np.array([own.std(ddof=1) for own in values])
            / np.sqrt(sizes)
        )
        lower, upper = figures - reach, figures + reach
    lines = [
        Line(name, n, np.nan, *own)
        for name, n, *own in zip(groups, sizes, figures, lower, upper, strict=True)
    ]
    panel = Panel("", int(sizes.sum()), lines)
    axis = share_axis([panel]) if label else (lower.min(), max(upper.max(), lower.min() + 1e-9))
    return Finding(
        parent.name,
        child.name,
        label,
        panel,
        axis,
        lines[figures.argmin()],
        lines[figures.argmax()],
    )


def _groups(parent: Column, values: Array, outcomes: Array) -> Iterator[tuple[str, Array]]:
    """The outcomes in each of the parent's commonest labels, or in each of its fifths."""
    if parent.labels_as_ranges and len(parent.labels) > _MOST_GROUPS:
        parent, values = Column(parent.name, "number"), np.array(parent.labels, float)[values]
    cells = values if parent.is_categorical else coarse(parent, values, values)
    for cell in commonest(np.bincount(cells), _MOST_GROUPS):
        if (members := cells == cell).sum() >= _FEWEST_ROWS:
            name = (
                parent.labels[cell]
                if parent.is_categorical
                else span(values[members].min(), values[members].max(), 6)
            )
            yield str(name), outcomes[members]
