"""The table of counts of every pair of some columns, at far less than a count for each pair."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from ihh_er.base.arrays import Array, flat_index
from ihh_er.base.cases import Cases, count

_PACK = 256  # combinations of the columns that are counted as one; two packs' table fits in cache
_MOST_GROUPS = 2_048  # of all columns together, which makes 32 MB of counts


class PairCounts:
    """A column with very many states has them folded into fewer groups, by their remainder.

    Attributes:
        sizes: Each column's number of groups.
        table: Shape (groups, groups), over the groups of all columns in turn: the rows that are in
            both (Burt's table). Its diagonal holds the rows in each.
    """

    def __init__(self, states: Mapping[str, int]) -> None:
        most = min(max(_MOST_GROUPS // len(states), 2), _PACK)
        self.sizes = {name: min(size, most) for name, size in states.items()}
        self.table = np.zeros((sum(self.sizes.values()),) * 2)
        self._folded = {name for name, size in states.items() if size > most}
        self._packs = _packs(self.sizes)
        self._indicators = [_indicators(list(pack.values())) for pack in self._packs]
        ends = [0, *itertools.accumulate(matrix.shape[1] for matrix in self._indicators)]
        self._places = [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    def add(self, cases: Cases) -> None:
        """`cases` have no blank in these columns."""
        codes = [self._combination(pack, cases) for pack in self._packs]
        for i, j in itertools.combinations_with_replacement(range(len(codes)), 2):
            left, right = self._indicators[i], self._indicators[j]
            counts = count([codes[i], codes[j]], (len(left), len(right)), cases.weights)
            rows, columns = self._places[i], self._places[j]
            self.table[rows, columns] += left.T @ counts @ right
            self.table[columns, rows] = self.table[rows, columns].T

    def _combination(self, pack: Mapping[str, int], cases: Cases) -> Array:
        groups = [
            cases.rows[name] % size if name in self._folded else cases.rows[name]
            for name, size in pack.items()
        ]
        return flat_index(groups, list(pack.values()), len(cases))


def _packs(sizes: Mapping[str, int]) -> list[dict[str, int]]:
    packs: list[dict[str, int]] = [{}]
    for name, size in sizes.items():
        if math.prod(packs[-1].values()) * size > _PACK:
            packs.append({})
        packs[-1][name] = size
    return packs


def _indicators(sizes: list[int]) -> Array:
    """Shape (combinations, groups): the groups that each combination of a pack is in."""
    combinations = np.array(list(itertools.product(*map(range, sizes))))
    return np.hstack([np.eye(size)[combinations[:, i]] for i, size in enumerate(sizes)])
