"""What the links between pairs of columns say, before any regression is fitted.

Columns with the most links choose their parents first. A hub, such as age, then explains its
neighbours once. If it came late, they would all need edges among themselves to stand in for it.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases
from ihh_er.regression.features import Features

# The first was set by hand, and the second follows from it.
_LEADING = 6  # of each column's features, which hold its trends or its commonest labels
_CLEAR = 25  # a chi-squared statistic above its mean: three sds, on 36 degrees of freedom
# Of log-likelihood. A link that gains less is a correlation under 0.02, and not worth reading.
PER_ROW = 0.0002


def link_strengths(features: Mapping[str, Features], cases: Cases) -> Array:
    """For each pair, the sum of the squared canonical correlations, less what chance gives."""
    bases, root_weights = [], np.sqrt(cases.each)[:, None]
    for name, of_column in features.items():
        values = of_column.matrix[:, :_LEADING][cases.rows[name]]
        centred = (values - np.average(values, 0, cases.each)) * root_weights
        basis, spread, _ = np.linalg.svd(centred, full_matrices=False)
        bases.append(basis[:, spread > 1e-3 * spread[0] + 1e-9])
    sizes = np.array([basis.shape[1] for basis in bases])
    owner, stacked = np.eye(len(bases)).repeat(sizes, axis=0), np.hstack(bases)
    links = owner.T @ (stacked.T @ stacked) ** 2 @ owner - np.outer(sizes, sizes) / cases.total
    np.fill_diagonal(links, 0)
    return np.maximum(links, 0)


def by_centrality(names: Sequence[str], links: Array) -> list[str]:
    return [names[i] for i in np.argsort(-np.sqrt(links).sum(1).round(6), kind="stable")]


def edge_threshold(links: Array, rows: float) -> float:
    """The log Bayes factor that an edge needs: the odds against a link in this table, or more."""
    linked, pairs = np.count_nonzero(links * rows > _CLEAR) / 2, len(links) * (len(links) - 1) / 2
    return max(math.log((pairs - linked + 1) / (linked + 1)), 1, PER_ROW * rows)
