"""The keeper of a release's rows. Only noisy sums leave it.

`Counts` and `Products` are vectors of integers that are sums over the rows. A row's term depends on
that row alone and has a bounded norm, and only so many of a person's rows count. The other two
queries count each person once. docs/privacy.md derives the bounds.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, length, take
from ihh_er.base.cases import count
from ihh_er.base.errors import quoted
from ihh_er.privacy.accountant import Accountant
from ihh_er.privacy.declared import Declared
from ihh_er.privacy.reading import read_people
from ihh_er.privacy.units import People, RowBound
from ihh_er.schema.spec import Spec
from ihh_er.tables.readers.sources import Data

Cuts = Mapping[str, Array]  # for each column, the tick at which each of its cells starts

FULL_WEIGHT = 128  # of a row that is not clipped, so weights come in steps of under 1%
LARGEST_NORM = 2**26  # before clipping; float64 holds its square exactly
_BLOCK = 8_192  # rows; with terms of up to 128 * 63², their sum is exact in float64


def cells_of(ticks: Array, starts: Array) -> Array:
    """The cell of each tick. The last cell holds the blank."""
    is_every_tick = starts[-1] == len(starts) - 1
    return ticks if is_every_tick else np.searchsorted(starts, ticks, "right") - 1


@dataclass(frozen=True)
class Counts:
    """Tables of counts, each times its weight. A row is in one cell of each table."""

    tables: Sequence[Cuts]
    weights: Sequence[int]

    @property
    def shapes(self) -> list[list[int]]:
        return [list(map(len, table.values())) for table in self.tables]

    def bound(self, is_l2: bool) -> int:
        return math.isqrt(sum(w * w for w in self.weights) - 1) + 1 if is_l2 else sum(self.weights)

    def __call__(self, rows: Rows) -> Array:
        counts = (
            weight * count([cells_of(rows[name], table[name]) for name in table], shape)
            for table, shape, weight in zip(self.tables, self.shapes, self.weights, strict=True)
        )
        return np.concatenate(list(counts), axis=None)


@dataclass(frozen=True)
class Products:
    """Sums of products of two features, with each row weighted down until its norm is in bounds.

    A row with the features v adds w * weights[a, b] * v[a] * v[b], for each weight that is not 0.
    All of these are integers, so the bound holds exactly.

    Attributes:
        features: For each column, shape (cells, features).
        weights: Shape (F, F), over the features of all columns in turn.
        clip: w is the largest number up to FULL_WEIGHT with w * norm <= FULL_WEIGHT * clip.
    """

    cuts: Cuts
    features: Mapping[str, Array]
    weights: Array
    clip: int

    def bound(self) -> int:
        largest = np.concatenate([np.abs(table).max(0) for table in self.features.values()])
        if self.norms(largest[None].astype(float)).item() > LARGEST_NORM:
            raise ValueError("A row's squared norm could be too large for float64 to hold exactly.")
        return FULL_WEIGHT * self.clip

    def norms(self, v: Array) -> Array:
        """Above the L2 norm of each row's products, by 1 at most. `v` has the shape (rows, F)."""
        squares = v * v
        return np.floor(np.sqrt(np.einsum("ra,ra->r", squares @ self.weights**2, squares))) + 1

    def row_weights(self, v: Array) -> Array:
        return np.minimum(FULL_WEIGHT * self.clip // self.norms(v), FULL_WEIGHT)

    def __call__(self, rows: Rows) -> Array:
        total = np.zeros(self.weights.shape, np.int64)
        for start in range(0, length(rows), _BLOCK):
            block = take(rows, slice(start, start + _BLOCK))
            parts = (
                table[cells_of(block[name], self.cuts[name])]
                for name, table in self.features.items()
            )
            v = np.hstack(list(parts), dtype=float)
            total += ((v.T * self.row_weights(v)) @ v).astype(np.int64)
        return (total * self.weights)[self.weights > 0]


class Noisy(NamedTuple):
    """Values, and the scale of the noise on them: one for all, or one for each."""

    values: Array
    scale: Array | float


class Curator:
    """Reads the rows and hands them to the accountant, which runs each query on them."""

    def __init__(
        self, data: Data, columns: Mapping[str, Declared], spec: Spec, accountant: Accountant
    ) -> None:
        self.accountant = accountant
        accountant.hold(read_people(data, columns, spec))

    def common_labels(self, name: str, min_people: int) -> dict[str, int]:
        """The texts that are common in a column, with their noisy counts. A person gives one."""

        def query(people: People) -> dict[str, int]:
            return Counter(filter(None, people.within(RowBound(1, 1))[name]))

        return self.accountant.measure_common(f"labels of {quoted(name)}", query, min_people)

    def people_by_rows(self, starts: Array) -> Noisy:
        """A histogram of how many rows each person has."""

        def query(people: People) -> Array:
            bins = np.searchsorted(starts, people.sizes, "right") - 1
            return np.bincount(bins, minlength=len(starts))

        return Noisy(*self.accountant.measure("people by their number of rows", query, 1))

    def settle(
        self,
        columns: Mapping[str, Declared],
        bound: RowBound,
        parts: Callable[[Rows, Array], Rows] | None = None,
    ) -> None:
        """Fixes the rows that `counts` and `products` sum.

        Args:
            columns: With the labels that were found.
            parts: Makes other columns, from each row's ticks and its person's number of rows.
        """

        @functools.lru_cache(maxsize=1)
        def rows_of(people: People) -> Rows:
            rows = dict(people.rows)
            for name, column in columns.items():
                if column.is_open:
                    rows[name] = column.ticks_of_texts(rows[name])
            if parts:
                rows = parts(rows, np.repeat(people.sizes, people.sizes))
            return replace(people, rows=rows).within(bound)

        self.max_rows, self._rows_of = bound.most, rows_of

    def _sum(self, what: str, query: Counts | Products, row_bound: int) -> tuple[Array, float]:
        rows_of, bound = self._rows_of, self.max_rows * row_bound
        return self.accountant.measure(what, lambda people: query(rows_of(people)), bound)

    def counts(self, what: str, query: Counts) -> list[Noisy]:
        """Each table, with its weight divided out."""
        noisy, scale = self._sum(what, query, query.bound(self.accountant.budget.is_gaussian))
        parts = np.split(noisy, list(itertools.accumulate(map(math.prod, query.shapes)))[:-1])
        return [
            Noisy(part.reshape(shape) / weight, scale / weight)
            for part, shape, weight in zip(parts, query.shapes, query.weights, strict=True)
        ]

    def products(self, what: str, query: Products) -> Noisy:
        """The sums, with the weights divided out and a row that is not clipped counting as 1."""
        noisy, scale = self._sum(what, query, query.bound())
        weights = FULL_WEIGHT * query.weights[query.weights > 0]
        return Noisy(noisy / weights, scale / weights)
