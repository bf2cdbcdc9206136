"""What the links between pairs of columns say, before any regression is fitted.

Columns with the most links choose their parents first. A hub, such as age, then explains its
neighbours once. If it came late, they would all need edges among themselves to stand in for it.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, Rows, length
from ihh_er.families.features import Features

_LEADING = 6  # of each column's features
_CLEAR = (
    25  # a chi-squared statistic, above its mean, that chance seldom reaches on so few features
)
PER_ROW = 0.0002  # of log-likelihood; an edge that gains less is not worth reading


def link_strengths(features: Mapping[str, Features], rows: Rows) -> Array:
    """For each pair, the sum of the squared canonical correlations, less what chance gives."""
    bases = []
    for name, own in features.items():
        values = own.matrix[:, :_LEADING][rows[name]]
        basis, spread, _ = np.linalg.svd(values - values.mean(0), full_matrices=False)
        bases.append(basis[:, spread > 1e-3 * spread[0] + 1e-9])
    sizes = np.array([basis.shape[1] for basis in bases])
    owner, stacked = np.eye(len(bases)).repeat(sizes, axis=0), np.hstack(bases)
    links = owner.T @ (stacked.T @ stacked) ** 2 @ owner - np.outer(sizes, sizes) / length(rows)
    np.fill_diagonal(links, 0)
    return np.maximum(links, 0)


def by_centrality(names: Sequence[str], links: Array) -> list[str]:
    return [names[i] for i in np.argsort(-np.sqrt(links).sum(1).round(6), kind="stable")]


def edge_threshold(links: Array, rows: int) -> float:
    """The log Bayes factor that an edge needs: the odds against a link in this table, or more."""
    linked, pairs = np.count_nonzero(links * rows > _CLEAR) / 2, len(links) * (len(links) - 1) / 2
    return max(math.log((pairs - linked + 1) / (linked + 1)), 1, PER_ROW * rows)
