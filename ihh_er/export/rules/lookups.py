"""What the rows with one key have in common: a chiefdom's district, or a day's weather."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from ihh_er.base.arrays import Array, rounded
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, is_enough, typing_errors
from ihh_er.export.rules.terms import Expression, Lookup

_MOSTLY = 0.8  # Cohen's kappa for two rows with one key; "almost perfect" in Landis and Koch (1977)


class Shared(NamedTuple):
    """The commonest value for each key. It is exact if only typing errors have another."""

    lookup: Lookup
    is_exact: bool


class Groups:
    """The rows by their value of a key. A value that too few people have makes no group."""

    def __init__(self, key: Expression, values: Array, people: Array, min_people: int) -> None:
        rows = np.flatnonzero(~np.isnan(values))
        self.key, self._least = key, max(min_people, 2)
        self._keys, group = np.unique(values[rows], return_inverse=True)
        # One row of each person in each group, so that a person's own habits show no likeness.
        shuffled = np.random.default_rng(0).permutation(len(rows))
        holders = group[shuffled] * (people.max(initial=0) + 1) + people[rows[shuffled]]
        chosen = shuffled[np.unique(holders, return_index=True)[1]]
        chosen = np.random.default_rng(0).permutation(chosen)
        chosen = chosen[np.argsort(group[chosen], kind="stable")]
        self._rows, self._group = rows[chosen], group[chosen]

    def _recorded(self, values: Array) -> tuple[Array, Array]:
        """The groups and the values of the rows that have one, in the groups with enough."""
        values = values[self._rows]
        group, values = self._group[~np.isnan(values)], values[~np.isnan(values)]
        is_large = np.bincount(group)[group] >= self._least
        return group[is_large], values[is_large]

    def shared(self, values: Array) -> Shared | None:
        """If rows with one key nearly always have one value, far more often than by chance."""
        group, values = self._recorded(values)
        is_pair = group[1:] == group[:-1]
        disagreeing = np.count_nonzero((values[1:] != values[:-1]) & is_pair)
        by_chance = np.mean(values != np.roll(values, len(values) // 2)) if len(values) else 0
        if not by_chance or disagreeing > (1 - _MOSTLY) * is_pair.sum():
            return None
        distinct, value = np.unique(values, return_inverse=True)
        expected = is_pair.sum() * (1 - np.sum((np.bincount(value) / len(value)) ** 2))
        if disagreeing > (1 - _MOSTLY) * expected or expected < 2 * ENOUGH_EXPECTED:
            return None
        table = sparse.coo_array((np.ones(len(group)), (group, value))).tocsr()
        groups, commonest = np.unique(group), np.ravel(table.argmax(axis=1))
        errors = int(np.sum(commonest[group] != value))
        is_exact = bool(errors <= typing_errors(len(value)) and is_enough(expected, errors))
        return Shared(Lookup(self.key, self._keys[groups], distinct[commonest[groups]]), is_exact)

    def typical(self, values: Array) -> Lookup | None:
        """Each group's mean rank, if they differ by more than chance (Kruskal and Wallis)."""
        group, values = self._recorded(values)
        groups, group, sizes = np.unique(group, return_inverse=True, return_counts=True)
        if len(groups) < 2 or np.ptp(values) == 0:
            return None
        ranks = stats.rankdata(values)
        means = np.bincount(group, (ranks - ranks.mean()) / ranks.std()) / sizes
        if stats.chi2.logsf(sizes @ means**2, len(groups) - 1) > -ENOUGH_EXPECTED:
            return None
        between = float(sizes @ means**2 - len(groups) + 1) / len(values)
        shrunk = means * sizes * between / (sizes * between + max(1 - between, 0))
        return Lookup(self.key, self._keys[groups], rounded(shrunk, 3))
