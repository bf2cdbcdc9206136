"""The one test that everything in a stand-in's model must pass: do enough people stand behind it?

Whatever turns real rows into something that is kept takes a `Gate` beside the values, so it counts
people and never rows. What fails joins its neighbours, or gets no term.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ihh_er.base.arrays import Array
from ihh_er.schema.grid import grid_value

_MOST_CELLS = 1 << 23  # of masks at once, which take 64 MB as numbers
_CELLS_PER_ROW = 64  # up to which a table of groups by people is quicker than hashing their pairs


@dataclass(frozen=True, eq=False)
class Gate:
    """For one set of rows. The arrays that its methods take have an entry for each of them.

    Attributes:
        people: Whose each row is, as a whole number from 0.

    >>> gate = Gate(np.array([0, 0, 0, 1, 2]), min_people=2)
    >>> gate.common(np.array([37.25, 37.25, 37.25, 10, 10])).tolist()
    [10.0]
    """

    people: Array
    min_people: int

    def admits(self, people: Array | float) -> Array:
        """Whether so many distinct people are enough. Every other method ends here."""
        return np.asarray(people >= self.min_people - 1e-6)

    def take(self, rows: Array) -> Self:
        if rows.dtype == bool and rows.all():
            return self  # with all that it has worked out
        return type(self)(self.people[rows], self.min_people)

    @cached_property
    def _owners(self) -> Array:
        """The people, numbered without gaps."""
        steps = self.people[1:] - self.people[:-1]
        if not len(steps) or steps.min() < 0:  # most rows are in order, which is far quicker
            return pd.factorize(self.people)[0]
        return np.concatenate([[0], (steps > 0).cumsum()])

    @cached_property
    def size(self) -> int:
        """The number of people."""
        return int(self._owners.max(initial=-1)) + 1

    @property
    def rows_each(self) -> float:
        """The rows of the average person. Evidence in rows, over this, is evidence in people."""
        return max(len(self.people), 1) / max(self.size, 1)

    @cached_property
    def most_failing(self) -> int:
        """The most rows that can fail the gate: all of those of one person too few."""
        longest = np.sort(np.bincount(self._owners))[::-1]
        return int(longest @ ~self.admits(np.arange(self.size) + 1))

    def design_effect(self, values: Array) -> float:
        """How many rows make one witness, for centred values of shape (any, rows).

        It is the variance of their sum by people over that by rows (Kish 1965): a person's
        hundred rows count as one if they are all alike, and as a hundred if they are unrelated.
        """
        totals = np.array([np.bincount(self._owners, x) for x in values])
        return max(float(np.sum(totals**2) / (np.sum(values**2) + 1e-9)), 1.0)

    def holders(self, groups: Array, size: int) -> Array:
        """How many people have a row in each of `size` groups. A row in none has the group -1."""
        groups = groups.astype(np.intp) + 1
        if self.size == len(self.people):
            return np.bincount(groups, minlength=size + 1)[1:]
        pairs = groups * self.size + self._owners
        if size * self.size > _CELLS_PER_ROW * len(pairs):
            return np.bincount(pd.unique(pairs) // self.size, minlength=size + 1)[1:]
        is_held = np.zeros((size + 1, self.size), bool)
        is_held.ravel()[pairs] = True
        return np.bitwise_count(np.packbits(is_held[1:], 1)).sum(1, int)

    def passes(self, is_among: Array | None = None) -> bool:
        """Whether the marked rows, or all of them, are those of enough people."""
        if is_among is None:
            return bool(self.admits(self.size))
        return bool(self.admits(len(np.bincount(self._owners.compress(is_among)).nonzero()[0])))

    def passes_each(self, groups: Array, size: int) -> Array:
        """The same for each of `size` groups of rows, numbered as in `holders`."""
        return self.admits(self.holders(groups, size))

    def common(self, values: Array) -> Array:
        """The values that enough people have, in rising order."""
        groups, distinct = pd.factorize(values)
        return np.sort(distinct[self.passes_each(groups, len(distinct))])

    def passes_runs(self, groups: Array, size: int) -> Array:
        """Shape (size + 1, size + 1): whether the groups from i up to j pass together.

        Each person's rows share one vote, which never counts more people than there are.
        """
        votes = np.bincount(groups, 1 / np.bincount(self._owners)[self._owners], size)
        totals = np.append(0, votes.cumsum())
        return self.admits(totals - totals[:, None])

    def passes_pairs(self, first: Array, second: Array) -> Array:
        """Shape (i, j), for masks of shapes (rows, i) and (rows, j): whether two may be linked.

        Each of the four cells of their table needs enough people, whether they are in it or chance
        would have put them there. So a link may say "nearly all" or "hardly any", but none is made
        of the three priests who have syphilis, and its absence does not tell of them either.
        """
        across = second.astype(np.float32)
        across_rows, across_people = self._sides(across)

        def passes(some: Array) -> Array:
            down = some.astype(np.float32)
            down_rows, down_people = self._sides(down)
            by_chance = np.outer(down_people, across_rows), np.outer(down_rows, across_people)
            people, rows = np.maximum(*by_chance) / len(down), down.T @ across
            rows = np.hstack([rows, down_rows[: len(rows), None] - rows])
            rows = np.vstack([rows, across_rows - rows])
            if self.size < len(self.people):  # then only the doubtful cells are counted again
                is_doubtful = ~self.admits(people) & self.admits(rows)
                for j in np.flatnonzero(is_doubtful.any(0)):
                    is_opposite, column = divmod(j, second.shape[1])
                    among = np.abs(across[:, column] - np.float32(is_opposite))
                    i = np.flatnonzero(is_doubtful[:, j].reshape(2, -1).any(0))
                    counted = self._people_by_side(down[:, i] * among[:, None], among)
                    rows[np.concatenate([i, i + some.shape[1]]), j] = counted
            is_sound = self.admits(np.maximum(people, rows))
            return is_sound.reshape(2, some.shape[1], 2, second.shape[1]).min((0, 2))

        return np.vstack([*map(passes, np.array_split(first, first.size // _MOST_CELLS + 1, 1))])

    def _sides(self, masks: Array) -> tuple[Array, Array]:
        """The rows and the people who have a one in each column of masks, and then a zero."""
        ones = np.ones(len(masks), np.float32)
        rows = np.concatenate([sums := ones @ masks, len(masks) - sums])
        return rows, rows if self.size == len(masks) else self._people_by_side(masks, ones)

    def _people_by_side(self, masks: Array, among: Array) -> Array:
        """The people of `_sides`, in the rows where `among` is 1. The masks are 0 in the others."""
        own, every = self._by_person @ masks, self._by_person @ among
        return np.concatenate([own > 0, own < every[:, None]], 1).sum(0)

    @cached_property
    def _by_person(self) -> sparse.csc_array:
        size = len(self.people)
        cells = np.ones(size, np.float32), self._owners, np.arange(size + 1)
        return sparse.csc_array(cells, (self.size, size))

    def reach(self, values: Array) -> tuple[float, float]:
        """The least and the greatest value that enough people reach. With too few they cross.

        These are two people's own values, so a model keeps `limits` in their place.

        >>> Gate(np.array([0, 1, 2, 3, 3]), 2).reach(np.array([1.0, 2, 3, 8, 9]))
        (2.0, 3.0)
        """
        return -float(self._furthest(-values)[0]), float(self._furthest(values)[0])

    def _furthest(self, values: Array) -> Array:
        """In falling order, the greatest value of the first person that passes and of the next."""
        furthest = np.full(max(self.size, 2 * self.min_people), -np.inf)
        np.fmax.at(furthest, self._owners, values)
        top = np.sort(np.partition(furthest, -2 * self.min_people)[-2 * self.min_people :])[::-1]
        return top[self.admits(np.arange(len(top)) + 1)]

    def limits(self, values: Array, step: float) -> tuple[float, float] | None:
        """`reach`, moved inward to round multiples of `step` unless enough people have just that.

        It is None if that leaves no room, or room for one person's values alone.

        >>> Gate(np.arange(8), 2).limits(np.array([3.0, 117, 150, 260, 430, 612, 871, 999]), 1)
        (200.0, 800.0)
        """
        least, greatest = self.reach(values)
        if least > greatest:
            return None
        middle = (least + greatest) / 2
        low, high = -self._limit(-values, -middle, step), self._limit(values, middle, step)
        inside = self.people[(values >= least) & (values <= greatest)]
        is_shared = self.min_people == 1 or inside.min() < inside.max()
        is_one_value = low == high and self.passes(values == low)
        return (low + 0.0, high) if is_one_value or (low < high and is_shared) else None

    def _limit(self, values: Array, middle: float, step: float) -> float:
        """The upper one. It is as coarse as the next few people are far apart."""
        limit, *_, inner = self._furthest(values)
        if self.passes(values == limit):
            return float(limit)
        unit = 10 ** math.floor(math.log10(max((limit - max(inner, middle)) / step, 1)))
        return float(grid_value((np.ceil(limit / step / unit - 1e-6) - 1) * unit, step, 0))

    def rounded(self, rows: Array) -> Array:
        """Counts as multiples of `min_people`, so that no difference of two counts a few people."""
        return np.round(np.asarray(rows) / self.min_people).clip(1) * self.min_people
