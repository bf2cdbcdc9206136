"""Whether a column's blanks are a state of their own, or are filled in."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import BLANK, Array, is_blank
from ihh_er.base.cases import count
from ihh_er.base.errors import quoted
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.node import combination
from ihh_er.families.table import WELL_FILLED, counts_log_likelihood
from ihh_er.graph.graph import Graph
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import ER_GRAPH
from ihh_er.schema.spec import Spec
from ihh_er.tables.dataset import Dataset

# Both were set by hand.
_PARTS = 10  # that a number is cut into, as groups that may differ in their blanks
_UNLIKELY = 1e-3  # the chance of a pattern under blanks that fall at random, past which they do not


class Fate(NamedTuple):
    is_state: bool
    reason: str  # which follows "because"


TOO_LARGE = Fate(True, "there are too many combinations to sum over")
AT_RANDOM = Fate(False, "they are taken to be missing at random")


def stated_fate(column: Column, spec: Spec) -> Fate | None:
    """If it does not depend on the rows."""
    if not column.has_states:
        return Fate(False, "a normal or lognormal column has no states")
    stated = spec.column(column.name).blanks
    return Fate(stated == "state", "the spec says so") if stated else None


def telling_fate(name: str, graph: Graph, dataset: Dataset) -> Fate | None:
    """A state, if being blank says something of the rest of the row.

    Filling would then put in values for rows that have none, and answers would be about those too.
    The ER model fills its blanks unless a group never records the column, as its book does.
    """
    blank = is_blank(dataset.values[name])
    if group := _never_recording(blank, graph.parents(name), dataset):
        return Fate(True, f"no row with {group} records it")
    if graph == ER_GRAPH:
        return None
    neighbours = list(dict.fromkeys(_markov_blanket(name, graph)))
    effect = dataset.design_effect(1.0 * blank[:, None], np.arange(len(blank)))
    factors = {other: _log_bayes_factor(blank, other, dataset, effect) for other in neighbours}
    strongest = max(factors, key=factors.__getitem__, default=None)
    if strongest and factors[strongest] > math.log(len(neighbours) / _UNLIKELY) / 2:
        return Fate(True, f"whether it is recorded depends on {strongest}")
    return None


def _markov_blanket(name: str, graph: Graph) -> Iterator[str]:
    """The columns that could say what a blank was. Any other is linked to it only through them."""
    yield from graph.parents(name)
    for child in graph.children(name):
        yield from (other for other in (child, *graph.parents(child)) if other != name)


def _log_bayes_factor(blank: Array, other: str, dataset: Dataset, effect: float) -> float:
    """For the share of blanks differing between another column's groups, by BIC."""
    group, names = coarse_groups(other, dataset)
    is_known = group != BLANK
    weights = dataset.cases.each[is_known] / effect
    table = count([group[is_known], blank[is_known]], (len(names), 2), weights)
    gain = counts_log_likelihood(table) - counts_log_likelihood(table.sum(0)[None])
    parameters = max(int(np.count_nonzero(table.sum(1))) - 1, 0)
    return float(gain - parameters * math.log(max(table.sum(), 1)) / 2)


def _never_recording(blank: Array, parents: tuple[str, ...], dataset: Dataset) -> str | None:
    """A well-filled group of the parents, too large to be all blank by chance, in words."""
    groups, weights = {x: coarse_groups(x, dataset) for x in parents}, dataset.cases.each
    for names in filter(None, dict.fromkeys([*((parent,) for parent in parents), parents])):
        shape = [len(groups[parent][1]) for parent in names]
        if math.prod(shape) > MAX_TABLE_CELLS:
            continue
        is_known = np.all([groups[parent][0] != BLANK for parent in names], axis=0)
        group = combination([groups[parent][0][is_known] for parent in names], shape)
        recorded, blanks = count([blank[is_known], group], (2, math.prod(shape)), weights[is_known])
        size, share = np.where(recorded == 0, blanks, 0), np.average(blank, 0, weights)
        by_chance = np.count_nonzero(recorded + blanks) * share ** size.max()
        if size.max() >= WELL_FILLED and by_chance < _UNLIKELY:
            codes = zip(names, np.unravel_index(size.argmax(), shape), strict=True)
            return " and ".join(f"{parent} {groups[parent][1][code]}" for parent, code in codes)
    return None


def coarse_groups(name: str, dataset: Dataset) -> tuple[Array, list[str]]:
    """Each row's label or, for a number, its tenth of the rows; and the words for each."""
    column, values = dataset.columns[name], dataset.values[name]
    if column.is_categorical:
        return values, [f"= {quoted(label)}" for label in column.labels]
    if column.ranges:
        part, spans = column.ranges.parts(_PARTS)
        group = part[column.ranges.states(values)]
    else:
        edges = np.nanquantile(values, np.linspace(0, 1, _PARTS + 1))
        group, spans = np.searchsorted(edges[1:-1], values), [f"{x:g} or more" for x in edges[:-1]]
    return np.where(np.isnan(values), BLANK, group), [f"of {span}" for span in spans]
