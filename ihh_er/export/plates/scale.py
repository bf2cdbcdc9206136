"""A variable's values as the states that a regression reads and gives."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.regression.features import Features
from ihh_er.schema.ranges import Ranges

_MOST_CONTRASTS = 8  # labels; the rest are the reference, as in a regression that a person writes
# A label has a weight of its own against each feature of a child, if it is among the commonest or
# has enough rows. The others act through exceptions, and through what is typical for them.
_FEWEST_MARKS, _ROWS_PER_MARK = 32, 50


class Scale(Struct, frozen=True, eq=False, dict=True, omit_defaults=True):
    """A variable's states: each label, each of a few numbers, or ranges of many numbers.

    Attributes:
        blanks: The rows that are blank. If there are any, that is one last state.
        features: Only a variable that a regression uses keeps them.
    """

    ranges: Ranges
    blanks: int
    is_label: bool
    features: Features | None = None

    def as_parent(self) -> Self:
        """Drops the rarer labels' indicators, since a fit's work grows with their square."""
        features = self.regressed
        marks = max(_FEWEST_MARKS, int(np.sum(features.counts >= _ROWS_PER_MARK)))
        is_curved = features.is_curved[: features.smooth.shape[1] + marks]
        features = replace(features, marked=features.marked[:marks], is_curved=is_curved)
        return type(self)(self.ranges, self.blanks, self.is_label, features)

    def to_keep(self, is_regressed: bool) -> Self:
        """Drops the features, or the part of them, that only fitting needs."""
        features = without_ranges(self.regressed) if is_regressed else None
        return type(self)(self.ranges, self.blanks, self.is_label, features)

    @property
    def regressed(self) -> Features:
        if self.features is None:
            raise ValueError("a regression uses a variable that has no features")
        return self.features

    @cached_property
    def counts(self) -> Array:
        """The rows in each state."""
        return np.append(self.ranges.counts, self.blanks) if self.blanks else self.ranges.counts

    @cached_property
    def _cuts(self) -> Array:
        low, high = self.ranges.bounds
        cuts = (high[:-1] + low[1:]) / 2
        return np.append(cuts, np.inf) if self.blanks else cuts  # NaN sorts after infinity

    def states(self, values: Array) -> Array:
        """Returns the state that holds each value, or else the nearest."""
        return self._cuts.searchsorted(values, "right").astype(np.int16)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether each state is one value."""
        return bool(np.array_equal(*self.ranges.bounds))

    def values(self, states: Array, rng: np.random.Generator) -> Array:
        """Draws a value within each of these states."""
        if self.is_discrete:
            return self.ranges.low[states]
        return self.ranges.values(states, *rng.random((2, *states.shape)))

    @cached_property
    def contrasts(self) -> Array:
        """Shape (q, states), with mean 0 and sd 1: what an ordinary regression would have of it.

        That is a number's rank, or indicators of the common labels, and whether it is blank.
        """
        counts, shares = self.ranges.counts, self.counts / self.counts.sum()
        states, rows = np.arange(len(shares)), []
        if self.is_label:
            commonest = np.argsort(-counts, kind="stable")[1 : 1 + _MOST_CONTRASTS]
            rows += [states == state for state in commonest]
        elif len(counts) > 1:
            ranks = (counts.cumsum() - counts / 2) / counts.sum()
            rows.append(np.append(ranks, 0.5)[states])
        if self.blanks:
            rows.append(states == len(counts))
        contrasts = np.array(rows, float).reshape(-1, len(shares))
        contrasts -= (contrasts @ shares)[:, None]
        return (contrasts / np.sqrt(contrasts**2 @ shares)[:, None]).astype(np.float32)


def without_ranges(features: Features) -> Features:
    """Drops the ranges, which only the search for parents reads."""
    return replace(features, ranges=None)
