"""How much less each column's rows say, because those of one unit are alike or weights differ."""

from collections.abc import Mapping

import numpy as np

from ihh_er.base.arrays import Array, has_blank, slices, take
from ihh_er.families.continuous import as_continuous
from ihh_er.families.discrete import as_discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Family
from ihh_er.regression.features import Features, features_of
from ihh_er.schema.column import Column
from ihh_er.tables.dataset import Dataset

_MOST_LABELS = 6  # the commonest, whose shares stand for all
_BLOCK = 1 << 20  # probabilities at once


def of_means(dataset: Dataset, features: Mapping[str, Features] | None = None) -> dict[str, float]:
    """Each column's design effect, for its mean or its shares. Simple rows have none."""
    if dataset.is_simple:
        return {}
    features = features or features_of(dataset.columns, dataset.cases)
    effects = {}
    for name, column in dataset.columns.items():
        known = np.flatnonzero(~has_blank(dataset.cases.rows, [name]))
        values = _statistics(column, features, dataset.cases.rows[name][known])
        effects[name] = _as_recorded(dataset.design_effect(values, known))
    return effects


def of_conditionals(
    dataset: Dataset,
    nodes: Mapping[str, Node],
    families: Mapping[str, Family],
    features: Mapping[str, Features],
) -> dict[str, float]:
    """Each conditional's: the largest among its mean and its parents' effects."""
    effects = {}
    for name, node in {} if dataset.is_simple else nodes.items():
        known = np.flatnonzero(~has_blank(dataset.cases.rows, node.members))
        rows = take({member: dataset.cases.rows[member] for member in node.members}, known)
        residuals = _residuals(node, families[name], features, rows)
        contrasts = [_statistics(node.columns[x], features, rows[x]) for x in node.parents]
        products = (
            ((x - x.mean(0))[:, :, None] * residuals[:, None]).reshape(len(known), -1)
            for x in contrasts
            if len(known) and np.ptp(x, axis=0).any()
        )
        largest = max(dataset.design_effect(x, known) for x in (residuals, *products))
        effects[name] = _as_recorded(largest)
    return effects


def _as_recorded(effect: float) -> float:
    """A model never claims more than its rows' weight, and its file needs no more digits."""
    return round(max(effect, 1.0), 4)


def _statistics(column: Column, features: Mapping[str, Features], states: Array) -> Array:
    """Shape (rows, q): what questions take the mean of. That is a value, or a label's indicator."""
    if column.is_categorical:
        return 1.0 * (states[:, None] == features[column.name].marked[:_MOST_LABELS])
    values = column.covariate(states)[:, None]
    return values / (np.abs(values).max(initial=0) or 1) if column.ranges is None else values


def _residuals(
    node: Node, family: Family, features: Mapping[str, Features], rows: Mapping[str, Array]
) -> Array:
    """Of the column's statistics, under its conditional."""
    if not node.has_states:
        line = as_continuous(family).linear.at(node.group(rows))
        return line.residual(rows[node.name], node.covariates(rows))[:, None]
    by_state = _statistics(node.column, features, np.arange(node.size))
    residuals, step = by_state[rows[node.name]], max(_BLOCK // node.size, 1)
    for part in slices(len(residuals), step):
        parents = [states[part] for states in node.parent_states(rows)]
        residuals[part] -= as_discrete(family).probabilities(parents) @ by_state
    return residuals
