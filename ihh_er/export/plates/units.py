"""A number whose scale depends on a label, as a result's does on its test.

What is modelled is its normal score among the rows with that label. So each test keeps its own
range, grid and shape, and all of them share one conditional.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct
from scipy.special import ndtr, ndtri

from ihh_er.base.arrays import Array, rounded
from ihh_er.schema.ranges import Ranges, power_of_ten

OTHERS = -1.0  # stands for every label that has no scale of its own, and for a blank
SCORE_STEP = 0.001


class Units(Struct, frozen=True, eq=False, dict=True):
    """The pieces of all labels' ranges, end to end. Each array has an entry for every piece.

    Attributes:
        key: The field that has the labels.
        below, share: Of its label's rows, those in the earlier pieces and those in it.
        per_unit: The power of ten that makes whole numbers of its values.
    """

    key: str
    label: Array
    low: Array
    high: Array
    step: Array
    per_unit: Array
    below: Array
    share: Array

    @classmethod
    def of(cls, key: str, ranges: Mapping[float, Ranges]) -> Self:
        """`ranges` has one for OTHERS."""
        parts = []
        for label, x in sorted(ranges.items()):
            share, each = x.rows / x.rows.sum(), np.ones(len(x.rows))
            grid = x.step * each, power_of_ten(x.step) * each
            parts.append((label * each, x.low, x.high, *grid, share.cumsum() - share, share))
        *pieces, below, share = map(np.concatenate, zip(*parts, strict=True))
        return cls(key, *pieces, rounded(below, 8), rounded(share, 8))  # type: ignore[call-arg]

    @cached_property
    def _by_value(self) -> Array:
        """Each piece's label and start. Complex numbers sort by one part, and then by the other."""
        return self.label + 1j * self.low

    @cached_property
    def _by_share(self) -> Array:
        return self.label + 1j * self.below

    def _pieces(self, labels: Array, starts: Array, values: Array) -> Array:
        """Of each row's label, the last piece that starts at or below its value, or the first."""
        first = self.label.searchsorted(labels).clip(max=len(self.label) - 1)
        first = np.where(self.label[first] == labels, first, 0)
        wanted = self.label[first] + 1j * np.nan_to_num(values)
        return np.maximum(starts.searchsorted(wanted, "right") - 1, first)

    def scores(self, labels: Array, values: Array, tiebreak: Array | float = 0.5) -> Array:
        """`tiebreak`, between 0 and 1, places a row among those with the same value."""
        piece = self._pieces(labels, self._by_value, values)
        low, high, step = self.low[piece], self.high[piece], self.step[piece]
        within = ((values.clip(low, high) - low) / step + tiebreak) / ((high - low) / step + 1)
        level = (self.below[piece] + within * self.share[piece]).clip(1e-5, 1 - 1e-5)
        return np.round(ndtri(level), 3)

    def log_widths(self, labels: Array, values: Array) -> Array:
        """The log of how many steps of the score give each value."""
        piece = self._pieces(labels, self._by_value, values)
        share = self.share[piece] / ((self.high - self.low) / self.step + 1)[piece]
        log_normal = -(self.scores(labels, values) ** 2 + np.log(2 * np.pi)) / 2
        return np.log(share / SCORE_STEP) - log_normal

    def values(self, labels: Array, scores: Array) -> Array:
        piece = self._pieces(labels, self._by_share, ndtr(scores))
        low, high, step = self.low[piece], self.high[piece], self.step[piece]
        within = (ndtr(scores) - self.below[piece]) / self.share[piece]
        values = low + np.floor(within * ((high - low) / step + 1)) * step
        return (np.round(values * self.per_unit[piece]) / self.per_unit[piece]).clip(low, high)
