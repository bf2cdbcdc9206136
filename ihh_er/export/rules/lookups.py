"""What the rows with one key have in common: a chiefdom's district, or a day's weather."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from ihh_er.base.arrays import Array, rounded
from ihh_er.base.cases import count
from ihh_er.export.gate import Gate
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, is_enough, typing_errors
from ihh_er.export.rules.terms import Expression, TableLookup

# Of Cohen's kappa for two rows with one key, as Landis and Koch (1977) name them.
FAIR, ALMOST_PERFECT = 0.2, 0.8


class Shared(NamedTuple):
    """The commonest value for each key. It is exact if only typing errors have another."""

    lookup: TableLookup
    is_exact: bool


class Groups:
    """The rows by their value of a key. A value that too few people have makes no group."""

    def __init__(self, key: Expression, values: Array, gate: Gate) -> None:
        rows, people = np.flatnonzero(~np.isnan(values)), gate.people
        self.key, self._gate = key, gate
        self._keys, group = np.unique(values[rows], return_inverse=True)
        # One row of each person in each group, so that a person's own habits show no likeness.
        rng = np.random.default_rng(0)
        shuffled = rng.permutation(len(rows))
        holders = group[shuffled] * (people.max(initial=0) + 1) + people[rows[shuffled]]
        chosen = rng.permutation(shuffled[~pd.Index(holders).duplicated()])
        chosen = chosen[np.argsort(group[chosen], kind="stable")]
        chosen = chosen[self._is_large(group[chosen])]
        self._rows, self._group = rows[chosen], group[chosen]

    def _is_large(self, group: Array) -> Array:
        """Marks the rows whose groups pass the gate. Each row of a group is another person's."""
        people = np.bincount(group)[group]
        return self._gate.admits(people) & (people > 1)

    def _recorded(self, values: Array) -> tuple[Array, Array]:
        """Returns the group and value of each recorded row, in the groups that pass the gate."""
        values = values[self._rows]
        if not (is_blank := np.isnan(values)).any():
            return self._group, values
        group, values = self._group[~is_blank], values[~is_blank]
        is_large = self._is_large(group)
        return group[is_large], values[is_large]

    def shared(self, every_value: Array, kappa: float = ALMOST_PERFECT) -> Shared | None:
        """Returns each key's commonest value, if two of its rows agree with at least `kappa`."""
        group, values = self._recorded(every_value)
        is_pair = group[1:] == group[:-1]
        disagreeing = np.count_nonzero((values[1:] != values[:-1]) & is_pair)
        if not len(values) or disagreeing > (1 - kappa) * is_pair.sum() or not np.ptp(values):
            return None
        value = np.unique(values, return_inverse=True)[1]
        expected = is_pair.sum() * (1 - np.sum((np.bincount(value) / len(value)) ** 2))
        if disagreeing > (1 - kappa) * expected or expected < 2 * ENOUGH_EXPECTED:
            return None
        groups, commonest = _commonest(group, values)
        is_usual = commonest[groups.searchsorted(group)] == values
        errors = int(np.sum(~is_usual))
        is_exact = bool(errors <= typing_errors(len(value)) and is_enough(expected, errors))
        holders = np.bincount(groups.searchsorted(group), is_usual)
        groups, commonest = (x[self._gate.admits(holders)] for x in (groups, commonest))
        lookup = TableLookup(self.key, self._keys[groups], commonest)
        return Shared(lookup, is_exact) if len(groups) else None

    def typical(self, values: Array, is_label: bool) -> TableLookup | None:
        """Returns each group's shrunk mean score, if the groups differ by more than chance.

        A number's score is its rank, as in the test of Kruskal and Wallis. A label's is its place
        on the first axis of a correspondence analysis.
        """
        group, values = self._recorded(values)
        if not len(group) or group[0] == group[-1] or not np.ptp(values):
            return None
        groups, group, sizes = np.unique(group, return_inverse=True, return_counts=True)
        _, value, counts = np.unique(values, return_inverse=True, return_counts=True)
        scores, by_chance = counts.cumsum() - counts / 2, len(groups) - 1.0
        if is_label and len(counts) > 2:
            table = count([group, value], (len(sizes), len(counts)))
            expected = np.outer(sizes, counts) / len(group)
            axes = np.linalg.svd((table - expected) / np.sqrt(expected), full_matrices=False)[2]
            scores = axes[0] / np.sqrt(counts)
            by_chance = (np.sqrt(by_chance) + np.sqrt(len(counts) - 2)) ** 2  # Marchenko and Pastur
        scores = scores[value]
        means = np.bincount(group, (scores - scores.mean()) / (scores.std() + 1e-12)) / sizes
        if special.chdtrc(by_chance, sizes @ means**2) > np.exp(-ENOUGH_EXPECTED):
            return None
        between = float(sizes @ means**2 - by_chance) / len(values)
        shrunk = means * sizes * between / (sizes * between + max(1 - between, 0))
        return TableLookup(self.key, self._keys[groups], rounded(shrunk, 3))


def _commonest(group: Array, values: Array) -> tuple[Array, Array]:
    """Returns the distinct groups, and the commonest value in each."""
    distinct, value = np.unique(values, return_inverse=True)
    groups, position = np.unique(group, return_inverse=True)
    table = sparse.coo_array((np.ones(len(group)), (position, value))).tocsr()
    return groups, distinct[np.ravel(table.argmax(axis=1))]
