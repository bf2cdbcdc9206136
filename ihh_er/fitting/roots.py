"""Links among the columns that a graph gives no parents.

People write "Age, Site -> Admitted" as they write a regression, and do not mean that age and site
are independent. A quick test of each pair says which roots may be linked, and the search for a
graph then runs on those alone.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtrc

from ihh_er.base.arrays import BLANK, Array
from ihh_er.base.cases import Cases
from ihh_er.base.pair_counts import PairCounts
from ihh_er.families.protocol import Settings
from ihh_er.families.table import ProbabilityTable
from ihh_er.fitting import blanks, design_effects
from ihh_er.fitting.estimation import with_features
from ihh_er.graph.graph import Edge
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec
from ihh_er.search.constraints import constraints_of
from ihh_er.search.structure import find_structure
from ihh_er.tables.dataset import Dataset

_FALSE_ALARMS = 0.02  # of fits with independent roots go on to the search, which clears most


def links_in(dataset: Dataset, roots: Sequence[str], settings: Settings) -> tuple[Edge, ...]:
    """As under `learn`, the search takes a blank as a state."""
    if not roots:
        return ()
    dataset = _narrowed(dataset, roots)
    effects = design_effects.of_means(dataset)
    names = suspects(_pair_counts(dataset), effects)
    if not names:
        return ()
    dataset = _narrowed(dataset, names)
    return links_among(dataset.columns, dataset.cases, settings._replace(design_effects=effects))


def _narrowed(dataset: Dataset, names: Sequence[str]) -> Dataset:
    columns = {name: dataset.columns[name] for name in names}
    with_blanks = [name for name in names if name in dataset.blanks and columns[name].has_states]
    return dataset.with_columns(columns).with_blank_states(with_blanks)


def _pair_counts(dataset: Dataset) -> PairCounts:
    """Of labels, and of each number's tenths. A blank is one more group."""
    rows, sizes = {}, {}
    for name in dataset.columns:
        group, labels = blanks.coarse_groups(name, dataset)
        rows[name] = np.where(group == BLANK, len(labels), group)
        sizes[name] = len(labels) + 1
    pairs = PairCounts(sizes)
    pairs.add(Cases(rows, dataset.weights))
    return pairs


def links_among(
    columns: Mapping[str, Column], cases: Cases, settings: Settings
) -> tuple[Edge, ...]:
    """`cases` are as for `find_structure`."""
    if settings.prefers_tables and all(column.is_categorical for column in columns.values()):
        as_tables = dict.fromkeys(columns, ProbabilityTable.tag)
        settings = settings._replace(stated={**as_tables, **settings.stated})
    settings = with_features(settings, columns, cases)
    return find_structure(columns, cases, constraints_of(Spec(), [*columns]), settings).graph.edges


def suspects(pairs: PairCounts, effects: Mapping[str, float]) -> tuple[str, ...]:
    """The columns in any pair that is too dependent for chance, by Bonferroni's bound.

    Rows of one unit inflate a pair's statistics only as far as they are alike in both columns, so
    the lesser of the two design effects applies.
    """
    is_seen = pairs.table.diagonal() > 0
    table = pairs.table[np.ix_(is_seen, is_seen)]
    owner = np.eye(len(pairs.sizes)).repeat(list(pairs.sizes.values()), axis=0)[is_seen]
    by_column = np.array([effects.get(name, 1) for name in pairs.sizes])
    total = table.diagonal() @ owner[:, 0]
    rows = total / np.minimum.outer(by_column, by_column)
    with np.errstate(all="ignore"):  # a constant column has no test
        p_values = np.fmin(*(test(table / total, owner, rows) for test in (_any_link, _trend)))
    np.fill_diagonal(p_values, 1)
    tests = len(p_values) * (len(p_values) - 1)
    least = dict(zip(pairs.sizes, np.fmin.reduce(p_values), strict=True))
    return tuple(name for name in least if least[name] < _FALSE_ALARMS / tests)


def _any_link(joint: Array, owner: Array, rows: Array) -> Array:
    """The p-values of Pearson's test, with the variance that it has in thin tables (Haldane 1940).

    Args:
        joint: Shape (groups, groups): the share of rows that are in both.
        owner: Shape (groups, columns): 1 where the group is the column's.
        rows: Shape (columns, columns): the effective rows of each pair.
    """
    shares, sizes = joint.diagonal(), owner.sum(0)
    expected = np.outer(shares, shares)
    statistic = rows * (owner.T @ ((joint - expected) ** 2 / expected) @ owner)
    dof = np.outer(sizes - 1, sizes - 1)
    rarity = np.maximum(owner.T @ (1 / shares) - sizes**2 - 2 * sizes + 2, 0)
    scale = 1 + np.outer(rarity, rarity) / (2 * dof * rows)
    return np.where(dof > 0, chdtrc(dof / scale, statistic / scale), np.nan)


def _trend(joint: Array, owner: Array, rows: Array) -> Array:
    """The p-values of the correlation between the groups' ranks, which sees a weak trend sooner."""
    ranks = owner.cumsum(0) * owner
    centred = (ranks - joint.diagonal() @ ranks) * owner * (owner.sum(0) > 1)
    covariance = centred.T @ joint @ centred
    return chdtrc(1, rows * covariance**2 / np.outer(covariance.diagonal(), covariance.diagonal()))
